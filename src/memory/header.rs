//! The block of an arena that all neighbours of a runtime map: whether that runtime sleeps, and who
//! has begun to write to it.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use super::file::FileRange;
use super::foreign::Proof;

/// As many as fit in a page.
const SLOTS: usize = 124;

// The states of a slot. Any other is `FILLED` plus the writer's number.
const FREE: usize = 0;
const CLAIMED: usize = 1;
const FILLED: usize = 2;

/// All zeros is the initial state.
#[repr(C, align(64))]
pub(crate) struct ArenaHeader {
    /// Set while a thread of the owner sleeps and wants to be woken.
    pub(super) asleep: AtomicBool,
    /// How many of its sleepers are threads of the program, which wait for something.
    pub(super) waiters: AtomicU32,
    announced: AtomicUsize,
    /// The owner's process id, and the namespace in which that counts.
    pub(super) process: [AtomicU64; 2],
    /// Written once, before any neighbour can map the arena.
    proof: [AtomicU64; 3],
    slots: [Slot; SLOTS],
    /// Counts the owner's longer copies from and to its neighbours. It has the last line to itself.
    pub copies: AtomicU32,
}

#[repr(C)]
struct Slot {
    state: AtomicUsize,
    place: [AtomicU64; 3],
}

impl ArenaHeader {
    pub(super) fn publish(&self, proof: Proof) {
        for (word, value) in self.proof.iter().zip(bytemuck::cast::<_, [u64; 3]>(proof)) {
            word.store(value, Release);
        }
    }

    pub(super) fn proof(&self) -> Proof {
        bytemuck::cast(self.proof.each_ref().map(|word| word.load(Acquire)))
    }

    /// Tells the owner about a ring that `writer` fills for it. False if the owner has to collect
    /// earlier ones first.
    pub fn announce_ring(&self, writer: usize, place: FileRange) -> bool {
        let claim =
            |slot: &&Slot| slot.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        let Some(slot) = self.slots.iter().find(claim) else { return false };
        for (word, value) in slot.place.iter().zip(bytemuck::cast::<_, [u64; 3]>(place)) {
            word.store(value, Relaxed);
        }
        slot.state.store(FILLED + writer, Release);
        self.announced.fetch_add(1, Release);
        true
    }

    /// Changes whenever there is something new for [`Self::collect_rings`].
    #[inline]
    pub fn announcements(&self) -> usize {
        self.announced.load(Acquire)
    }

    /// Yields each announced ring once. A writer that died half-way blocks no other.
    pub fn collect_rings(&self) -> impl Iterator<Item = (usize, FileRange)> {
        self.slots.iter().filter_map(|slot| {
            let writer = slot.state.load(Acquire).checked_sub(FILLED)?;
            let place = bytemuck::cast(slot.place.each_ref().map(|word| word.load(Relaxed)));
            slot.state.store(FREE, Release);
            Some((writer, place))
        })
    }
}
