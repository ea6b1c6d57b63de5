//! A timer that one thread sleeps on, and any thread may move.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::memory::Uninherited;

pub(super) struct Timer(Uninherited<OwnedFd>);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        Ok(Self(Uninherited::new(timer)))
    }

    /// Replaces any earlier setting. The delay is not zero.
    pub fn ring_in(&self, delay: Duration) {
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        // The call cannot fail on a timer and a valid time.
        let _ = timerfd_settime(&*self.0, TimerfdTimerFlags::empty(), &setting);
    }

    pub fn wait(&self) {
        let _ = rustix::io::read(&*self.0, &mut [0; 8]);
    }
}
