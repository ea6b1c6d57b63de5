//! The longest calls of a run, however many it makes.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::call::CallKind;
use super::format::Event;
use crate::platform::QuickMutex;

/// When it has this many, the shorter half is dropped, and no call as short is kept again.
const CAPACITY: usize = 8192;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub call: CallKind,
    pub start: u64,
    pub time: u64,
    pub window: Option<u64>,
    pub rank: Option<usize>,
    pub bytes: Option<u64>,
}

#[derive(Default)]
pub(super) struct Timeline {
    shortest: AtomicU64,
    /// Each with its thread.
    entries: QuickMutex<Vec<(Entry, u32)>>,
}

impl Timeline {
    pub fn shortest(&self) -> u64 {
        self.shortest.load(Relaxed)
    }

    #[inline]
    pub fn offer(&self, time: u64, entry: impl FnOnce() -> Entry) {
        if time >= self.shortest() {
            self.keep(entry());
        }
    }

    fn keep(&self, entry: Entry) {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));

        let mut entries = self.entries.lock();
        entries.push((entry, THREAD.with(|thread| *thread)));
        if entries.len() >= CAPACITY {
            let middle = entries.select_nth_unstable_by_key(CAPACITY / 2, |(entry, _)| entry.time);
            let shortest = middle.1.0.time + 1;
            entries.retain(|(entry, _)| entry.time >= shortest);
            self.shortest.store(shortest, Relaxed);
        }
    }

    /// In the order of their starts.
    pub fn take(&self) -> Vec<Event> {
        let mut entries = std::mem::take(&mut *self.entries.lock());
        entries.sort_unstable_by_key(|(entry, _)| entry.start);
        let event = |(Entry { call, start, time, window, rank, bytes }, thread)| Event {
            call: call.name().into(),
            start,
            time,
            thread,
            window,
            rank,
            bytes,
        };
        entries.into_iter().map(event).collect()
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
            timeline.offer(time, || Entry {
                call: CallKind::Put,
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
