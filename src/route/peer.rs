//! What an origin knows about one rank of a window.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};

use crate::config::Route;
use crate::memory::ControlBlock;
use crate::platform::Neighbour;

bitflags::bitflags! {
    /// What the current epoch lets a thread do to a peer, without asking further.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct Gate: u8 {
        /// Issue operations.
        const OPEN = 1;
        /// Flush: the epoch is a passive one.
        const PASSIVE = 2;
        /// Put and get through the mapping.
        const COPY = 4;
        /// Accumulate through the mapping, under the accumulate lock.
        const UPDATE = 8;
        /// Flush with nothing but a memory fence.
        const FENCE_FLUSH = 16;
        /// Append any operation to a frame.
        const GATHER = 32;
    }
}

pub(crate) struct Peer {
    pub gate: AtomicU8,
    /// Set for good once the peer is known to be dead.
    pub failed: AtomicBool,
    /// Set while operations on a mapped peer wait in its channel, which later ones must not overtake.
    pub backlog: AtomicBool,
    pub route: Route,
    /// Whether this rank's CPU does the peer's locks and atomics, so that no channel is needed.
    pub direct: bool,
    /// Whether the peer sends frames to this rank, which holds them back until it posts.
    pub awaits_post: bool,
    /// The peer's id of the window.
    pub window: u32,
    /// Its rank in the job.
    pub rank: usize,
    /// Its memory in this process, or null.
    pub base: *mut u8,
    /// Where its memory ends, as far as an origin can tell.
    pub limit: usize,
    pub unit: usize,
    /// The low bits of its memory's address in its own process.
    pub alignment: u8,
    /// Present for a rank on this host.
    pub control: ControlBlock,
    /// Likewise.
    pub neighbour: Option<Arc<Neighbour>>,
}

// SAFETY: `base` is only an address; every access through it is synchronised as MPI's model asks.
unsafe impl Send for Peer {}
// SAFETY: as above.
unsafe impl Sync for Peer {}

impl Peer {
    #[inline(always)]
    pub fn allows(&self, gate: Gate) -> bool {
        let overtakes = gate.intersects(Gate::COPY | Gate::UPDATE | Gate::FENCE_FLUSH);
        self.gate.load(Acquire) & gate.bits() == gate.bits() && !(overtakes && self.has_backlog())
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.backlog.load(Acquire)
    }

    /// Whether every operation on the peer was complete when its call returned.
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.direct && !self.has_backlog()
    }

    #[inline]
    pub fn set_gate(&self, gate: Gate) {
        self.gate.store(gate.bits(), Release);
    }

    /// Shuts the fast paths, which look for no failure.
    pub fn fail(&self) {
        self.failed.store(true, SeqCst);
        self.gate.store(0, SeqCst);
    }

    /// The offset of `len` bytes at `displacement`, if they lie inside the peer's memory.
    #[inline(always)]
    pub fn offset_of(&self, displacement: usize, len: usize) -> Option<usize> {
        let offset = displacement.checked_mul(self.unit)?;
        (offset.checked_add(len)? <= self.limit).then_some(offset)
    }

    /// Adds to a control word of a mapped peer, after everything that this thread wrote before.
    #[inline]
    pub fn signal(&self, word: usize, amount: u64) {
        self.control.word(word).fetch_add(amount, SeqCst);
        if let Some(neighbour) = &self.neighbour {
            neighbour.wake();
        }
    }
}
