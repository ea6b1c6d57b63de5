//! A direct-mapped table from the host's handles to what the shim knows about them.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::host::Handle;

/// A look-up is one multiplication and one comparison. Each handle has one possible slot, and
/// keeps it until it is removed, so readers need no lock. `SLOTS` is a power of two.
pub struct Directory<T, const SLOTS: usize> {
    multiplier: AtomicUsize,
    slots: [Slot<T>; SLOTS],
}

struct Slot<T> {
    handle: AtomicUsize,
    value: AtomicPtr<T>,
}

impl<T: Sync, const SLOTS: usize> Directory<T, SLOTS> {
    pub const fn new() -> Self {
        let slots = [const { Slot { handle: AtomicUsize::new(0), value: AtomicPtr::new(null_mut()) } };
            SLOTS];
        Self { multiplier: AtomicUsize::new(0), slots }
    }

    #[inline(always)]
    fn index(bits: usize, multiplier: usize) -> usize {
        bits.wrapping_mul(multiplier) >> (usize::BITS - SLOTS.ilog2())
    }

    #[inline(always)]
    fn slot(&self, handle: impl Handle) -> &Slot<T> {
        &self.slots[Self::index(handle.bits(), self.multiplier.load(Relaxed))]
    }

    /// Fills an empty directory, with a multiplier that gives each of these handles its own slot.
    pub fn seed(&self, entries: &[(impl Handle, &'static T)]) {
        const GOLDEN_RATIO: usize = 0x9E37_79B9_7F4A_7C15;
        let separates = |&multiplier: &usize| {
            let mut owners = [None; SLOTS];
            entries
                .iter()
                .map(|(handle, _)| handle.bits())
                .all(|bits| *owners[Self::index(bits, multiplier)].get_or_insert(bits) == bits)
        };
        let mut powers =
            std::iter::successors(Some(GOLDEN_RATIO), |last| Some(last.wrapping_mul(GOLDEN_RATIO)));
        self.multiplier.store(powers.find(separates).expect("the powers never end"), Relaxed);
        for &(handle, value) in entries {
            // SAFETY: the value lives for ever.
            unsafe { self.offer(handle, value) };
        }
    }

    /// Enters the handle, if its slot is free.
    ///
    /// # Safety
    /// The value outlives the entry, and every reference that [`Self::get`] gives out for it.
    pub unsafe fn offer(&self, handle: impl Handle, value: *const T) {
        let slot = self.slot(handle);
        if slot.handle.compare_exchange(0, handle.bits(), Acquire, Relaxed).is_ok() {
            slot.value.store(value.cast_mut(), Release);
        }
    }

    pub fn remove(&self, handle: impl Handle) {
        let slot = self.slot(handle);
        if slot.handle.load(Relaxed) == handle.bits() {
            slot.value.store(null_mut(), Relaxed);
            slot.handle.store(0, Release);
        }
    }

    #[inline(always)]
    pub fn get(&self, handle: impl Handle) -> Option<&T> {
        let slot = self.slot(handle);
        if slot.handle.load(Acquire) != handle.bits() {
            return None;
        }
        // SAFETY: null, or a value that `offer`'s caller keeps alive.
        unsafe { slot.value.load(Acquire).as_ref() }
    }
}
