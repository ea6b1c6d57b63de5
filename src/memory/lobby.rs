//! The part of a rank's arena that every neighbour maps: its doorbell, and who writes to it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

use super::Place;

const SLOTS: usize = 800;

/// All zeros is the initial state.
#[repr(C, align(64))]
pub(crate) struct Lobby {
    /// Proves to a prober that it mapped this rank's file.
    pub(super) token: AtomicU64,
    /// Set while a thread of the owner sleeps and wants to be woken.
    pub(super) asleep: AtomicBool,
    claimed: AtomicUsize,
    announced: AtomicUsize,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    /// The writer's rank plus one, from when the place is valid until it has been collected.
    writer: AtomicUsize,
    place: [AtomicU64; 4],
}

impl Lobby {
    /// Tells the owner about a ring that `writer` fills for it. False if the lobby is full.
    pub fn announce_ring(&self, writer: usize, place: Place) -> bool {
        let Some(slot) = self.slots.get(self.claimed.fetch_add(1, Relaxed)) else { return false };
        for (word, value) in slot.place.iter().zip(bytemuck::cast::<_, [u64; 4]>(place)) {
            word.store(value, Relaxed);
        }
        slot.writer.store(writer + 1, Release);
        self.announced.fetch_add(1, Release);
        true
    }

    /// Changes whenever there is something new for [`Self::collect_rings`].
    #[inline]
    pub fn announcements(&self) -> usize {
        self.announced.load(Acquire)
    }

    /// Yields each announced ring once. A writer that died half-way blocks no other.
    pub fn collect_rings(&self) -> impl Iterator<Item = (usize, Place)> {
        self.slots.iter().take(self.claimed.load(Relaxed)).filter_map(|slot| {
            let writer = slot.writer.swap(0, Acquire).checked_sub(1)?;
            Some((writer, bytemuck::cast(slot.place.each_ref().map(|word| word.load(Relaxed)))))
        })
    }
}
