//! The progress thread's short sleeps, which a program that drives progress can prolong.
//!
//! Waking takes the core from the program for about 10 µs, and moving a timer for one or two.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::memory::Uninherited;

/// A nap is prolonged once it has less than `MARGIN` left, to end `EXTENSION` from then.
const MARGIN: Duration = Duration::from_micros(200);
const EXTENSION: Duration = Duration::from_micros(750);

pub(super) struct Nap {
    timer: Uninherited<File>,
    /// `None` while the thread is not napping.
    current: Mutex<Option<Current>>,
}

struct Current {
    end: Instant,
    prolonged: bool,
}

impl Nap {
    pub fn new() -> std::io::Result<Self> {
        // SAFETY: a call without pointers, whose descriptor is new if it succeeds.
        let timer = unsafe {
            match libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) {
                -1 => return Err(std::io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        Ok(Self { timer: Uninherited::new(timer), current: Mutex::new(None) })
    }

    /// Sleeps for `length`, which is not zero. True if that was prolonged.
    pub fn take(&self, length: Duration) -> bool {
        self.ring_in(length);
        *self.current.lock() = Some(Current { end: Instant::now() + length, prolonged: false });
        let _ = (&*self.timer).read(&mut [0; 8]);
        self.current.lock().take().is_some_and(|nap| nap.prolonged)
    }

    pub fn prolong(&self) {
        let Some(mut current) = self.current.try_lock() else { return };
        let Some(nap) = current.as_mut() else { return };
        let now = Instant::now();
        if nap.end < now + MARGIN {
            *nap = Current { end: now + EXTENSION, prolonged: true };
            self.ring_in(EXTENSION);
        }
    }

    fn ring_in(&self, delay: Duration) {
        let setting = libc::itimerspec {
            it_interval: super::timespec(Duration::ZERO),
            it_value: super::timespec(delay),
        };
        // SAFETY: the setting outlives the call, which cannot fail on a timer and a valid time.
        unsafe { libc::timerfd_settime(self.timer.as_raw_fd(), 0, &setting, std::ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_once_nobody_prolongs_it() {
        let nap = Nap::new().unwrap();
        assert!(!nap.take(Duration::from_micros(10)));
        std::thread::scope(|scope| {
            // A nap may end unprolonged, when this thread is kept off its core.
            let sleeper = scope.spawn(|| while !nap.take(MARGIN) {});
            while !nap.current.lock().as_ref().is_some_and(|nap| nap.prolonged) {
                if sleeper.is_finished() {
                    break;
                }
                nap.prolong();
            }
        });
        assert!(nap.current.lock().is_none());
    }
}
