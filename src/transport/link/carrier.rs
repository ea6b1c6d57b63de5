//! What every carrier of messages does.

use std::collections::VecDeque;

use super::packet::Packet;
use super::posts::{Post, Receipt};
use crate::data::{Blocks, Span};
use crate::network::Edge;
use crate::protocol::frame::Reader;

/// The message sizes that suit a carrier. Both ends arrive at the same ones.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// A frame of small operations leaves when it has grown to this.
    pub frame: usize,
    /// From this size on, data is sent from where it lies.
    pub lend: usize,
    /// The shorter blocks of a queued write are copied all the same, and gather to twice this size, if
    /// a frame for each would cost more than that.
    pub packed: usize,
    /// The longest piece of a transfer, and the length up to which one stays whole.
    pub piece: usize,
    pub short_piece: usize,
    /// Whether a message is so cheap that a lone request should not wait for company.
    pub eager: bool,
    /// Whether lent data may follow a list of runs, which is too long for one of UCX's headers.
    pub lends_runs: bool,
}

impl Limits {
    /// For a ring of `size` bytes, whose reader works on one message while the next is written.
    pub(super) fn of_ring(size: usize) -> Self {
        let piece = (size / 8).max(16 << 10);
        let (frame, lend, short_piece) = (4 << 10, 2 << 10, piece.min(32 << 10));
        Self { frame, lend, packed: 0, piece, short_piece, eager: true, lends_runs: true }
    }

    /// Each piece costs a few cache misses, but the two ends overlap only if there are several.
    #[inline]
    pub fn piece_of(&self, len: usize) -> usize {
        (len / 4).clamp(self.short_piece, self.piece)
    }
}

/// What is to leave for one peer, and the receipts for what has.
#[derive(Default)]
pub(crate) struct Batch {
    pub(in crate::transport) packets: VecDeque<Packet>,
    /// For the network, whatever carries the packets.
    pub(in crate::transport) posts: VecDeque<Post>,
    pub(in crate::transport) receipts: Vec<Receipt>,
}

impl Batch {
    #[inline]
    pub(in crate::transport) fn is_empty(&self) -> bool {
        self.packets.is_empty() && self.posts.is_empty()
    }

    /// Takes note that so many packets have left.
    pub(super) fn sent(&mut self, packets: usize) {
        self.receipts.extend(self.packets.drain(..packets).map(Receipt::for_packet));
    }
}

/// Takes a message, unless it returns false. The message then stays for a later call.
pub(super) type Deliver<'a> = &'a mut dyn FnMut(Reader) -> bool;

/// Whom a message is worth waking at the far end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alert {
    /// Only a program that waits. Nothing depends on the message until the program asks for it.
    Waiters,
    /// The progress thread too.
    Anybody,
}

/// Why nothing more will come.
pub(super) type Ending = &'static str;

/// Carries the messages of one pair, in order. No method waits.
///
/// Only the two ways to write are called under the peer's lock, so the others may make system calls.
pub(crate) trait Carrier: Send + Sync {
    fn limits(&self) -> Limits;

    /// Whether it is shared memory, which is cheap to poll and has [`Self::write`].
    fn is_memory(&self) -> bool {
        false
    }

    /// Writes two parts as one message, if there is room. An [`Self::alert`] follows.
    fn write(&self, _front: &[u8], _back: Span) -> bool {
        false
    }

    /// As [`Self::write`], for long blocks, unless the carrier leaves it to a packet to gather them.
    fn write_blocks(&self, _front: &[u8], _back: Blocks) -> bool {
        false
    }

    /// Sees to it that the far end notices what has been written.
    fn alert(&self, _: Alert) {}

    /// Sends as many of the packets as can go now. One thread at a time writes or sends.
    fn send(&self, batch: &mut Batch) {
        let write = |packet: &&Packet| self.write(packet.split().1, packet.lent);
        let written = batch.packets.iter().take_while(write).count();
        if written > 0 {
            batch.sent(written);
            self.alert(Alert::Anybody);
        }
    }

    /// Hands over some of what has arrived. True if there was any, or another thread is at it.
    fn receive(&self, _: Deliver) -> Result<bool, Ending> {
        Ok(false)
    }

    /// Whether every round has to call [`Self::receive`], because nothing announces a message.
    fn needs_polling(&self) -> bool {
        false
    }

    /// Has the next message make an edge on its socket, and also room for one that `is_waiting`.
    fn arm(&self, _is_waiting: bool) {}

    fn note_edge(&self, _: Edge) {}

    /// Tells the far end that nothing more will come.
    fn close(&self) {}
}
