//! The ranks whose channels may have work that no flush has seen finished.

use std::sync::atomic::{AtomicUsize, Ordering::*};

use super::part::Part;
use crate::platform::QuickMutex;

/// A rank is added and removed under its peer's lock, so that this stays in step with its channel.
#[derive(Default)]
pub(super) struct Unflushed {
    ranks: QuickMutex<Vec<usize>>,
    len: AtomicUsize,
}

impl Unflushed {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len.load(Acquire) == 0
    }

    #[inline(always)]
    pub fn add(&self, part: &Part) {
        if !part.unflushed.load(Relaxed) {
            self.change(part, true, |ranks| ranks.push(part.rank));
        }
    }

    pub fn remove(&self, part: &Part) {
        self.change(part, false, |ranks| {
            let place = ranks.iter().rposition(|&rank| rank == part.rank);
            place.into_iter().for_each(|place| _ = ranks.swap_remove(place));
        });
    }

    #[inline(never)]
    fn change(&self, part: &Part, is_listed: bool, change: impl FnOnce(&mut Vec<usize>)) {
        let mut ranks = self.ranks.lock();
        change(&mut ranks);
        part.unflushed.store(is_listed, Relaxed);
        self.len.store(ranks.len(), Release);
    }

    /// Holds no lock between its items. A removal moves only the last rank, so going down misses none
    /// that stays listed, though it may repeat one.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let mut place = self.len.load(Acquire);
        std::iter::from_fn(move || {
            let ranks = (place > 0).then(|| self.ranks.lock())?;
            place = place.min(ranks.len()).checked_sub(1)?;
            Some(ranks[place])
        })
    }
}
