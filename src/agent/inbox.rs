//! The notifications that have come to an agent, until its program takes them.
//!
//! Each sender has an allowance, which grows as its notifications are taken. So a full inbox holds up
//! only notifications, and never the transfers on the same line.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::message::{LONGEST_NAME, LONGEST_PAYLOAD, Message, cost_of};
use crate::network::PeerId;
use crate::transport::{Engine, Peer};
use crate::wait::Sleepers;

/// Bytes from another agent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notification {
    /// The [name](crate::Config::name) that the sender gives itself.
    pub sender: String,
    /// What it sent.
    pub payload: Vec<u8>,
}

/// A guest, and its grant of the door.
type Key = (PeerId, u32);

pub(crate) struct Inbox {
    /// How much one sender may have waiting here before it is held up.
    room: u64,
    waiting: VecDeque<(Key, Notification)>,
    senders: FxHashMap<Key, Sender>,
    pub sleepers: Sleepers,
}

struct Sender {
    peer: Arc<Peer>,
    name: String,
    /// The front of a payload.
    begun: Vec<u8>,
    arrived: u64,
    /// Running costs: of what has come, what has been taken, and what it was last allowed.
    received: u64,
    taken: u64,
    allowed: u64,
}

impl Inbox {
    pub(super) fn new(room: usize) -> Self {
        let (waiting, senders, sleepers) = Default::default();
        Self { room: room.min(1 << 48) as u64, waiting, senders, sleepers }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Acts on a message from a guest that holds the door. `None` if it breaks the rules.
    pub(super) fn hear(
        &mut self,
        (peer, grant): (&Arc<Peer>, u32),
        message: Message,
        transport: &Engine,
    ) -> Option<()> {
        let key = (peer.id, grant);
        match (message, self.senders.get_mut(&key)) {
            (Message::Hello { name }, None) if name.len() <= LONGEST_NAME => {
                let (begun, arrived, received, taken, allowed) = Default::default();
                let (peer, name) = (peer.clone(), name.into());
                let sender = Sender { peer, name, begun, arrived, received, taken, allowed };
                self.senders.entry(key).or_insert(sender).confirm(grant, self.room, transport);
            }
            (Message::Notify { piece, is_last }, Some(sender))
                if sender.received < sender.allowed
                    && sender.begun.len() + piece.len() <= LONGEST_PAYLOAD =>
            {
                sender.begun.extend_from_slice(piece);
                if is_last {
                    let payload = std::mem::take(&mut sender.begun);
                    sender.arrived += 1;
                    sender.received += cost_of(&payload);
                    // The program may end as soon as it has this, so the receipt leaves first.
                    sender.confirm(grant, self.room, transport);
                    transport.pump();
                    let sender = sender.name.clone();
                    self.waiting.push_back((key, Notification { sender, payload }));
                    self.sleepers.wake(transport);
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// What it has sent whole stays.
    pub(super) fn forget(&mut self, sender: Key) {
        self.senders.remove(&sender);
    }

    /// The oldest, up to so many.
    pub fn take(&mut self, most: usize, transport: &Engine) -> Vec<Notification> {
        let taken = self.waiting.drain(..most.min(self.waiting.len()));
        let repay = |(key, notification): (Key, Notification)| {
            if let Some(sender) = self.senders.get_mut(&key) {
                sender.taken += cost_of(&notification.payload);
                if sender.taken + self.room - sender.allowed >= self.room / 4 {
                    sender.confirm(key.1, self.room, transport);
                }
            }
            notification
        };
        taken.map(repay).collect()
    }
}

impl Sender {
    fn confirm(&mut self, grant: u32, room: u64, transport: &Engine) {
        self.allowed = self.taken + room;
        let receipt = Message::Receipt { arrived: self.arrived, allowed: self.allowed };
        receipt.send(grant, &self.peer, transport);
    }
}
