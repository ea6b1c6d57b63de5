//! What the program's threads and the progress thread know of each other.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use crate::platform::{JoinHandle, Mutex, Nap};

/// A round that does something lasts as long as about this many idle ones.
const WORK_WEIGHT: u8 = 16;

#[derive(Default)]
pub(super) struct ProgressThread {
    pub handle: Mutex<Option<JoinHandle<()>>>,
    /// The thread that answers questions until this one is needed.
    pub answerer: Mutex<Option<JoinHandle<()>>>,
    pub stopping: AtomicBool,
    pub nap: OnceCell<Nap>,
    /// Set when a thread of the program drives progress.
    pub polled: AtomicBool,
    /// Set while some future relies on the thread.
    pub has_futures: AtomicBool,
    /// Counts the program's rounds, loosely, so that only every so many read the clock.
    rounds: AtomicU8,
}

impl ProgressThread {
    /// Keeps the thread out of the way of a program that has just driven a round.
    #[inline(always)]
    pub fn stand_aside(&self, advanced: bool) {
        self.polled.store(true, Relaxed);
        let weight = if advanced { WORK_WEIGHT } else { 1 };
        let (rounds, due) = self.rounds.load(Relaxed).overflowing_add(weight);
        self.rounds.store(rounds, Relaxed);
        if due {
            self.prolong_nap();
        }
    }

    /// Tells the thread that the program's last poll was its last for now.
    pub fn take_over(&self) {
        self.polled.store(false, Relaxed);
        self.nap.get().into_iter().for_each(Nap::end);
    }

    #[cold]
    fn prolong_nap(&self) {
        // The thread keeps the time for futures.
        let is_needed = self.stopping.load(Relaxed) || self.has_futures.load(Relaxed);
        if let Some(nap) = self.nap.get().filter(|_| !is_needed) {
            nap.prolong();
        }
    }
}
