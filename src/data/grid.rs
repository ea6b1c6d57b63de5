//! Equal blocks at regular distances: the form in which a layout is copied, reduced and sent.

use std::num::Wrapping;
use std::ops::Range;

use super::kernel::combine;
use super::number::Sum;
use super::{Element, Op, copy, kernel, reduce};

/// `count` repetitions, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    pub count: usize,
    pub stride: isize,
}

impl Axis {
    /// An axis that is not used.
    pub const UNIT: Self = Self { count: 1, stride: 0 };

    /// What the repetitions of `one` cover together; `None` on overflow. `count` is not 0.
    #[inline]
    pub(super) fn sweep(self, one: Range<isize>) -> Option<Range<isize>> {
        let last = isize::try_from(self.count - 1).ok()?.checked_mul(self.stride)?;
        Some(one.start.checked_add(last.min(0))?..one.end.checked_add(last.max(0))?)
    }

    /// The one axis that equals `outer` repetitions of this one, if they continue its steps.
    #[inline]
    pub(super) fn continued_by(self, outer: Self) -> Option<Self> {
        if self.count == 1 || outer.count == 1 {
            return Some(if self.count == 1 { outer } else { self });
        }
        let continues = (self.count as isize).checked_mul(self.stride) == Some(outer.stride);
        continues.then(|| Self { count: self.count * outer.count, stride: self.stride })
    }

    /// The offset of repetition `index`. Offsets wrap, as addresses relative to null may.
    #[inline(always)]
    pub(super) fn at(self, first: isize, index: usize) -> isize {
        first.wrapping_add(self.stride.wrapping_mul(index as isize))
    }
}

/// Blocks of `block` bytes from `offset` on, repeated along up to three axes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Grid {
    pub offset: isize,
    pub block: usize,
    /// Innermost first. The unused ones are [`Axis::UNIT`], and come last.
    pub axes: [Axis; 3],
}

impl Grid {
    #[inline]
    pub const fn contiguous(offset: isize, len: usize) -> Self {
        Self { offset, block: len, axes: [Axis::UNIT; 3] }
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.axes.iter().all(|axis| axis.count == 1)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.block == 0 || self.axes.iter().any(|axis| axis.count == 0)
    }

    /// The bytes in all blocks, of a grid that a cursor made or that has been checked.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.axes.iter().fold(self.block, |bytes, axis| bytes.wrapping_mul(axis.count))
    }

    /// The bytes in all blocks; `None` on overflow.
    #[inline]
    pub fn checked_bytes(&self) -> Option<usize> {
        self.axes.iter().try_fold(self.block, |bytes, axis| bytes.checked_mul(axis.count))
    }

    /// From the lowest byte to the highest, or `0..0` if there is none; `None` on overflow.
    #[inline]
    pub fn checked_span(&self) -> Option<Range<isize>> {
        if self.is_empty() {
            return Some(0..0);
        }
        let first = self.offset..self.offset.checked_add_unsigned(self.block)?;
        self.axes.iter().try_fold(first, |span, axis| axis.sweep(span))
    }

    /// Repeats the whole grid along `outer`, unless that would take a fourth axis.
    /// Returns how many times larger the grid has become.
    #[inline]
    pub(super) fn repeat(&mut self, outer: Axis) -> usize {
        let used = self.axes.iter().take_while(|axis| axis.count > 1).count();
        let outermost = used.saturating_sub(1);
        if outer.count == 1 {
            return 1;
        } else if used == 0 && outer.stride == self.block as isize {
            self.block *= outer.count;
        } else if let Some(merged) = self.axes[outermost].continued_by(outer) {
            self.axes[outermost] = merged;
        } else if let Some(unused) = self.axes.get_mut(used) {
            *unused = outer;
        } else {
            return 1;
        }
        outer.count
    }

    /// Calls `visit` as [`Self::zip`] does, if the blocks are too few to pay for a loop of their
    /// own. The pieces of an irregular layout mostly are.
    #[inline(always)]
    fn zip_few(&self, base: *const u8, visit: impl Fn(*mut u8, usize)) -> bool {
        let [row @ Axis { count: 1..=2, .. }, Axis { count: 1, .. }, Axis { count: 1, .. }] =
            self.axes
        else {
            return false;
        };
        for index in 0..row.count {
            visit(base.wrapping_offset(row.at(self.offset, index)).cast_mut(), index * self.block);
        }
        true
    }

    /// Calls `visit` with the offset of each block, in order.
    #[inline(always)]
    pub fn for_each_block(&self, mut visit: impl FnMut(isize)) {
        if self.is_empty() {
            return;
        }
        let [row, plane, volume] = self.axes;
        for z in 0..volume.count {
            for y in 0..plane.count {
                let first = plane.at(volume.at(self.offset, z), y);
                for x in 0..row.count {
                    visit(row.at(first, x));
                }
            }
        }
    }

    /// Calls `visit` with each block's address and its place in the packed bytes.
    /// `block` equals `self.block`, and is a constant where that helps.
    #[inline(always)]
    fn zip(&self, block: usize, base: *const u8, mut visit: impl FnMut(*mut u8, usize)) {
        let mut packed = 0;
        self.for_each_block(|offset| {
            visit(base.wrapping_offset(offset).cast_mut(), packed);
            packed += block;
        });
    }

    /// As [`Self::zip`], and `visit` also gets the length of a block.
    #[inline(always)]
    pub(super) fn visit(&self, base: *const u8, visit: impl Fn(*mut u8, usize, usize)) {
        if !self.zip_few(base, |spread, packed| visit(spread, packed, self.block)) {
            self.zip_many(base, visit);
        }
    }

    /// Has a loop for each of the commonest block sizes.
    #[inline(never)]
    fn zip_many(&self, base: *const u8, visit: impl Fn(*mut u8, usize, usize)) {
        match self.block {
            4 => self.zip(4, base, |spread, packed| visit(spread, packed, 4)),
            8 => self.zip(8, base, |spread, packed| visit(spread, packed, 8)),
            16 => self.zip(16, base, |spread, packed| visit(spread, packed, 16)),
            len => self.zip(len, base, |spread, packed| visit(spread, packed, len)),
        }
    }

    /// Copies the blocks at `base` to consecutive bytes at `into`.
    ///
    /// # Safety
    /// `base` is valid for the blocks, and `into` for [`Self::bytes`].
    #[inline(always)]
    pub unsafe fn gather(&self, base: *const u8, into: *mut u8) {
        // SAFETY: the caller vouches for both sides.
        self.visit(base, move |block, at, len| unsafe { copy(into.add(at), block, len) });
    }

    /// Copies consecutive bytes at `from` to the blocks at `base`.
    ///
    /// # Safety
    /// `base` is valid for the blocks, and `from` for [`Self::bytes`].
    #[inline(always)]
    pub unsafe fn scatter(&self, base: *mut u8, from: *const u8) {
        // SAFETY: the caller vouches for both sides.
        self.visit(base, move |block, at, len| unsafe { copy(block, from.add(at), len) });
    }

    /// Whether the two have equally many blocks of one size along each axis.
    pub fn is_like(&self, other: &Self) -> bool {
        self.block == other.block
            && self.axes.map(|axis| axis.count) == other.axes.map(|axis| axis.count)
    }

    /// Copies each block of `source` at `from` to its counterpart at `base`.
    ///
    /// # Safety
    /// The grids are [alike](Self::is_like), and each pointer is valid for its grid's blocks.
    pub unsafe fn copy_from(&self, base: *mut u8, source: &Self, from: *const u8) {
        for z in 0..self.axes[2].count {
            for y in 0..self.axes[1].count {
                let row = |grid: &Self| grid.axes[1].at(grid.axes[2].at(grid.offset, z), y);
                let (to_row, from_row) = (row(self), row(source));
                for x in 0..self.axes[0].count {
                    let to = base.wrapping_offset(self.axes[0].at(to_row, x));
                    // SAFETY: the caller vouches for the blocks of both.
                    unsafe {
                        copy(to, from.wrapping_offset(source.axes[0].at(from_row, x)), self.block)
                    };
                }
            }
        }
    }

    /// Reduces consecutive elements at `from` into the blocks at `base`, in order.
    ///
    /// # Safety
    /// As for [`Self::scatter`], and `element` supports `op`.
    #[inline(always)]
    pub unsafe fn reduce(&self, base: *mut u8, from: *const u8, element: Element, op: Op) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            if !self.zip_few(base, |block, at| reduce(element, op, block, from.add(at), self.block))
            {
                self.reduce_many(base, from, element, op);
            }
        }
    }

    unsafe fn reduce_many(&self, base: *mut u8, from: *const u8, element: Element, op: Op) {
        use Element::{F32, F64, I16Index, I32, I64, U32, U64};
        // SAFETY: the caller vouches for both sides, and each arm stays within its block.
        unsafe {
            macro_rules! sum {
                ($type:ty) => {
                    self.zip(size_of::<$type>(), base, |block, at| {
                        combine::<$type, Sum>(block, from.add(at))
                    })
                };
            }
            match (op, element, self.block) {
                (Op::Sum, F64, 8) => sum!(f64),
                (Op::Sum, I64 | U64, 8) => sum!(Wrapping<u64>),
                (Op::Sum, F32, 4) => sum!(f32),
                (Op::Sum, I32 | U32, 4) => sum!(Wrapping<u32>),
                (Op::Replace, _, _) if element != I16Index => self.scatter(base, from),
                (Op::NoOp, _, _) => {}
                (_, _, len) => {
                    let Some(run) = kernel(element, op) else { return };
                    self.zip(len, base, |block, at| run(block, from.add(at), len));
                }
            }
        }
    }
}
