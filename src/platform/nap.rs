//! The progress thread's short sleeps, which a program that drives progress can prolong.
//!
//! Waking takes the core from the program for about 10 µs, and moving a timer for one or two.

use std::time::{Duration, Instant};

use super::timer::Timer;
use super::{Mutex, now};

/// A nap is prolonged once it has less than `MARGIN` left, to end `EXTENSION` from then.
const MARGIN: Duration = Duration::from_micros(200);
const EXTENSION: Duration = Duration::from_micros(750);

pub(crate) struct Nap {
    timer: Timer,
    /// `None` while the thread is not napping.
    current: Mutex<Option<Current>>,
}

struct Current {
    end: Instant,
    prolonged: bool,
}

impl Nap {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { timer: Timer::new()?, current: Mutex::new(None) })
    }

    /// Sleeps for `length`, which is not zero. True if that was prolonged.
    pub fn take(&self, length: Duration) -> bool {
        self.timer.ring_in(length);
        *self.current.lock() = Some(Current { end: now() + length, prolonged: false });
        self.timer.wait();
        self.current.lock().take().is_some_and(|nap| nap.prolonged)
    }

    /// Ends the nap, if one is being taken.
    pub fn end(&self) {
        if self.current.lock().take().is_some() {
            self.timer.ring_in(Duration::from_nanos(1));
        }
    }

    pub fn prolong(&self) {
        let Some(mut current) = self.current.try_lock() else { return };
        let Some(nap) = current.as_mut() else { return };
        let now = now();
        if nap.end < now + MARGIN {
            *nap = Current { end: now + EXTENSION, prolonged: true };
            self.timer.ring_in(EXTENSION);
        }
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
