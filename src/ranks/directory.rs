//! What the ranks of a large window tell each other on first contact, not at its creation.

use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashMap;

use super::topic::Topic;
use crate::transport::{ControlBlock, Engine, Message};

/// The windows that other ranks may ask about, by a name that all their ranks share.
#[derive(Default)]
pub(crate) struct Directory(FxHashMap<u64, Listing>);

/// Ranks are numbered as in the job.
pub(crate) struct Listing {
    control: ControlBlock,
    card: Vec<u8>,
    /// The ranks that were asked, with their answers. One without the window answers with no bytes.
    pub cards: FxHashMap<usize, Option<Vec<u8>>>,
    /// By target, the parity of its posts to this rank.
    pub posts: FxHashMap<usize, bool>,
}

impl Directory {
    /// Answers with `card` from now on.
    pub fn list(&mut self, window: u64, card: Vec<u8>, control: ControlBlock) {
        let (cards, posts) = Default::default();
        self.0.insert(window, Listing { control, card, cards, posts });
    }

    pub fn get(&mut self, window: u64) -> Option<&mut Listing> {
        self.0.get_mut(&window)
    }

    pub fn remove(&mut self, window: u64) {
        self.0.remove(&window);
    }

    /// Acts on a message about a window.
    pub fn receive(&mut self, topic: Topic, message: Message, transport: &Engine) {
        let (from, window) = (message.from.0 as usize, message.subject.tag);
        match (topic, self.get(window)) {
            (Topic::CardWanted, listing) => {
                Topic::Card.send(
                    transport,
                    from,
                    window,
                    listing.map_or(&[], |listing| &listing.card),
                );
            }
            (Topic::Card, Some(listing)) => _ = listing.cards.insert(from, Some(message.bytes)),
            (Topic::Post, Some(listing)) => *listing.posts.entry(from).or_default() ^= true,
            (Topic::Signal, Some(listing)) => {
                if let Ok([word, amount]) =
                    bytemuck::try_pod_read_unaligned::<[u64; 2]>(&message.bytes)
                    && listing.control.takes_signals(word as usize)
                {
                    listing.control.word(word as usize).fetch_add(amount, SeqCst);
                }
            }
            _ => {}
        }
    }
}
