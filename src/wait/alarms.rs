//! When the futures that have handed over to the progress thread want to look at the clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Waker;
use std::time::Instant;

use crate::platform::QuickMutex;

/// The number tells those of one instant apart.
type Key = (Instant, u64);

#[derive(Default)]
pub(super) struct Alarms {
    set: QuickMutex<BTreeMap<Key, Waker>>,
    last_number: AtomicU64,
    is_any_set: AtomicBool,
    /// Counts the times that all were rung.
    generation: AtomicU64,
}

/// It is cleared when it is dropped.
pub(super) struct Alarm(Arc<Alarms>, Key);

impl Alarms {
    #[inline(always)]
    pub fn is_any_set(&self) -> bool {
        self.is_any_set.load(SeqCst)
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub fn first(&self) -> Option<Instant> {
        self.is_any_set().then(|| Some(self.set.lock().first_key_value()?.0.0))?
    }

    pub fn set(self: &Arc<Self>, due: Instant, waker: Waker) -> Alarm {
        let key = (due, self.last_number.fetch_add(1, SeqCst));
        self.change(|set| set.insert(key, waker));
        Alarm(self.clone(), key)
    }

    /// Takes out those that are due by `now`, or else all.
    pub fn ring(&self, now: Option<Instant>) -> Vec<Waker> {
        self.generation.fetch_add(now.is_none().into(), SeqCst);
        self.change(|set| {
            let later = now.map(|now| set.split_off(&(now, u64::MAX))).unwrap_or_default();
            std::mem::replace(set, later).into_values().collect()
        })
    }

    /// Whatever this returns is dropped with no lock held.
    fn change<R>(&self, change: impl FnOnce(&mut BTreeMap<Key, Waker>) -> R) -> R {
        let mut set = self.set.lock();
        let outcome = change(&mut set);
        self.is_any_set.store(!set.is_empty(), SeqCst);
        outcome
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.change(|set| set.remove(&self.1));
    }
}
