//! Runs the region lock's protocol against the clock, and on the CPU.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::platform::{self, AtomicWord};
use crate::protocol::lock::{Acquire, Lock, Outcome, Queue, WRITER_PATIENCE, WordOp, is_idle};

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
    fn since(start: Option<Instant>) -> Self {
        let time = start.map(|since| (platform::now() - since).as_nanos() as u64);
        time.map_or_else(Self::default, |time| Self { count: 1, time, longest: time })
    }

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
        LockWaits::since(self.blocked_since)
    }

    pub fn withdraw(self, word: &AtomicWord) {
        word.fetch_add(self.acquire.withdraw(), SeqCst);
    }
}

/// An attempt by this CPU, on a lock that is mapped.
///
/// A writer that finds the lock taken first pauses a few times, and only then joins the queue. That
/// makes every holder hand the lock over, which costs more than many short epochs in a row.
pub(crate) struct CpuAttempt {
    lock: Lock,
    begun: Option<LockAttempt>,
    pause: Duration,
    /// When it was first refused, and when it looks again.
    paused: Option<(Instant, Instant)>,
}

impl CpuAttempt {
    const FIRST_PAUSE: Duration = Duration::from_nanos(500);
    const LAST_PAUSE: Duration = Duration::from_micros(4);

    #[inline]
    pub fn new(lock: Lock) -> Self {
        Self { lock, begun: None, pause: Self::FIRST_PAUSE, paused: None }
    }

    /// Takes a lock that is idle, as most are, and otherwise leaves no trace.
    #[inline(always)]
    pub fn takes_at_once(lock: Lock, word: &AtomicWord) -> bool {
        let seen = word.load(Relaxed);
        is_idle(seen) && word.compare_exchange(seen, lock.taken(seen), SeqCst, SeqCst).is_ok()
    }

    /// True once the lock is held.
    #[inline]
    pub fn try_take(&mut self, word: &AtomicWord) -> bool {
        if let Some(begun) = &mut self.begun {
            return begun.try_take(word);
        } else if self.paused.is_some_and(|(_, end)| platform::now() < end) {
            return false;
        }
        let seen = word.load(Relaxed);
        if self.lock == Lock::Shared || is_idle(seen) || self.pause > Self::LAST_PAUSE {
            return self.begun.insert(LockAttempt::new(self.lock, seen)).try_take(word);
        }
        let now = platform::now();
        self.paused = Some((self.paused.map_or(now, |(since, _)| since), now + self.pause));
        self.pause *= 2;
        false
    }

    /// Its wait up to now, if it has been blocked.
    pub fn waits(&self) -> LockWaits {
        let since = self.paused.map(|(since, _)| since);
        LockWaits::since(since.or_else(|| self.begun.as_ref()?.blocked_since))
    }

    pub fn withdraw(self, word: &AtomicWord) {
        self.begun.into_iter().for_each(|begun| begun.withdraw(word));
    }
}
