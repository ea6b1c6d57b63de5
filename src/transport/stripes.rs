//! The accumulate lock, in stripes, so that origins on different parts of a region run together.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::*;

use super::control::ControlBlock;
use crate::data::prefetch_for_writing;
use crate::platform;

/// The lock is given up after this many bytes, so that other origins get a turn.
pub(super) const BYTES_PER_HOLD: usize = 64 << 10;
/// The stripes take turns along the region, each guarding this many bytes at a time.
const WIDTH: usize = 64 << 10;
/// Offsets that differ by this have the same stripe.
pub(super) const PERIOD: usize = WIDTH * ControlBlock::STRIPE_COUNT;
/// The spins between a waiter's looks. Each look takes the line from the holder, and a holder that
/// keeps its lines does many accumulates in the time of one hand-over.
const PAUSES: [u32; 5] = [8, 16, 32, 64, 0];

/// Some of the stripes, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Stripes(u16);

const _: () = assert!(u16::BITS as usize == ControlBlock::STRIPE_COUNT);

impl Stripes {
    pub const ALL: Self = Self(u16::MAX);

    /// Those that guard the bytes at some offsets, of which there is at least one.
    #[inline(always)]
    pub fn of(offsets: Range<usize>) -> Self {
        let (first, last) = (offsets.start / WIDTH, offsets.end.wrapping_sub(1) / WIDTH);
        let spare = (ControlBlock::STRIPE_COUNT - 1).saturating_sub(last.wrapping_sub(first));
        Self((u16::MAX >> spare).rotate_left((first % ControlBlock::STRIPE_COUNT) as u32))
    }

    #[inline(always)]
    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    #[inline(always)]
    pub fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// In ascending order, so that two who want several seldom stand in each other's way.
    #[inline(always)]
    fn numbers(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let lowest = self.0.trailing_zeros() as usize;
            (self.0 != 0).then(|| self.0 &= self.0 - 1).map(|()| lowest)
        })
    }
}

impl ControlBlock {
    /// Runs `work` under the one stripe of `len` bytes at `offset`. False if they have several, or it is taken.
    #[inline(always)]
    pub(super) fn try_under_stripe(&self, offset: usize, len: usize, work: impl FnOnce()) -> bool {
        let stripe = self.stripe(offset / WIDTH);
        let locked = offset % WIDTH + len <= WIDTH && stripe.swap(1, Acquire) == 0;
        if locked {
            work();
            stripe.store(0, Release);
        }
        locked
    }

    /// Takes all of `stripes` or none, and spins for a few microseconds for each.
    pub(super) fn contend_for_accumulates(&self, stripes: Stripes) -> bool {
        // The lines then travel together, and not one after each swap.
        stripes
            .numbers()
            .skip(1)
            .for_each(|it| prefetch_for_writing(ptr::from_ref(self.stripe(it))));
        let take = |&number: &usize| {
            let stripe = self.stripe(number);
            PAUSES.into_iter().any(|pause| {
                let taken = stripe.load(Relaxed) == 0 && stripe.swap(1, Acquire) == 0;
                (0..if taken { 0 } else { pause }).for_each(|_| platform::spin());
                taken
            })
        };
        let Some(refused) = stripes.numbers().find(|number| !take(number)) else { return true };
        self.unlock_accumulates(stripes.without(Stripes(u16::MAX << refused)));
        self.word(Self::ACCUMULATE_WANTED).store(1, Relaxed);
        false
    }

    #[inline]
    pub(super) fn unlock_accumulates(&self, stripes: Stripes) {
        stripes.numbers().for_each(|number| self.stripe(number).store(0, Release));
    }

    /// Whether somebody gave up on a stripe since the last call.
    pub(super) fn take_accumulates_wanted(&self) -> bool {
        let wanted = self.word(Self::ACCUMULATE_WANTED);
        wanted.load(Relaxed) != 0 && wanted.swap(0, Relaxed) != 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_range_has_the_stripes_of_its_bytes(start in 0..40 * WIDTH, len in 1..20 * WIDTH) {
            let bytes = (start..start + len).step_by(WIDTH).chain([start + len - 1]);
            let expected = bytes.fold(0, |bits, byte| bits | 1 << (byte / WIDTH % 16));
            prop_assert_eq!(Stripes::of(start..start + len), Stripes(expected));
        }
    }
}
