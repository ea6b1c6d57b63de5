//! Short blocks at irregular distances, as a flat array for a tight loop to walk or a frame to carry.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::isa::Isa;
use super::{Element, Op, copy, kernel};

/// One block. It has no alignment, so that an array can be read where it lies in a frame.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub(crate) struct Run {
    pub offset: u32,
    pub len: u32,
}

/// Blocks whose offsets count from `offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Runs<'a> {
    pub offset: isize,
    list: &'a [Run],
    bytes: usize,
}

impl<'a> Runs<'a> {
    pub fn new(offset: isize, list: &'a [Run]) -> Self {
        Self { offset, list, bytes: list.iter().map(|run| run.len as usize).sum() }
    }

    pub fn list(&self) -> &'a [Run] {
        self.list
    }

    /// The bytes in all blocks.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// From the lowest byte to the highest; `None` on overflow.
    pub fn checked_span(&self) -> Option<Range<isize>> {
        let (mut start, mut end) = (u32::MAX, 0);
        let mut wraps = false;
        for &Run { offset, len } in self.list {
            wraps |= offset.wrapping_add(len) < offset;
            (start, end) = (start.min(offset), end.max(offset.wrapping_add(len)));
        }
        let moved = |by: u32| self.offset.checked_add_unsigned(by as usize);
        Some(moved(start.min(end))?..moved(end)?).filter(|_| !wraps)
    }

    /// Whether every block is made of whole elements of `size` bytes.
    pub fn holds_whole(&self, size: usize) -> bool {
        let lengths = self.list.iter().map(|run| run.len as usize);
        match size.is_power_of_two() {
            true => lengths.fold(0, |bits, len| bits | len) & (size - 1) == 0,
            false => lengths.into_iter().all(|len| len.is_multiple_of(size)),
        }
    }

    /// Calls `visit` with each block's address, its place in the packed bytes, and its length.
    #[inline(always)]
    pub(super) fn visit(&self, base: *const u8, visit: impl Fn(*mut u8, usize, usize)) {
        let (first, mut packed) = (base.wrapping_offset(self.offset).cast_mut(), 0);
        for &Run { offset, len } in self.list {
            visit(first.wrapping_add(offset as usize), packed, len as usize);
            packed += len as usize;
        }
    }

    /// Copies the blocks at `base` to consecutive bytes at `into`.
    ///
    /// # Safety
    /// `base` is valid for the blocks, and `into` for [`Self::bytes`].
    pub unsafe fn gather(&self, base: *const u8, into: *mut u8) {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.copy_each(base, move |block, at| (into.add(at), block.cast_const())) }
    }

    /// Copies consecutive bytes at `from` to the blocks at `base`.
    ///
    /// # Safety
    /// `base` is valid for the blocks, and `from` for [`Self::bytes`].
    pub unsafe fn scatter(&self, base: *mut u8, from: *const u8) {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.copy_each(base, move |block, at| (block, from.add(at))) }
    }

    /// Reduces consecutive elements at `from` into the blocks at `base`, in order.
    ///
    /// # Safety
    /// As for [`Self::scatter`], and `element` supports `op`.
    pub unsafe fn reduce(&self, base: *mut u8, from: *const u8, element: Element, op: Op) {
        let Some(reduce) = kernel(element, op) else { return };
        // SAFETY: the caller vouches for both sides, and each call stays within its block.
        self.visit(base, |block, at, len| unsafe { reduce(block, from.add(at), len) });
    }

    /// `ends` gives the destination and the source of a block, both valid for its length.
    #[inline(always)]
    unsafe fn copy_each(
        &self,
        base: *const u8,
        ends: impl Fn(*mut u8, usize) -> (*mut u8, *const u8),
    ) {
        match Isa::widest() {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the CPU has these instructions, and the ends are valid.
            Isa::Avx512 => unsafe { self.copy_each_masked(base, ends) },
            _ => self.visit(base, |block, at, len| {
                let (to, from) = ends(block, at);
                // SAFETY: the ends are valid.
                unsafe { copy(to, from, len) }
            }),
        }
    }

    /// A mask takes the place of the branches on a block's length, which no CPU can predict.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw")]
    unsafe fn copy_each_masked(
        &self,
        base: *const u8,
        ends: impl Fn(*mut u8, usize) -> (*mut u8, *const u8),
    ) {
        use std::arch::x86_64::{_mm512_mask_storeu_epi8, _mm512_maskz_loadu_epi8};
        self.visit(base, |block, at, len| {
            let (to, from) = ends(block, at);
            // SAFETY: the ends are valid for `len` bytes, and the mask lets no others be touched.
            unsafe {
                if (1..=64).contains(&len) {
                    let mask = u64::MAX >> (64 - len);
                    let bytes = _mm512_maskz_loadu_epi8(mask, from.cast());
                    _mm512_mask_storeu_epi8(to.cast(), mask, bytes);
                } else {
                    copy(to, from, len);
                }
            }
        });
    }
}

/// All the blocks of a layout.
#[derive(Debug)]
pub(super) struct RunTable {
    offset: isize,
    runs: Box<[Run]>,
    /// The bytes before each run, and then those in all.
    starts: Box<[u32]>,
}

impl RunTable {
    /// Every block lies within `u32::MAX` bytes after `offset`, and they hold no more together.
    pub fn new(offset: isize, blocks: impl Iterator<Item = (isize, usize)>, most: usize) -> Self {
        let (mut runs, mut starts) = (Vec::with_capacity(most), Vec::with_capacity(most + 1));
        let mut start = 0;
        for (at, len) in blocks {
            runs.push(Run { offset: at.wrapping_sub(offset) as u32, len: len as u32 });
            starts.push(start);
            start += len as u32;
        }
        starts.push(start);
        Self { offset, runs: runs.into(), starts: starts.into() }
    }

    /// The whole runs from the byte at `position` on, within both limits, if there are several.
    pub fn from(&self, position: usize, max_bytes: usize, max_runs: usize) -> Option<Runs<'_>> {
        let first = self.starts.binary_search(&(position as u32)).ok()?;
        let ends = &self.starts[first + 1..];
        let ends = &ends[..ends.len().min(max_runs)];
        let count = ends.partition_point(|&end| end as usize - position <= max_bytes);
        (count > 1).then(|| Runs {
            offset: self.offset,
            list: &self.runs[first..][..count],
            bytes: ends[count - 1] as usize - position,
        })
    }
}
