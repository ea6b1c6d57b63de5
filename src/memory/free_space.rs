//! Offsets or addresses that are not in use.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Gaps, of which no two adjoin.
#[derive(Default)]
pub(super) struct FreeSpace {
    ends_by_start: BTreeMap<usize, usize>,
    /// Each gap's length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeSpace {
    /// Takes from the tightest gap, or else from the tightest that fits however it is aligned.
    pub fn take(&mut self, len: usize, alignment: usize) -> Option<Range<usize>> {
        let fitting = |least: usize| {
            let &(room, start) = self.by_length.range((least, 0)..).next()?;
            (start.next_multiple_of(alignment) + len <= start + room).then_some(start..start + room)
        };
        let gap = fitting(len).or_else(|| fitting(len.saturating_add(alignment)))?;
        let start = gap.start.next_multiple_of(alignment);
        self.cut(gap, start..start + len);
        Some(start..start + len)
    }

    pub fn largest(&self) -> Option<Range<usize>> {
        self.by_length.last().map(|&(room, start)| start..start + room)
    }

    /// Takes a part of a gap.
    pub fn cut(&mut self, gap: Range<usize>, part: Range<usize>) {
        self.remove(gap.clone());
        self.insert(gap.start..part.start);
        self.insert(part.end..gap.end);
    }

    /// The gap that giving `range` back would make.
    pub fn gap_around(&self, range: Range<usize>) -> Range<usize> {
        let before = self.ends_by_start.range(..range.start).next_back();
        let start = before.filter(|(_, end)| **end == range.start).map(|(start, _)| *start);
        start.unwrap_or(range.start)..*self.ends_by_start.get(&range.end).unwrap_or(&range.end)
    }

    pub fn give_back(&mut self, range: Range<usize>) {
        let gap = self.gap_around(range.clone());
        self.remove(gap.start..range.start);
        self.remove(range.end..gap.end);
        self.insert(gap);
    }

    fn insert(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.ends_by_start.insert(gap.start, gap.end);
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    fn remove(&mut self, gap: Range<usize>) {
        if self.by_length.remove(&(gap.len(), gap.start)) {
            self.ends_by_start.remove(&gap.start);
        }
    }
}
