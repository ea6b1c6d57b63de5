//! A map from address ranges, such as those attached to a dynamic window.

use std::cell::Cell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

use crate::error::{Result, ensure, error};

/// Disjoint ranges, each with a value, found in logarithmic time.
pub(crate) struct RangeMap<T> {
    /// The end and the value, by start.
    regions: BTreeMap<usize, (usize, T)>,
    /// Empty regions overlap nothing, so any number may lie anywhere. They are kept to be detached.
    empty: BTreeMap<usize, Vec<T>>,
    /// Consecutive operations mostly fall into one region.
    recent: Cell<(usize, usize)>,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self { regions: BTreeMap::new(), empty: BTreeMap::new(), recent: Cell::default() }
    }
}

impl<T> RangeMap<T> {
    pub fn insert(&mut self, start: usize, len: usize, value: T) -> Result<()> {
        let end = start.checked_add(len).filter(|&end| end <= isize::MAX as usize);
        let end = end
            .ok_or_else(|| error!(Range, "{len} bytes at {start:#x} overflow the address space"))?;
        if len == 0 {
            self.empty.entry(start).or_default().push(value);
            return Ok(());
        }
        if let Some((&other, &(other_end, _))) = self.regions.range(..end).next_back() {
            ensure!(
                other_end <= start,
                Attach,
                "{start:#x}..{end:#x} overlaps {other:#x}..{other_end:#x}, which is attached already"
            );
        }
        self.regions.insert(start, (end, value));
        Ok(())
    }

    /// Of several regions at `start`, an empty one goes first, since another may still be in use.
    pub fn remove(&mut self, start: usize) -> Result<T> {
        if let Entry::Occupied(mut empty) = self.empty.entry(start) {
            let value = empty.get_mut().pop().expect("no list is left empty");
            if empty.get().is_empty() {
                empty.remove();
            }
            return Ok(value);
        }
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
