//! All that is on its way out to one peer. Nothing here makes a system call.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::carrier::{Alert, Batch, Carrier, Limits};
use super::packet::{Address, Envelope, Packet, Position};
use super::posts::{Post, Receipt};
use super::staging::SpareStaging;
use crate::config::{Completion, Settings};
use crate::data::{Blocks, Span};
use crate::network::{Abilities, PeerId};
use crate::platform::QuickMutex;
use crate::protocol::frame::Header;
use crate::protocol::lock::Queue;
use crate::stats::Stats;

/// A link keeps one buffer of up to this size, and all links together so many others.
const OWN_BUFFER: usize = 32 << 10;
const SHARED_BUFFERS: usize = 32;
/// A stream has at most this many pieces on the network: one that leaves, and the next.
const STREAM_DEPTH: u64 = 2;

/// What the links of one engine share.
#[derive(Default)]
pub(in crate::transport) struct Shared {
    pub job: u64,
    me: u32,
    /// The bytes that one channel may have in frames that its target has not confirmed.
    pub budget: usize,
    pub has_bitwise_atomics: bool,
    /// Whether `rdma` completes requests by atomics. It does for good once a worker flush is refused.
    pub completes_by_atomics: AtomicBool,
    /// Channels with work that a worker flush would wait for.
    pub active_channels: AtomicUsize,
    pub worker_flush_in_flight: AtomicBool,
    pub worker_flushes: AtomicU64,
    pub staging: QuickMutex<SpareStaging>,
    buffers: QuickMutex<Vec<Vec<u8>>>,
}

impl Shared {
    pub fn new(job: u64, PeerId(me): PeerId, settings: &Settings, network: Abilities) -> Self {
        Self {
            job,
            me,
            budget: settings.in_flight,
            has_bitwise_atomics: network.bitwise_atomics,
            completes_by_atomics: (settings.completion == Completion::Atomic).into(),
            ..Self::default()
        }
    }

    #[inline(never)]
    fn buffer(&self) -> Vec<u8> {
        self.buffers.lock().pop().unwrap_or_else(|| Vec::with_capacity(128))
    }
}

pub(in crate::transport) struct Link {
    /// Set whenever the peer has to be looked at before its lock is let go.
    pub is_stirred: bool,
    /// Set while that has been put off, and the engine has it down for later.
    pub is_put_off: bool,
    /// Set once a message has been written, until the carrier has been alerted.
    pub alert: Option<Alert>,
    pub limits: Limits,
    pub shared: Arc<Shared>,
    pub stats: Stats,
    /// Other peers that have come to the front of a queue, and are told so once this one is let go.
    pub calls: Vec<(PeerId, Address, Queue)>,
    carrier: Arc<dyn Carrier>,
    is_memory: bool,
    queued: Batch,
    /// An empty batch, or `None` while some thread is sending the last one.
    idle: Option<Batch>,
    /// Whether the carrier has lately had no room.
    is_congested: bool,
    is_closed: bool,
    last: Position,
    /// The messages up to here need nothing more from this process, nor do those in the set.
    released: Position,
    released_early: BTreeSet<Position>,
    /// The messages up to here borrow nothing.
    copied: Position,
    buffer: Option<Vec<u8>>,
}

impl Link {
    pub fn new(carrier: Arc<dyn Carrier>, shared: Arc<Shared>) -> Self {
        Self {
            is_stirred: false,
            is_put_off: false,
            alert: None,
            limits: carrier.limits(),
            shared,
            stats: Stats::default(),
            calls: Vec::new(),
            is_memory: carrier.is_memory(),
            carrier,
            queued: Batch::default(),
            idle: Some(Batch::default()),
            is_congested: false,
            is_closed: false,
            last: 0,
            released: 0,
            released_early: BTreeSet::new(),
            copied: 0,
            buffer: None,
        }
    }

    #[inline(always)]
    pub fn packet(&mut self) -> Packet {
        Packet::new(self.buffer.take().unwrap_or_else(|| self.shared.buffer()))
    }

    #[inline(always)]
    fn recycle(&mut self, buffer: Vec<u8>) {
        if self.is_memory && self.buffer.is_none() && buffer.capacity() <= OWN_BUFFER {
            self.buffer = Some(buffer);
        } else if let mut spare = self.shared.buffers.lock()
            && spare.len() < SHARED_BUFFERS
        {
            spare.push(buffer);
        }
    }

    /// Writes a message to a carrier that has room, or else queues it until the peer is let go.
    #[inline(always)]
    pub fn send(&mut self, header: Header, packet: Packet) -> Position {
        self.send_alerting(header, packet, Alert::Anybody)
    }

    #[inline(always)]
    pub fn send_alerting(&mut self, header: Header, mut packet: Packet, whom: Alert) -> Position {
        packet.set_header(header);
        self.stats.frames += u64::from(header.kind == Header::REQUEST);
        self.stats.replies += u64::from(header.kind == Header::REPLY);
        self.send_headed(packet, whom)
    }

    #[inline(never)]
    fn send_headed(&mut self, mut packet: Packet, whom: Alert) -> Position {
        if self.write(packet.split().1, packet.lent, whom) {
            self.recycle(packet.bytes);
        } else {
            // A ring may be full of what has woken nobody.
            self.alert = self.is_memory.then_some(Alert::Anybody);
            let (job, from, sequence) = (self.shared.job, self.shared.me, self.last as u32);
            packet.set_envelope(Envelope { job, from, sequence });
            packet.position = self.count_message();
            self.queued.packets.push_back(packet);
        }
        self.last
    }

    /// As [`Self::send`], for bytes that are not in a packet. Returns no position if they have left.
    #[inline]
    pub fn send_bytes(&mut self, header: Header, bytes: &[u8]) -> Option<Position> {
        (!self.write_bytes(header, bytes)).then(|| {
            let mut packet = self.packet();
            packet.bytes.extend_from_slice(bytes);
            self.send(header, packet)
        })
    }

    /// As [`Self::send_bytes`], unless they would have to queue behind others, or for room.
    pub fn try_send_bytes(&mut self, header: Header, bytes: &[u8]) -> bool {
        if self.is_memory && !self.is_closed {
            return self.write_bytes(header, bytes);
        }
        (self.is_closed || self.last - self.released < STREAM_DEPTH)
            && self.send_bytes(header, bytes).is_some()
    }

    #[inline(always)]
    fn write_bytes(&mut self, header: Header, bytes: &[u8]) -> bool {
        let whom = if header.kind == Header::MAIL { Alert::Waiters } else { Alert::Anybody };
        self.write(bytemuck::bytes_of(&header), bytes.into(), whom)
    }

    /// Sends a reply that ends with `blocks`, if the carrier can take them from where they lie, now.
    pub fn try_reply_with(&mut self, header: Header, mut packet: Packet, blocks: Blocks) -> bool {
        packet.set_header(header);
        let is_written = self.is_clear() && self.carrier.write_blocks(packet.split().1, blocks);
        if is_written {
            self.stats.replies += 1;
            self.note_written(Alert::Anybody);
        }
        self.recycle(packet.bytes);
        is_written
    }

    #[inline(always)]
    fn write(&mut self, front: &[u8], back: Span, whom: Alert) -> bool {
        if !self.is_clear() {
            return false;
        }
        self.is_congested = !self.carrier.write(front, back);
        if !self.is_congested {
            self.note_written(whom);
        }
        !self.is_congested
    }

    /// Whether a message may be written at once, without overtaking any.
    #[inline(always)]
    fn is_clear(&self) -> bool {
        self.is_memory && self.released == self.last && !self.is_closed
    }

    #[inline(always)]
    fn note_written(&mut self, whom: Alert) {
        (self.released, self.alert) = (self.count_message(), self.alert.max(Some(whom)));
    }

    #[inline(always)]
    fn count_message(&mut self) -> Position {
        (self.last, self.is_stirred) = (self.last + 1, true);
        self.stats.messages += 1;
        self.last
    }

    /// Queues work for the network, until the peer is let go.
    pub fn post(&mut self, post: Post) {
        self.queued.posts.push_back(post);
        self.is_stirred = true;
    }

    #[inline]
    pub fn last_position(&self) -> Position {
        self.last
    }

    /// Whether the messages up to `position` need none of the memory that they were lent.
    #[inline]
    pub fn has_released(&self, position: Position) -> bool {
        position <= self.released.max(self.copied)
    }

    /// Whether some message has yet to leave, or to be completed by the network.
    #[inline]
    pub fn is_sending(&self) -> bool {
        self.released != self.last
    }

    /// Whether there is anything to do once the peer is let go, but to alert it.
    #[inline(always)]
    pub fn has_queued(&self) -> bool {
        !(self.queued.is_empty() && self.calls.is_empty())
    }

    #[inline]
    pub fn has_packets(&self) -> bool {
        !self.queued.packets.is_empty()
    }

    #[inline]
    pub fn has_posts(&self) -> bool {
        !self.queued.posts.is_empty()
    }

    /// Whether a long transfer should stop here, so that this much travels while it does the rest.
    #[inline]
    pub fn wants_a_turn(&self) -> bool {
        self.has_packets() && !self.is_congested
    }

    /// What is queued, for a thread that sends it without the lock. `None` if another is at that.
    #[inline]
    pub fn take_batch(&mut self) -> Option<Batch> {
        let empty = self.idle.take_if(|_| !self.queued.is_empty())?;
        Some(mem::replace(&mut self.queued, empty))
    }

    /// Takes back what could not leave. The receipts have been dealt with.
    pub fn return_batch(&mut self, mut batch: Batch) {
        self.is_congested = !batch.is_empty();
        batch.packets.append(&mut self.queued.packets);
        batch.posts.append(&mut self.queued.posts);
        self.idle = Some(mem::replace(&mut self.queued, batch));
    }

    pub fn release(&mut self, position: Position, buffer: Vec<u8>) {
        self.recycle(buffer);
        if position != self.released + 1 {
            self.released_early.insert(position);
            return;
        }
        self.released = position;
        while !self.released_early.is_empty() && self.released_early.remove(&(self.released + 1)) {
            self.released += 1;
        }
    }

    /// Copies what the queued messages have borrowed. False while another thread is sending some.
    pub fn end_loans(&mut self) -> bool {
        if self.idle.is_some() {
            self.queued.packets.iter_mut().for_each(Packet::end_loan);
            (self.copied, self.is_stirred) = (self.last, true);
        }
        self.idle.is_some()
    }

    /// From now on, what is queued is dropped in place of being sent.
    pub fn close(&mut self) {
        (self.is_closed, self.is_stirred) = (true, true);
    }

    /// Gives receipts for the queued posts without starting them, and for the packets if it is closed.
    pub fn discard(&mut self) -> Vec<Receipt> {
        let packets = if self.is_closed { self.queued.packets.len() } else { 0 };
        let packets = self.queued.packets.drain(..packets).map(Post::Message);
        let posts = packets.chain(self.queued.posts.drain(..));
        posts.map(|post| post.finish(&self.shared.worker_flush_in_flight)).collect()
    }

    pub fn completes_by_atomics(&self) -> bool {
        self.shared.completes_by_atomics.load(Relaxed)
    }
}
