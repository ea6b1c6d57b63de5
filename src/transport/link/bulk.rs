//! Copies large payloads into a ring: through the cache, or past it.
//!
//! Between cores that share a cache, plain stores are fastest. Between chiplets or sockets, each
//! must first take its line back from the reader, and stores that go straight to memory are up to
//! three times faster. Threads migrate, and a guest cannot see where they run, so the choice follows
//! the clock.

use crate::data::{Span, SpanMut};
use crate::platform;

/// For less than this, the fence after streaming stores outweighs their gain.
const SMALLEST: usize = 8 << 10;
/// One copy in this many goes the slower way, in case that has changed.
const TRIAL_PERIOD: u8 = 64;
/// Streaming has to win by this factor, because it leaves the reader more to do.
const HANDICAP: f32 = 1.5;
/// One slow copy, such as an interrupted one, raises an estimate by this factor at most.
const RISE: f32 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stores {
    Cached,
    Streamed,
}

pub(super) struct Bulk {
    /// Nanoseconds per byte, by way.
    costs: [f32; 2],
    copies: u8,
}

impl Bulk {
    pub fn new() -> Self {
        Self { costs: [f32::INFINITY; 2], copies: 0 }
    }

    /// A later release store publishes the bytes, as it would those of any copy.
    #[inline(always)]
    pub fn copy(&mut self, to: SpanMut, from: Span) {
        if from.len() < SMALLEST { to.copy_from(from) } else { self.copy_timed(to, from) }
    }

    #[inline(never)]
    fn copy_timed(&mut self, to: SpanMut, from: Span) {
        let (way, start) = (self.choose(), platform::now());
        match way {
            Stores::Cached => to.copy_from(from),
            Stores::Streamed => to.stream_from(from),
        }
        self.record(way, (platform::now() - start).as_nanos() as f32 / from.len() as f32);
    }

    fn choose(&mut self) -> Stores {
        self.copies = (self.copies + 1) % TRIAL_PERIOD;
        let [cached, streamed] = self.costs;
        if (streamed * HANDICAP < cached) == (self.copies != 0) {
            Stores::Streamed
        } else {
            Stores::Cached
        }
    }

    fn record(&mut self, way: Stores, cost: f32) {
        // A coarse clock may read zero, from which no estimate would rise again.
        let estimate = &mut self.costs[way as usize];
        *estimate = cost.min(*estimate * RISE).max(1e-3);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// How many of 640 copies are streamed, when each way costs as given.
    fn streamed_at(bulk: &mut Bulk, costs: [f32; 2]) -> usize {
        let mut streams = || {
            let way = bulk.choose();
            bulk.record(way, costs[way as usize]);
            way == Stores::Streamed
        };
        (0..640).filter(|_| streams()).count()
    }

    #[test]
    fn follows_the_faster_way_as_it_changes() {
        let mut bulk = Bulk::new();
        assert!(streamed_at(&mut bulk, [0.05, 0.06]) <= 10);
        assert!(streamed_at(&mut bulk, [0.2, 0.06]) > 600);
        assert!(streamed_at(&mut bulk, [0.05, 0.06]) < 80);
        bulk.record(Stores::Cached, 100.0);
        assert!(streamed_at(&mut bulk, [0.05, 0.06]) <= 10, "an outlier changes nothing");
    }

    proptest! {
        #[test]
        fn streams_exactly_the_range(to in 0..64usize, from in 0..64usize, len in 0..600usize) {
            let source: Vec<u8> = (0..700).map(|i| (i % 251 + 1) as u8).collect();
            let (mut copied, mut expected) = (vec![0; 700], vec![0; 700]);
            expected[to..][..len].copy_from_slice(&source[from..][..len]);
            SpanMut::from(&mut copied[to..][..len]).stream_from(source[from..][..len].into());
            prop_assert_eq!(copied, expected);
        }
    }
}
