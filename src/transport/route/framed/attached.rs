//! What the target of a dynamic region has said is attached.

use std::ops::Range;

use crate::memory::RangeMap;
use crate::protocol::frame::Location;

#[derive(Default)]
pub(super) struct Attached {
    ranges: RangeMap<()>,
    /// The owner's generation word, from before any of the questions.
    generation: u64,
    /// Whether a question is open.
    pub is_asking: bool,
}

impl Attached {
    pub fn learn(&mut self, answer: Location) {
        self.is_asking = false;
        if answer.len > 0 {
            // One that is known already is refused.
            let _ = self.ranges.insert(answer.start as usize, answer.len as usize, ());
        }
    }

    /// Whether `bounds` are known to be attached in the owner's present `generation`.
    pub fn covers(&mut self, bounds: Range<usize>, generation: u64) -> bool {
        if self.generation != generation && !self.is_asking {
            *self = Self { generation, ..Self::default() };
        }
        self.generation == generation && self.ranges.covers(bounds)
    }
}
