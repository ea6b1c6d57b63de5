//! The longest calls of a run, however many it makes.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::format::Event;
use crate::platform::QuickMutex;

/// When it has this many, the shorter half is dropped, and no call as short is kept again.
const CAPACITY: usize = 8192;

static THREADS: AtomicU32 = AtomicU32::new(0);
thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));

pub(super) type Entry = Event<&'static str>;

#[derive(Default)]
pub(super) struct Timeline {
    shortest: AtomicU64,
    entries: QuickMutex<Vec<Entry>>,
}

impl Timeline {
    pub fn shortest(&self) -> u64 {
        self.shortest.load(Relaxed)
    }

    /// `entry` is given the number of this thread.
    #[inline]
    pub fn offer(&self, time: u64, entry: impl FnOnce(u32) -> Entry) {
        if time >= self.shortest() {
            self.keep(entry(THREAD.with(|thread| *thread)));
        }
    }

    fn keep(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        entries.push(entry);
        if entries.len() >= CAPACITY {
            let middle = entries.select_nth_unstable_by_key(CAPACITY / 2, |entry| entry.time);
            let shortest = middle.1.time + 1;
            entries.retain(|entry| entry.time >= shortest);
            self.shortest.store(shortest, Relaxed);
        }
    }

    /// In the order of their starts.
    pub fn take(&self) -> Vec<Entry> {
        let mut entries = std::mem::take(&mut *self.entries.lock());
        entries.sort_unstable_by_key(|entry| entry.start);
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_calls_of_a_long_run_are_kept() {
        let (timeline, times) = (Timeline::default(), (0..100_000).map(|nth| nth * 7919 % 100_003));
        for (start, time) in (0..).zip(times.clone()) {
            let (window, rank, bytes) = Default::default();
            timeline.offer(time, |thread| Entry {
                call: "put",
                thread,
                start,
                time,
                window,
                rank,
                bytes,
            });
        }
        let kept = Vec::from_iter(timeline.take().iter().map(|event| event.time));
        assert!((CAPACITY / 2 - 1..CAPACITY).contains(&kept.len()), "{}", kept.len());
        assert!(times.filter(|&time| time >= timeline.shortest()).eq(kept));
    }
}
