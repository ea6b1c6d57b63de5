//! The words through which peers lock, signal and count on one region.

use std::sync::atomic::Ordering::*;

use crate::data::LentMut;
use crate::error::{Result, ensure};
use crate::platform::{self, AtomicWord, View};

/// The accumulate lock is given up after this many bytes, so that other origins get a turn.
pub(super) const BYTES_PER_HOLD: usize = 64 << 10;

/// A region's control words, as mapped in this process. They start as zero.
///
/// Words that different parties write at the same time lie on different cache lines.
#[derive(Clone)]
pub(crate) struct ControlBlock {
    /// The address of the first word, which is kept here to spare the hot path a load.
    first: usize,
    len: usize,
    _mapping: View,
}

impl ControlBlock {
    /// The readers-writer lock of the whole region.
    pub const LOCK: usize = 0;
    /// The accumulate lock of a region that uses `rdma`, which no CPU atomic touches.
    pub(super) const CHAIN_LOCK: usize = 1;
    const ACCUMULATE_LOCK: usize = 8;
    const ACCUMULATE_WANTED: usize = 9;
    /// Counts the detachments of a dynamic region.
    pub(super) const GENERATION: usize = 16;
    /// The target of the atomic that completes requests without a flush.
    pub(super) const PROBE: usize = 17;
    pub const NOTIFY: usize = 24;
    pub const NOTIFY_COUNTERS: usize = 16;
    /// This word and all later ones are the client's, and take signals.
    pub const SIGNALS: usize = Self::NOTIFY + Self::NOTIFY_COUNTERS;

    /// The first `bytes` of a mapping.
    pub(super) fn new(mapping: View, bytes: usize) -> Result<Self> {
        let (first, len) = (mapping.base().expose_provenance(), bytes / size_of::<u64>());
        let fits = len >= Self::SIGNALS && bytes <= mapping.len();
        ensure!(fits && first.is_multiple_of(8), Protocol, "{bytes} bytes are no control words");
        Ok(Self { first, len, _mapping: mapping })
    }

    pub fn takes_signals(&self, index: usize) -> bool {
        (Self::SIGNALS..self.len).contains(&index)
    }

    /// The words as bytes, for a region that keeps this block until it lets go of them.
    pub(super) fn lend(&self) -> LentMut {
        let first = std::ptr::with_exposed_provenance(self.first);
        // SAFETY: the words lie inside the mapping, which the region keeps.
        unsafe { LentMut::new(first, self.len * size_of::<u64>()) }
    }

    #[inline(always)]
    pub fn word(&self, index: usize) -> &AtomicWord {
        // The first test vanishes for the fixed words.
        assert!(index < Self::SIGNALS || index < self.len);
        // SAFETY: the word is aligned and inside the mapping, which `self` keeps.
        unsafe { &*std::ptr::with_exposed_provenance::<AtomicWord>(self.first).add(index) }
    }

    #[inline]
    pub(super) fn try_lock_accumulates(&self) -> bool {
        self.word(Self::ACCUMULATE_LOCK).swap(1, Acquire) == 0
    }

    /// Spins for about as long as a holder needs for one small accumulate.
    pub(super) fn contend_for_accumulates(&self) -> bool {
        for _ in 0..32 {
            if self.word(Self::ACCUMULATE_LOCK).load(Relaxed) == 0 && self.try_lock_accumulates() {
                return true;
            }
            platform::spin();
        }
        self.word(Self::ACCUMULATE_WANTED).store(1, Relaxed);
        false
    }

    #[inline]
    pub(super) fn unlock_accumulates(&self) {
        self.word(Self::ACCUMULATE_LOCK).store(0, Release);
    }

    /// Whether somebody gave up on the accumulate lock since the last call.
    pub(super) fn take_accumulates_wanted(&self) -> bool {
        let wanted = self.word(Self::ACCUMULATE_WANTED);
        wanted.load(Relaxed) != 0 && wanted.swap(0, Relaxed) != 0
    }
}
