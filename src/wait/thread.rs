//! What the program's threads and the runtime's know of each other.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use once_cell::sync::OnceCell;

use crate::platform::{JoinHandle, Mutex, Nap, ThreadId, blocking};

/// A round that does something lasts as long as about this many idle ones.
const WORK_WEIGHT: u8 = 16;

#[derive(Default)]
pub(super) struct ProgressThread {
    pub handle: Mutex<Option<JoinHandle<()>>>,
    pub id: OnceLock<ThreadId>,
    /// The thread that keeps watch until this one is needed.
    pub watcher: Mutex<Option<JoinHandle<()>>>,
    /// The thread that saves the profile.
    pub saver: Mutex<Option<JoinHandle<()>>>,
    pub stop: Arc<Stop>,
    pub nap: OnceCell<Nap>,
    /// Set when a thread of the program drives progress.
    pub polled: AtomicBool,
    /// Counts the program's rounds, loosely, so that only every so many read the clock.
    rounds: AtomicU8,
}

impl ProgressThread {
    /// Keeps the thread out of the way of a program that has just driven a round, for as long as
    /// that goes on, unless it `keeps_time` for futures.
    #[inline(always)]
    pub fn stand_aside(&self, advanced: bool, keeps_time: bool) {
        self.polled.store(true, Relaxed);
        let weight = if advanced { WORK_WEIGHT } else { 1 };
        let (rounds, due) = self.rounds.load(Relaxed).overflowing_add(weight);
        self.rounds.store(rounds, Relaxed);
        if due && !keeps_time {
            self.nap.get().into_iter().for_each(Nap::prolong);
        }
    }

    /// Tells the thread that it is needed, whatever the program does.
    #[cold]
    pub fn take_over(&self) {
        self.polled.store(false, Relaxed);
        self.nap.get().into_iter().for_each(Nap::end);
    }
}

/// Set when the threads are to end.
#[derive(Default)]
pub(super) struct Stop {
    is_set: AtomicBool,
    lock: blocking::Mutex<()>,
    change: blocking::Condvar,
}

impl Stop {
    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    pub fn set(&self) {
        let _ordered = self.lock.lock();
        self.is_set.store(true, SeqCst);
        self.change.notify_all();
    }

    /// Returns early once it is set.
    pub fn sleep(&self, length: Duration) {
        let guard = self.lock.lock().unwrap();
        if !self.is_set() {
            drop(self.change.wait_timeout(guard, length));
        }
    }
}
