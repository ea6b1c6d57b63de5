//! The lock of a region: a readers-writer lock in one word, changed only by add and compare-and-swap,
//! so that a CPU and a network adapter can run the same protocol.
//!
//! Nobody starves. A reader that meets a writer goes in right after it. Newcomers, readers and
//! writers alike, let waiting writers go first, but only for a while: a strict queue would stall
//! behind a stopped rank, and would deadlock ranks that take shared locks lazily.

use std::time::Duration;

/// How a rank's part of a window is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Any number of origins may hold it together.
    Shared,
    /// One origin holds it, alone.
    Exclusive,
}

// The word's fields, from the bottom. The count of grants wraps off the top.
const READER: u64 = 1;
const HELD: u64 = 1 << 22;
const WAITER: u64 = 1 << 23;
const GRANT: u64 = 1 << 45;
const READERS: u64 = HELD - 1;
const WAITERS: u64 = GRANT - WAITER;

pub(crate) const READER_PATIENCE: Duration = Duration::from_millis(10);
pub(crate) const WRITER_PATIENCE: Duration = Duration::from_millis(2);

impl Lock {
    /// What an [idle](is_idle) word becomes when the lock is taken.
    #[inline]
    pub(crate) fn taken(self, idle: u64) -> u64 {
        idle.wrapping_add(if self == Self::Shared { READER } else { GRANT + HELD })
    }

    /// What to add to the word to give the lock up.
    pub(crate) fn release(self) -> u64 {
        match self {
            Self::Shared => READER.wrapping_neg(),
            Self::Exclusive => HELD.wrapping_neg(),
        }
    }
}

/// Whether nobody holds the lock, or waits for it.
#[inline]
pub(crate) fn is_idle(word: u64) -> bool {
    word.is_multiple_of(GRANT)
}

/// Where an origin waits its turn to poll a lock over the network. Only the first in each polls.
///
/// The kinds of waiter have a queue each, so that none stands behind one that is waiting for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Queue {
    Writers,
    /// Readers that are counted in the word, and go in when its writer leaves.
    Readers,
    /// Readers that are letting writers go first.
    LateReaders,
    /// For the accumulate chain's lock.
    Chain,
}

impl Queue {
    pub const ALL: [Self; 4] = [Self::Writers, Self::Readers, Self::LateReaders, Self::Chain];
}

/// An atomic operation on the word. Each returns the word's old value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WordOp {
    Load,
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Granted,
    /// Do the next operation now.
    Continue,
    /// Do the next operation after a pause.
    Blocked,
}

/// One origin's attempt to take the lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Acquire(State);

#[derive(Clone, Copy, Debug)]
enum State {
    Join,
    /// Counted among the readers, behind the writer that holds the lock.
    Joined,
    StepBack,
    Defer,
    /// A guess that the word is `idle`. A second wrong guess means that there is a rival.
    Seize {
        idle: u64,
        again: bool,
    },
    Enlist,
    /// Counted among the waiting writers since the word was `arrival`.
    Queued {
        arrival: u64,
    },
    Claim {
        arrival: u64,
        free: u64,
    },
}

impl Acquire {
    /// `recent` is any earlier value of the word; a fresh one saves a writer an operation.
    #[inline]
    pub fn new(lock: Lock, recent: u64) -> Self {
        Self(match lock {
            Lock::Shared => State::Join,
            Lock::Exclusive => State::Seize { idle: recent & !(GRANT - 1), again: false },
        })
    }

    #[inline]
    pub fn next(&self) -> WordOp {
        let take = |expected: u64, waiter| WordOp::CompareSwap {
            expected,
            new: expected.wrapping_add(GRANT + HELD - waiter),
        };
        match self.0 {
            State::Join => WordOp::Add(READER),
            State::StepBack => WordOp::Add(READER.wrapping_neg()),
            State::Enlist => WordOp::Add(WAITER),
            State::Joined | State::Defer | State::Queued { .. } => WordOp::Load,
            State::Seize { idle, .. } => take(idle, 0),
            State::Claim { free, .. } => take(free, WAITER),
        }
    }

    /// Takes the result of [`Self::next`], and the time since the attempt was first blocked.
    #[inline]
    pub fn observe(&mut self, word: u64, waited: Duration) -> Outcome {
        let held = word & HELD != 0;
        let reader_defers = !held && word & WAITERS != 0 && waited < READER_PATIENCE;
        let (state, outcome) = match self.0 {
            State::Join if reader_defers => (State::StepBack, Outcome::Continue),
            State::Join | State::Joined if held => (State::Joined, Outcome::Blocked),
            State::Join | State::Joined => return Outcome::Granted,
            State::StepBack | State::Defer if reader_defers => (State::Defer, Outcome::Blocked),
            State::StepBack | State::Defer => (State::Join, Outcome::Continue),
            State::Seize { idle: expected, .. } | State::Claim { free: expected, .. }
                if word == expected =>
            {
                return Outcome::Granted;
            }
            State::Seize { again: false, .. } if is_idle(word) => {
                (State::Seize { idle: word, again: true }, Outcome::Continue)
            }
            State::Seize { .. } => (State::Enlist, Outcome::Continue),
            State::Enlist => queue(word, word.wrapping_add(WAITER), waited),
            State::Queued { arrival } | State::Claim { arrival, .. } => {
                queue(arrival, word, waited)
            }
        };
        self.0 = state;
        outcome
    }

    /// For an attempt that is blocked.
    pub fn queue(&self) -> Queue {
        match self.0 {
            State::Joined => Queue::Readers,
            State::Join | State::StepBack | State::Defer => Queue::LateReaders,
            _ => Queue::Writers,
        }
    }

    /// What to add to the word to withdraw an attempt that is not granted.
    pub fn withdraw(self) -> u64 {
        match self.0 {
            State::Joined | State::StepBack => READER.wrapping_neg(),
            State::Queued { .. } | State::Claim { .. } => WAITER.wrapping_neg(),
            State::Join | State::Defer | State::Seize { .. } | State::Enlist => 0,
        }
    }
}

fn queue(arrival: u64, word: u64, waited: Duration) -> (State, Outcome) {
    let ahead = (arrival & WAITERS) / WAITER;
    let served = word.wrapping_sub(arrival & !(GRANT - 1)) / GRANT;
    let my_turn = served >= ahead || word & WAITERS == WAITER || waited >= WRITER_PATIENCE;
    if my_turn && word & (HELD | READERS) == 0 {
        (State::Claim { arrival, free: word }, Outcome::Continue)
    } else {
        (State::Queued { arrival }, Outcome::Blocked)
    }
}
