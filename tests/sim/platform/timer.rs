//! The timer of the progress thread's naps.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::machine::scheduler::{self, Signal, Time};

/// When it rings.
pub(super) struct Timer(AtomicU64);

impl Timer {
    pub fn new() -> io::Result<Self> {
        Ok(Self(AtomicU64::new(0)))
    }

    /// The runtime only ever moves a timer that is waited for to a later time.
    pub fn ring_in(&self, delay: Duration) {
        self.0.store(scheduler::now() + delay.as_nanos() as Time, Relaxed);
    }

    pub fn wait(&self) {
        while let Some(left @ 1..) = self.0.load(Relaxed).checked_sub(scheduler::now()) {
            scheduler::wait(Signal::Nothing, Some(left));
        }
    }
}
