//! The address ranges attached to a dynamic window.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Result, ensure, error};

/// Disjoint ranges, each with a value, found in logarithmic time.
pub(crate) struct Regions<T> {
    /// The end and the value, by start.
    regions: BTreeMap<usize, (usize, T)>,
    /// Consecutive operations mostly fall into one region.
    recent: Cell<(usize, usize)>,
}

impl<T> Default for Regions<T> {
    fn default() -> Self {
        Self { regions: BTreeMap::new(), recent: Cell::default() }
    }
}

impl<T> Regions<T> {
    pub fn insert(&mut self, start: usize, len: usize, value: T) -> Result<()> {
        let end = start.checked_add(len).filter(|&end| end <= isize::MAX as usize);
        let end = end
            .ok_or_else(|| error!(Range, "{len} bytes at {start:#x} overflow the address space"))?;
        // An empty region still claims its address, which is what names it.
        if let Some((&other, &(other_end, _))) =
            self.regions.range(..end.max(start + 1)).next_back()
        {
            ensure!(
                other < start && other_end <= start,
                Attach,
                "{start:#x}..{end:#x} overlaps {other:#x}..{other_end:#x}, which is attached already"
            );
        }
        self.regions.insert(start, (end, value));
        Ok(())
    }

    pub fn remove(&mut self, start: usize) -> Result<T> {
        self.recent.take();
        let (_, value) = self
            .regions
            .remove(&start)
            .ok_or_else(|| error!(Attach, "no region is attached at {start:#x}"))?;
        Ok(value)
    }

    /// The region that holds `address`.
    pub fn find(&self, address: usize) -> Option<(Range<usize>, &T)> {
        let (&start, (end, value)) = self.regions.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// Whether every byte of `range` lies in a region; adjacent ones count as one.
    #[inline]
    pub fn covers(&self, range: Range<usize>) -> bool {
        let (start, end) = self.recent.get();
        (start <= range.start && range.end <= end) || self.search(range)
    }

    fn search(&self, mut range: Range<usize>) -> bool {
        while !range.is_empty() {
            let Some((region, _)) = self.find(range.start) else { return false };
            self.recent.set((region.start, region.end));
            range.start = region.end;
        }
        true
    }
}
