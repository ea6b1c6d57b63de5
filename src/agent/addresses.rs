//! Finds regions by the addresses that they have for their owner.

use std::cmp::Reverse;
use std::ops::Range;

/// Its regions may overlap, or lie in one another.
pub(crate) struct AddressMap<T> {
    /// By their starts, and then the longest first.
    regions: Vec<(Range<usize>, T)>,
    /// For each, the one that reaches furthest of it and those before it.
    furthest: Vec<usize>,
}

impl<T> AddressMap<T> {
    /// Of equal regions, the last is found.
    pub fn new(mut regions: Vec<(Range<usize>, T)>) -> Self {
        regions.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        let furthest = (0..regions.len()).scan(0, |best, next| {
            *best = std::cmp::max_by_key(*best, next, |&index| regions[index].0.end);
            Some(*best)
        });
        Self { furthest: furthest.collect(), regions }
    }

    pub fn regions(&self) -> &[(Range<usize>, T)] {
        &self.regions
    }

    /// The index of a region that has all `len` bytes from `address` on, if there is any.
    pub fn find(&self, address: usize, len: usize) -> Option<usize> {
        let end = address.checked_add(len)?;
        let nearest = self.regions.partition_point(|(it, _)| it.start <= address).checked_sub(1)?;
        [nearest, self.furthest[nearest]].into_iter().find(|&it| end <= self.regions[it].0.end)
    }
}
