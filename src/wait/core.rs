//! What the runtime's one lock guards.

use super::wakers::Wakers;
use crate::health::Health;
use crate::ranks::{Directory, Topic};
use crate::transport::{Engine, News};

pub(crate) struct Core {
    pub transport: Engine,
    pub health: Health,
    pub directory: Directory,
    pub(super) wakers: Wakers,
}

impl Core {
    pub(super) fn new(transport: Engine, health: Health) -> Self {
        Self { transport, health, directory: Directory::default(), wakers: Wakers::default() }
    }

    /// One round of progress. True if anything happened.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        self.transport.poll() && {
            self.take_news();
            true
        }
    }

    /// Hands what the transport has found to those whom it concerns.
    #[inline]
    pub(super) fn take_news(&mut self) {
        while let Some(news) = self.transport.next_news() {
            self.act_on(news);
        }
    }

    #[inline(never)]
    fn act_on(&mut self, news: News) {
        match news {
            News::Message(message) => match Topic::of(message.subject) {
                Some(topic @ (Topic::CardWanted | Topic::Card | Topic::Post | Topic::Signal)) => {
                    self.directory.receive(topic, message, &mut self.transport)
                }
                _ => self.health.receive(message, &mut self.transport),
            },
            News::Lost(peer, error) => {
                self.health.note_loss(peer.0 as usize, error, &mut self.transport)
            }
        }
        self.transport.pump();
    }
}
