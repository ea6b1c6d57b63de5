//! The futures that have handed over to whoever drives progress.

use std::task::Waker;
use std::time::Instant;

/// All are woken together: by the next round that does anything, or when the first is due.
#[derive(Default)]
pub(super) struct Wakers {
    wakers: Vec<Waker>,
    /// Counts the times that they were taken.
    round: u64,
    due: Option<Instant>,
}

/// Where a waker is kept, so that a future that is polled for other reasons keeps only one.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    round: u64,
    index: usize,
}

impl Wakers {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn holds(&self, slot: Slot) -> bool {
        slot.round == self.round
    }

    /// Keeps `waker`, in the future's `earlier` slot if that is still held, until `due` at the latest.
    pub fn keep(&mut self, waker: &Waker, earlier: Option<Slot>, due: Instant) -> Slot {
        self.due = Some(self.due.map_or(due, |first| first.min(due)));
        earlier
            .filter(|&slot| self.holds(slot) && self.wakers[slot.index].will_wake(waker))
            .unwrap_or_else(|| {
                self.wakers.push(waker.clone());
                Slot { round: self.round, index: self.wakers.len() - 1 }
            })
    }

    pub fn take(&mut self) -> Vec<Waker> {
        (self.round, self.due) = (self.round + 1, None);
        std::mem::take(&mut self.wakers)
    }
}
