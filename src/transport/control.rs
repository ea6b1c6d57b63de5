//! The words through which peers lock, signal and count on one region.

use crate::data::LentMut;
use crate::error::{Result, ensure};
use crate::platform::{AtomicWord, LINE, View};

const WORDS_PER_LINE: usize = LINE / size_of::<u64>();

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
    pub(super) const ACCUMULATE_WANTED: usize = 8;
    /// Counts the times that exposed memory has been taken back.
    pub(super) const GENERATION: usize = 16;
    /// The target of the atomic that completes requests without a flush.
    pub(super) const PROBE: usize = 17;
    /// Six words that tell where a dynamic region lists what is attached.
    pub(super) const LISTING: usize = 18;
    pub const NOTIFY: usize = 24;
    pub const NOTIFY_COUNTERS: usize = 16;
    const STRIPES: usize = Self::NOTIFY + Self::NOTIFY_COUNTERS;
    pub(super) const STRIPE_COUNT: usize = 16;
    /// This word and all later ones are the client's, and take signals.
    pub const SIGNALS: usize = Self::STRIPES + Self::STRIPE_COUNT * WORDS_PER_LINE;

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

    /// The word of a stripe of the accumulate lock. The numbers wrap.
    #[inline(always)]
    pub(super) fn stripe(&self, number: usize) -> &AtomicWord {
        self.word(Self::STRIPES + number % Self::STRIPE_COUNT * WORDS_PER_LINE)
    }
}
