//! Which rank owns each element of an array, and where. No I/O, and all in elements.
//!
//! The ranks form a grid with an axis for each of the array's. Along an axis, indices are dealt to
//! the grid's coordinates in blocks or in turn. A rank stores what it gets in row-major order.

use std::ops::Range;

use super::share::{Run, Share, Side};
use crate::error::{Error, Result, ensure, error};

/// How an array's elements are dealt to the ranks, along each of its axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// Each rank owns one range or tile. All are equally large, except that the last may be
    /// smaller or empty.
    Block,
    /// The ranks take turns, so that neighbouring elements have different owners.
    Cyclic,
}

/// The shape of an array, and how it is dealt to a group.
pub struct Partition {
    shape: Vec<usize>,
    axes: Vec<Axis>,
    len: usize,
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    /// The grid's extent.
    ranks: usize,
    cyclic: bool,
    /// The length of a block, or of a turn.
    period: Divisor,
}

impl Axis {
    fn new(len: usize, ranks: usize, cyclic: bool) -> Self {
        let period = if cyclic { ranks } else { len.div_ceil(ranks).max(1) };
        Self { len, ranks, cyclic, period: Divisor::new(period) }
    }

    /// The coordinate that owns `index`, and its place among those that it owns.
    #[inline(always)]
    fn locate(&self, index: usize) -> (usize, usize) {
        let (quotient, remainder) = self.period.divide(index);
        if self.cyclic { (remainder, quotient) } else { (quotient, remainder) }
    }

    /// The indices in `range` that `coordinate` owns.
    #[inline]
    fn owned(&self, coordinate: usize, range: &Range<usize>) -> Run {
        let period = self.period.value;
        let (first, end, step) = if self.cyclic {
            let lag = (coordinate + period - self.locate(range.start).0) % period;
            (range.start + lag, range.end, period)
        } else {
            let start = coordinate * period;
            (range.start.max(start), range.end.min(start + period), 1)
        };
        Run { first: first.min(range.end), count: end.saturating_sub(first).div_ceil(step), step }
    }

    /// How many indices `coordinate` owns.
    #[inline]
    fn count(&self, coordinate: usize) -> usize {
        let (owner_of_end, place) = self.locate(self.len);
        match coordinate.cmp(&owner_of_end) {
            std::cmp::Ordering::Less if self.cyclic => place + 1,
            std::cmp::Ordering::Less => self.period.value,
            std::cmp::Ordering::Greater if !self.cyclic => 0,
            _ => place,
        }
    }
}

impl Partition {
    /// The most axes that an array may have.
    const MAX_AXES: usize = 32;

    /// Fails if no array can have this shape.
    pub fn new(shape: &[usize], distribution: Distribution, ranks: usize) -> Result<Self> {
        let (axes, most) = (shape.len(), Self::MAX_AXES);
        ensure!((1..=most).contains(&axes), Argument, "an array has 1 to {most} axes, not {axes}");
        let room = shape.iter().try_fold(1_usize, |room, &len| room.checked_mul(len.max(1)));
        ensure!(
            room.is_some_and(|room| room <= isize::MAX as usize),
            Resource,
            "a shape of {shape:?} overflows the address space"
        );
        let cyclic = distribution == Distribution::Cyclic;
        let axes = shape.iter().zip(grid(shape, ranks));
        let axes = axes.map(|(&len, ranks)| Axis::new(len, ranks, cyclic)).collect();
        Ok(Self { shape: shape.to_vec(), axes, len: shape.iter().product() })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The owner of an element, and the element's offset in the owner's memory. `index` has a
    /// coordinate for each axis, or else is one number, which counts in row-major order.
    #[inline(always)]
    pub fn locate(&self, index: &[usize]) -> Result<(usize, usize)> {
        match (index, &self.axes[..]) {
            (&[index], [axis]) if index < axis.len => Ok(axis.locate(index)),
            _ if self.contains(index) => Ok(self.locate_in_grid(index)),
            _ => Err(self.outside(index)),
        }
    }

    #[inline(always)]
    pub(super) fn contains(&self, index: &[usize]) -> bool {
        match index {
            &[flat] => flat < self.len,
            _ => {
                index.len() == self.shape.len()
                    && index.iter().zip(&self.shape).all(|(index, len)| index < len)
            }
        }
    }

    fn locate_in_grid(&self, index: &[usize]) -> (usize, usize) {
        let (mut rank, mut offset, mut ranks_within, mut stride) = (0, 0, 1, 1);
        let mut flat = index[0];
        for (number, axis) in self.axes.iter().enumerate().rev() {
            let along = if index.len() > 1 { index[number] } else { flat % axis.len };
            flat /= axis.len;
            let (coordinate, place) = axis.locate(along);
            (rank, offset) = (rank + coordinate * ranks_within, offset + place * stride);
            (ranks_within, stride) = (ranks_within * axis.ranks, stride * axis.count(coordinate));
        }
        (rank, offset)
    }

    #[cold]
    pub(super) fn outside(&self, index: &[usize]) -> Error {
        let shape = &self.shape;
        match index {
            [flat] => error!(Range, "index {flat} is outside an array of {} elements", self.len),
            _ => error!(Range, "index {index:?} is outside an array of shape {shape:?}"),
        }
    }

    /// Along each axis, the indices that `rank` owns: a range, and the step in it.
    pub fn owned_by(&self, rank: usize) -> Vec<(Range<usize>, usize)> {
        let mut rest = rank;
        let owned = self.axes.iter().rev().map(|axis| {
            let Run { first, count, step } = axis.owned(rest % axis.ranks, &(0..axis.len));
            rest /= axis.ranks;
            (first..count.checked_sub(1).map_or(first, |last| first + last * step + 1), step)
        });
        owned.collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// The number of elements in `tile`, if it lies inside the array.
    pub fn measure(&self, tile: &[Range<usize>]) -> Result<usize> {
        let is_inside =
            |(range, &len): (&Range<usize>, &usize)| range.start <= range.end && range.end <= len;
        ensure!(
            tile.len() == self.shape.len() && tile.iter().zip(&self.shape).all(is_inside),
            Range,
            "tile {tile:?} is not inside an array of shape {:?}",
            self.shape
        );
        Ok(tile.iter().map(Range::len).product())
    }

    /// The share of each owner in a tile that has been measured.
    pub(super) fn shares(&self, tile: &[Range<usize>]) -> Vec<Share> {
        let mut shares = vec![Share { rank: 0, sides: Vec::new() }];
        for (axis, range) in self.axes.iter().zip(tile) {
            let first = axis.locate(range.start).0;
            let owners = (0..axis.ranks).map(|turn| (first + turn) % axis.ranks);
            let runs = owners.map(|coordinate| (coordinate, axis.owned(coordinate, range)));
            let runs: Vec<_> = runs.take_while(|(_, run)| run.count > 0).collect();
            let extend = |share: &Share, (coordinate, run): (usize, Run)| {
                let side = Side {
                    in_tile: Run { first: run.first - range.start, ..run },
                    tile_len: range.len(),
                    at_owner: axis.locate(run.first).1,
                    owner_len: axis.count(coordinate),
                };
                let sides = [&share.sides[..], &[side]].concat();
                Share { rank: share.rank * axis.ranks + coordinate, sides }
            };
            let pairs = shares.iter().flat_map(|share| runs.iter().map(move |run| (share, *run)));
            shares = pairs.map(|(share, run)| extend(share, run)).collect();
        }
        shares
    }
}

/// Factors `ranks` into a grid, by giving each prime to the axis that is longest so far.
fn grid(shape: &[usize], mut ranks: usize) -> Vec<usize> {
    let mut primes = Vec::new();
    while let Some(prime) = (2..=ranks).find(|&factor| ranks.is_multiple_of(factor)) {
        primes.push(prime);
        ranks /= prime;
    }
    let mut grid = vec![1; shape.len()];
    for prime in primes.into_iter().rev() {
        let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis].div_ceil(grid[axis]));
        grid[longest.unwrap_or(0)] *= prime;
    }
    grid
}

/// Divides by multiplying, where the numbers fit 32 bits. A division would be most of a gather.
#[derive(Clone, Copy)]
struct Divisor {
    value: usize,
    reciprocal: u64,
    /// The reciprocal is exact for the numbers below this.
    exact_below: usize,
}

impl Divisor {
    fn new(value: usize) -> Self {
        let limit = u32::MAX as usize;
        let exact_below = if (2..limit).contains(&value) { limit } else { 0 };
        Self { value, reciprocal: (u64::MAX / value as u64).wrapping_add(1), exact_below }
    }

    #[inline(always)]
    fn divide(&self, number: usize) -> (usize, usize) {
        let quotient = match self.value {
            _ if number < self.exact_below => {
                ((u128::from(self.reciprocal) * number as u128) >> 64) as usize
            }
            1 => number,
            value => number / value,
        };
        (quotient, number - quotient * self.value)
    }
}
