//! What this process knows of who holds, awaits and has work on regions, for explaining a long wait.
//!
//! A lock is known to whoever took it: the origin if its CPU or its adapter did, and else the target.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::protocol::lock::Lock;

/// A region, as all processes know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RegionName {
    pub owner: usize,
    pub id: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Fact {
    pub region: RegionName,
    pub origin: usize,
    pub relation: Relation,
}

/// How an origin stands to a region.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Relation {
    Holds {
        exclusive: bool,
    },
    Wants {
        exclusive: bool,
    },
    AwaitsAdmission,
    /// So many operations, locks and unlocks are not known to have taken effect.
    Unfinished(u64),
    /// It has ended so many admitted epochs, modulo 256.
    Completed(u8),
}

impl Relation {
    pub(super) fn to_lock(lock: Lock, granted: bool) -> Self {
        let exclusive = lock == Lock::Exclusive;
        if granted { Self::Holds { exclusive } } else { Self::Wants { exclusive } }
    }
}

/// What a client does to a region without the engine, noted by plain stores under its own lock.
#[derive(Default)]
pub(crate) struct Marks {
    lock: AtomicU8,
    posts: AtomicU8,
    completes: AtomicU8,
}

const SHARED: u8 = 1;
const EXCLUSIVE: u8 = 2;
const GRANTED: u8 = 4;

impl Marks {
    /// This process's CPU holds the region's lock, or is waiting for it.
    #[inline(always)]
    pub fn set_lock(&self, lock: Lock, granted: bool) {
        let kind = if lock == Lock::Shared { SHARED } else { EXCLUSIVE };
        self.lock.store(kind | if granted { GRANTED } else { 0 }, Relaxed);
    }

    #[inline(always)]
    pub fn clear_lock(&self) {
        self.lock.store(0, Relaxed);
    }

    /// This process has admitted the region's owner to a region of its own.
    #[inline]
    pub fn count_post(&self) {
        self.posts.store(self.posts().wrapping_add(1), Relaxed);
    }

    pub fn posts(&self) -> u8 {
        self.posts.load(Relaxed)
    }

    #[inline]
    pub fn count_complete(&self) {
        self.completes.store(self.completes.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub(super) fn relations(&self) -> impl Iterator<Item = Relation> + use<> {
        let (bits, completes) = (self.lock.load(Relaxed), self.completes.load(Relaxed));
        let lock = if bits & SHARED != 0 { Lock::Shared } else { Lock::Exclusive };
        let lock = (bits != 0).then(|| Relation::to_lock(lock, bits & GRANTED != 0));
        lock.into_iter().chain((completes != 0).then_some(Relation::Completed(completes)))
    }
}
