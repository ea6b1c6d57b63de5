//! Copies large payloads into a ring: through the cache, or past it.
//!
//! Between cores that share a cache, plain stores are fastest. Between chiplets or sockets, each
//! must first take its line back from the reader, and stores that go straight to memory are up to
//! three times faster.

use crate::data::{Blocks, Span, SpanMut};
use crate::platform;
use crate::transport::trials::{Trials, Way};

/// For less than this, the fence after streaming stores outweighs their gain.
const SMALLEST: usize = 8 << 10;
/// One copy in this many goes the slower way, in case that has changed.
const TRIAL_PERIOD: u8 = 64;
/// Streaming has to win by this factor, because it leaves the reader more to do.
const HANDICAP: f32 = 1.5;

/// Streaming is the other way.
pub(super) struct Bulk(Trials);

impl Bulk {
    pub fn new() -> Self {
        Self(Trials::new(HANDICAP, TRIAL_PERIOD))
    }

    /// A later release store publishes the bytes, as it would those of any copy.
    #[inline(always)]
    pub fn copy(&mut self, to: SpanMut, from: Span) {
        if from.len() < SMALLEST { to.copy_from(from) } else { self.copy_timed(to, from) }
    }

    #[inline(never)]
    fn copy_timed(&mut self, to: SpanMut, from: Span) {
        self.take_turn(to.len(), |way| match way {
            Way::Usual => to.copy_from(from),
            Way::Other => to.stream_from(from),
        });
    }

    /// As [`Self::copy`], for long blocks.
    pub fn gather(&mut self, to: SpanMut, from: Blocks) {
        self.take_turn(to.len(), |way| from.gather_long(to, way == Way::Other));
    }

    #[inline(always)]
    fn take_turn(&mut self, len: usize, copy: impl FnOnce(Way)) {
        let start = platform::now();
        copy(self.0.way());
        self.0.end_turn((platform::now() - start).as_nanos() as f32 / len as f32);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
