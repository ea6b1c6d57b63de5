//! Lets any number of threads sleep, though only one can listen for wake-ups.
//!
//! The first to arrive keeps watch: it raises the flag that makes others ring the bell, and
//! listens. Later ones doze until the watch ends, and then all look at their conditions again.

use std::time::Duration;

#[cfg(loom)]
use loom::sync::{Condvar, Mutex};

#[cfg(not(loom))]
use crate::platform::blocking::{Condvar, Mutex};

/// The means by which the watching thread is woken.
pub(crate) trait Alarm {
    /// While this is set, whoever changes anything rings. A ring clears it.
    fn set_asleep(&self, asleep: bool);
    /// Returns at a ring, also one that came before, or after `limit`.
    fn listen(&self, limit: Duration);
}

#[derive(Default)]
pub(crate) struct Handover {
    watch: Mutex<Watch>,
    ended: Condvar,
}

#[derive(Default)]
struct Watch {
    kept: bool,
    number: u64,
    dozing: usize,
}

impl Handover {
    /// Sleeps until something changes. `patience` runs once no change can go unnoticed; it says for
    /// how long to sleep at most, or `None` if there is something to do after all.
    pub fn sleep(
        &self,
        alarm: &(impl Alarm + ?Sized),
        patience: impl FnOnce() -> Option<Duration>,
    ) {
        let mut watch = self.watch.lock().unwrap();
        let (watching, number) = (!watch.kept, watch.number);
        if watching {
            watch.kept = true;
            // Under the lock, so that no thread dozes behind a watch whose flag is not up yet.
            alarm.set_asleep(true);
        }
        drop(watch);

        let limit = patience();
        if watching {
            if let Some(limit) = limit {
                alarm.listen(limit);
            }
            self.end_watch(alarm);
        } else if let Some(limit) = limit {
            self.doze(number, limit);
        }
    }

    fn end_watch(&self, alarm: &(impl Alarm + ?Sized)) {
        let mut watch = self.watch.lock().unwrap();
        alarm.set_asleep(false);
        watch.kept = false;
        watch.number += 1;
        if watch.dozing > 0 {
            self.ended.notify_all();
        }
    }

    fn doze(&self, number: u64, limit: Duration) {
        let mut watch = self.watch.lock().unwrap();
        if watch.number == number {
            watch.dozing += 1;
            watch = self.ended.wait_timeout(watch, limit).unwrap().0;
            watch.dozing -= 1;
        }
    }
}
