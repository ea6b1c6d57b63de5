//! Runs the region lock's protocol against the clock, and on the CPU.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::platform::{self, AtomicWord};
use crate::protocol::lock::{Acquire, Lock, Outcome, Queue, WRITER_PATIENCE, WordOp};

/// An attempt to take a region's lock, which remembers how long it has been blocked.
pub(crate) struct LockAttempt {
    acquire: Acquire,
    blocked_since: Option<Instant>,
    /// The least time for which it counts as having been blocked.
    seniority: Duration,
}

/// How often a lock was not free, and for how many nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct LockWaits {
    pub count: u64,
    pub time: u64,
    pub longest: u64,
}

impl LockWaits {
    #[inline]
    pub fn add(&mut self, other: Self) {
        (self.count, self.time) = (self.count + other.count, self.time + other.time);
        self.longest = self.longest.max(other.longest);
    }
}

impl LockAttempt {
    /// `recent` is any earlier value of the lock's word.
    #[inline]
    pub fn new(lock: Lock, recent: u64) -> Self {
        Self { acquire: Acquire::new(lock, recent), blocked_since: None, seniority: Duration::ZERO }
    }

    pub fn next(&self) -> WordOp {
        self.acquire.next()
    }

    pub(super) fn queue(&self) -> Queue {
        self.acquire.queue()
    }

    /// For a writer that is the first in its queue, and so lets no other writer go first.
    pub(super) fn take_precedence(&mut self) {
        self.seniority = WRITER_PATIENCE;
    }

    #[inline]
    pub fn observe(&mut self, word: u64) -> Outcome {
        let waited = self.blocked_since.map_or(Duration::ZERO, |since| platform::now() - since);
        let outcome = self.acquire.observe(word, waited.max(self.seniority));
        if outcome == Outcome::Blocked {
            self.blocked_since.get_or_insert_with(platform::now);
        }
        outcome
    }

    /// Gets as far as it can without waiting. True once the lock is held.
    #[inline]
    pub fn try_take(&mut self, word: &AtomicWord) -> bool {
        loop {
            let old = match self.next() {
                WordOp::Load => word.load(SeqCst),
                WordOp::Add(amount) => word.fetch_add(amount, SeqCst),
                WordOp::CompareSwap { expected, new } => {
                    word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
                }
            };
            match self.observe(old) {
                Outcome::Continue => {}
                outcome => return outcome == Outcome::Granted,
            }
        }
    }

    /// Its wait up to now, if it has been blocked.
    #[inline]
    pub fn waits(&self) -> LockWaits {
        let time = self.blocked_since.map(|since| (platform::now() - since).as_nanos() as u64);
        time.map_or_else(LockWaits::default, |time| LockWaits { count: 1, time, longest: time })
    }

    pub fn withdraw(self, word: &AtomicWord) {
        word.fetch_add(self.acquire.withdraw(), SeqCst);
    }
}
