//! The word that one chain at a time holds.
//!
//! An origin that locks again as soon as it has unlocked, as an owner can on its own memory, would
//! shut a poller out. So one that has waited long marks the word, which keeps newcomers off it.

use std::time::{Duration, Instant};

use crate::protocol::lock::WordOp;

const HELD: u64 = 1;
const WANTED: u64 = 2;
pub(super) const UNLOCK: WordOp = WordOp::Add(HELD.wrapping_neg());
/// After this long an origin may take a marked word, whoever marked it, since that one may have died.
const SENIORITY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct ChainLock {
    seen: u64,
    /// What the attempt in flight expects, and what it leaves.
    swap: (u64, u64),
    refused_since: Option<Instant>,
}

impl ChainLock {
    /// Only the first in the queue polls often enough to mark the word.
    pub fn attempt(&mut self, is_first: bool, now: impl Fn() -> Instant) -> WordOp {
        let is_senior = self.refused_since.is_some_and(|since| now() - since >= SENIORITY);
        self.swap = match self.seen {
            HELD if is_senior && is_first => (HELD, HELD | WANTED),
            WANTED.. if is_senior => (WANTED, HELD),
            _ => (0, HELD),
        };
        WordOp::CompareSwap { expected: self.swap.0, new: self.swap.1 }
    }

    /// Takes the word that the attempt found. True if the lock is now held.
    pub fn observe(&mut self, word: u64, now: impl Fn() -> Instant) -> bool {
        let (expected, new) = self.swap;
        if (word, new) == (expected, HELD) {
            *self = Self::default();
            return true;
        }
        self.seen = if word == expected { new } else { word };
        self.refused_since.get_or_insert_with(now);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::now;

    fn try_at(lock: &mut ChainLock, word: &mut u64, time: Instant) -> bool {
        let WordOp::CompareSwap { expected, new } = lock.attempt(true, || time) else { panic!() };
        let old = *word;
        *word = if old == expected { new } else { old };
        lock.observe(old, || time)
    }

    #[test]
    fn a_poller_that_only_ever_meets_a_held_lock_gets_in() {
        let (mut greedy, mut poller, mut word) = (ChainLock::default(), ChainLock::default(), 0);
        let times = (0..5).map(|millis| now() + Duration::from_millis(millis));
        let gets_in = |time| {
            let is_held = try_at(&mut greedy, &mut word, time);
            let got_in = try_at(&mut poller, &mut word, time);
            word -= if is_held { HELD } else { 0 };
            got_in
        };
        assert!({ times }.any(gets_in));
    }

    #[test]
    fn the_mark_of_a_dead_origin_is_overruled() {
        let (mut lock, mut word, start) = (ChainLock::default(), WANTED, now());
        assert!(!try_at(&mut lock, &mut word, start));
        assert!(try_at(&mut lock, &mut word, start + SENIORITY) && word == HELD);
    }
}
