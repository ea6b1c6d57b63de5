//! The words through which ranks lock, signal and count on one rank's part of a window.

use std::sync::atomic::Ordering::*;

use crate::platform::{self, AtomicWord};

/// A rank's control words, as mapped in this process. They start as zero.
///
/// Words that different parties write at the same time lie on different cache lines.
#[derive(Clone, Copy)]
pub(crate) struct ControlBlock(*const AtomicWord);

// SAFETY: only atomics are reached through the pointer.
unsafe impl Send for ControlBlock {}
// SAFETY: as above.
unsafe impl Sync for ControlBlock {}

impl ControlBlock {
    pub const WINDOW_LOCK: usize = 0;
    const ACCUMULATE_LOCK: usize = 8;
    const ACCUMULATE_WANTED: usize = 9;
    /// The accumulate lock of a window that uses `rdma`, which no CPU atomic touches.
    pub const CHAIN_LOCK: usize = 1;
    /// Counts the detachments of a dynamic window.
    pub const GENERATION: usize = 16;
    /// The target of the atomic that completes requests without a flush.
    pub const PROBE: usize = 17;
    /// Counts origins that ended a start/complete epoch. This word and all later ones take signals.
    pub const COMPLETED: usize = 24;
    pub const NOTIFY: usize = 32;
    pub const NOTIFY_COUNTERS: usize = 16;
    /// One counter per round of a fence.
    pub const FENCE: usize = 48;
    /// One bit per target, which each of its posts flips.
    pub const POSTED: usize = 80;

    /// For a rank whose words are not mapped here.
    pub const ABSENT: Self = Self(std::ptr::null());

    pub const fn words(ranks: usize) -> usize {
        Self::POSTED + ranks.div_ceil(64)
    }

    /// # Safety
    /// `base` is aligned, and holds [`Self::words`] words for as long as they are used.
    pub unsafe fn new(base: *mut u8) -> Self {
        Self(base.cast())
    }

    pub fn base(self) -> *mut u8 {
        self.0.cast_mut().cast()
    }

    /// `index` is one of the constants, plus a checked counter, round or rank.
    #[inline]
    pub fn word(&self, index: usize) -> &AtomicWord {
        debug_assert!(!self.0.is_null());
        // SAFETY: promised to `new`.
        unsafe { &*self.0.add(index) }
    }

    #[inline]
    pub fn try_lock_accumulates(&self) -> bool {
        self.word(Self::ACCUMULATE_LOCK).swap(1, Acquire) == 0
    }

    /// Spins for about as long as a holder needs for one small accumulate.
    pub fn contend_for_accumulates(&self) -> bool {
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
    pub fn unlock_accumulates(&self) {
        self.word(Self::ACCUMULATE_LOCK).store(0, Release);
    }

    /// Whether somebody gave up on the accumulate lock since the last call.
    pub fn take_accumulates_wanted(&self) -> bool {
        let wanted = self.word(Self::ACCUMULATE_WANTED);
        wanted.load(Relaxed) != 0 && wanted.swap(0, Relaxed) != 0
    }
}
