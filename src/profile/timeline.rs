//! The longest calls of a run, however many it makes.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::format::Event;
use crate::platform::QuickMutex;

/// When it has this many, the shorter half is dropped, and no call as short is kept again.
const CAPACITY: usize = 8192;

static THREADS: AtomicU32 = AtomicU32::new(0);
thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));

/// The number of the calling thread.
pub(super) fn thread() -> u32 {
    THREAD.with(|thread| *thread)
}

pub(super) type Entry = Event<&'static str>;

#[derive(Default)]
pub(super) struct Timeline {
    shortest: AtomicU64,
    entries: QuickMutex<Vec<Entry>>,
}

impl Timeline {
    fn shortest(&self) -> u64 {
        self.shortest.load(Relaxed)
    }

    #[inline]
    pub fn offer(&self, time: u64, entry: impl FnOnce() -> Entry) {
        if time >= self.shortest() {
            self.keep(entry());
        }
    }

    fn keep(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        entries.push(entry);
        if entries.len() >= CAPACITY {
            self.shortest.store(thin(&mut entries, CAPACITY / 2), Relaxed);
        }
    }

    /// At most so many, in the order of their starts, with the time from which none is missing.
    pub fn longest(&self, most: usize) -> (Vec<Entry>, u64) {
        let mut entries = self.entries.lock().clone();
        let shortest = if entries.len() > most { thin(&mut entries, most) } else { 0 };
        entries.sort_unstable_by_key(|entry| entry.start);
        (entries, shortest.max(self.shortest()))
    }
}

/// Keeps at most so many of a larger number, and returns the time from which all were kept.
fn thin(entries: &mut Vec<Entry>, most: usize) -> u64 {
    let shortest = entries.select_nth_unstable_by_key(most, |entry| Reverse(entry.time)).1.time + 1;
    entries.retain(|entry| entry.time >= shortest);
    shortest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_calls_of_a_long_run_are_kept() {
        let (timeline, times) = (Timeline::default(), (0..100_000).map(|nth| nth * 7919 % 100_003));
        for (start, time) in (0..).zip(times.clone()) {
            let (thread, window, rank, bytes) = Default::default();
            timeline.offer(time, || Entry {
                call: "put",
                thread,
                start,
                time,
                window,
                rank,
                bytes,
            });
        }
        for (most, least) in [(usize::MAX, CAPACITY / 2), (100, 100)] {
            let (kept, shortest) = timeline.longest(most);
            assert!((least..=most.min(CAPACITY)).contains(&kept.len()), "{}", kept.len());
            let kept = kept.iter().map(|event| event.time);
            assert!(times.clone().filter(|&time| time >= shortest).eq(kept));
        }
    }
}
