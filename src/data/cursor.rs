//! A walk through the bytes of a shape, which can stop anywhere and go on later.

use std::ops::Range;
use std::ptr::{self, NonNull};

use super::piece::{Piece, Spot, fitting, grow_grid};
use super::{Axis, Grid, Layout, Runs, copy};

/// A position in a shape. Offsets are relative to the base of the buffer.
///
/// The position alone says where the walk is, so the cursor needs no stack however deeply layouts
/// nest. The rest is a cache that makes the step to a neighbouring block cheap.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    /// Repeated until `end`; `None` for a single block.
    layout: Option<Layout>,
    position: usize,
    end: usize,
    /// The offset of the next byte, unless `left` is 0.
    at: isize,
    /// The bytes that remain in the current block.
    left: usize,
    /// Where in the layout the current block is, if that is known.
    leaf: Option<Leaf>,
}

#[derive(Clone, Copy, Debug)]
struct Leaf {
    /// The innermost list, which the cursor's layout keeps alive and unchanged.
    pieces: NonNull<[Piece]>,
    base: isize,
    piece: usize,
    repetition: usize,
}

// SAFETY: the pointer stands for a shared reference into a `Layout`, which is `Send` and `Sync`.
unsafe impl Send for Leaf {}
// SAFETY: as above.
unsafe impl Sync for Leaf {}

impl Leaf {
    #[inline(always)]
    fn pieces<'a>(&self) -> &'a [Piece] {
        // SAFETY: only the cursor that owns the layout calls this, and it hands out no reference.
        unsafe { self.pieces.as_ref() }
    }
}

impl Cursor {
    #[inline]
    pub(super) fn block(offset: isize, len: usize) -> Self {
        Self { layout: None, position: 0, end: len, at: offset, left: len, leaf: None }
    }

    #[inline]
    pub(super) fn over(layout: Layout, size: usize) -> Self {
        Self { layout: Some(layout), position: 0, end: size, at: 0, left: 0, leaf: None }
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.end - self.position
    }

    /// Offsets that take in the next `len` bytes, of which some remain.
    #[inline]
    pub fn reach(&self, len: usize) -> Range<isize> {
        let Some(layout) = &self.layout else {
            return self.at..self.at + self.left.min(len) as isize;
        };
        let count = if self.end <= layout.size() { 1 } else { self.end.div_ceil(layout.size()) };
        layout.axis(count).sweep(layout.span()).expect("checked when the shape was made")
    }

    /// The offset and length of the next block, or of its first `max_bytes`.
    #[inline(always)]
    pub fn next_block(&mut self, max_bytes: usize) -> Option<(isize, usize)> {
        let limit = self.limit(max_bytes)?;
        self.settle();
        let len = self.left.min(limit);
        Some((self.advance(len), len))
    }

    /// The offset of the next `len` bytes if they are one block; otherwise the cursor stays.
    #[inline]
    pub fn take_contiguous(&mut self, len: usize) -> Option<isize> {
        if len > self.remaining() {
            return None;
        } else if len > 0 {
            self.settle();
        }
        (len <= self.left).then(|| self.advance(len))
    }

    /// The largest regular piece of at most `max_bytes` that comes next.
    #[inline(always)]
    pub fn next_grid(&mut self, max_bytes: usize) -> Option<Grid> {
        let limit = self.limit(max_bytes)?;
        Some(match self.layout {
            None => Grid::contiguous(self.advance(limit), limit),
            Some(_) => self.scattered_grid(limit),
        })
    }

    /// Whether [`Self::next_runs`] is worth trying before [`Self::next_grid`].
    #[inline(always)]
    pub fn has_runs(&self) -> bool {
        self.layout.as_ref().is_some_and(Layout::has_runs)
    }

    /// The whole blocks of an irregular layout that come next, within both limits. Without several
    /// of them, the cursor stays.
    pub fn next_runs(&mut self, max_bytes: usize, max_runs: usize) -> Option<Runs<'_>> {
        let limit = self.limit(max_bytes).filter(|_| self.has_runs())?;
        let (_, base, position) = self.top();
        let layout = self.layout.as_ref()?;
        let table = layout.runs(|| {
            let mut whole = Self::over(layout.clone(), layout.size());
            std::iter::from_fn(move || whole.next_block(usize::MAX))
        });
        let mut runs = table.from(position, limit, max_runs)?;
        runs.offset = runs.offset.wrapping_add(base);
        (self.position, self.left, self.leaf) = (self.position + runs.bytes(), 0, None);
        Some(runs)
    }

    /// Ends the walk after at most `len` more bytes.
    pub fn truncate(&mut self, len: usize) {
        self.end = self.position + self.remaining().min(len);
    }

    /// The bytes that are left of the next block.
    #[inline]
    pub fn block_len(&mut self) -> usize {
        if self.remaining() > 0 {
            self.settle();
        }
        self.left.min(self.remaining())
    }

    /// Passes over `len` bytes, which remain.
    #[inline]
    pub fn skip(&mut self, len: usize) {
        assert!(len <= self.remaining(), "skipped past the end of a shape");
        if len <= self.left {
            self.advance(len);
        } else {
            (self.position, self.left, self.leaf) = (self.position + len, 0, None);
        }
    }

    /// Copies the next `len` bytes of the buffer at `base` to `into`.
    ///
    /// # Safety
    /// `base` is valid for the shape's blocks, and `into` for `len` bytes.
    #[inline]
    pub unsafe fn pack(&mut self, base: *const u8, into: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            self.walk(
                len,
                |offset, at, len| copy(into.add(at), base.wrapping_offset(offset), len),
                |grid, at| grid.gather(base, into.add(at)),
                |runs, at| runs.gather(base, into.add(at)),
            );
        }
    }

    /// Copies `len` bytes at `from` to the next bytes of the buffer at `base`.
    ///
    /// # Safety
    /// `base` is valid for the shape's blocks, and `from` for `len` bytes.
    #[inline]
    pub unsafe fn unpack(&mut self, base: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            self.walk(
                len,
                |offset, at, len| copy(base.wrapping_offset(offset), from.add(at), len),
                |grid, at| grid.scatter(base, from.add(at)),
                |runs, at| runs.scatter(base, from.add(at)),
            );
        }
    }

    /// Visits the next `len` bytes, each part with the number of bytes before it.
    #[inline(always)]
    fn walk(
        &mut self,
        len: usize,
        on_block: impl Fn(isize, usize, usize),
        on_grid: impl Fn(&Grid, usize),
        on_runs: impl Fn(&Runs, usize),
    ) {
        debug_assert!(len <= self.remaining());
        if self.layout.is_none() {
            let len = len.min(self.left);
            return on_block(self.advance(len), 0, len);
        }
        let mut done = 0;
        while let Some(limit) = self.limit(len - done) {
            if self.has_runs()
                && let Some(runs) = self.next_runs(limit, usize::MAX)
            {
                on_runs(&runs, done);
                done += runs.bytes();
            } else if self.is_in_short_row() {
                let len = self.left.min(limit);
                on_block(self.advance(len), done, len);
                done += len;
            } else {
                let grid = self.scattered_grid(limit);
                on_grid(&grid, done);
                done += grid.bytes();
            }
        }
    }

    /// Whether the next byte is in a piece of a list with too few blocks to pay for a grid.
    #[inline(always)]
    fn is_in_short_row(&mut self) -> bool {
        self.listed_leaf().is_some_and(|leaf| leaf.pieces()[leaf.piece].axis.count < 8)
    }

    /// Where the next byte is, if in one piece of several: no outer axis can repeat that piece.
    #[inline(always)]
    fn listed_leaf(&mut self) -> Option<&mut Leaf> {
        if self.layout.as_ref()?.is_regular() {
            return None;
        }
        self.settle();
        self.leaf.as_mut().filter(|leaf| leaf.pieces.len() > 1)
    }

    #[inline(always)]
    fn limit(&self, max_bytes: usize) -> Option<usize> {
        Some(max_bytes.min(self.remaining())).filter(|&limit| limit > 0)
    }

    /// Consumes `len` bytes of the current block, and returns their offset.
    #[inline(always)]
    fn advance(&mut self, len: usize) -> isize {
        let offset = self.at;
        self.at = offset.wrapping_add_unsigned(len);
        self.left -= len;
        self.position += len;
        offset
    }

    /// Makes the block that holds the next byte the current one. There is a next byte.
    #[inline(always)]
    fn settle(&mut self) {
        if self.left == 0 && self.step().is_none() {
            self.seek();
        }
    }

    /// Enters the next block if it is in the same list, or in its next repetition at the top.
    #[inline(always)]
    fn step(&mut self) -> Option<()> {
        let leaf = self.leaf.as_mut()?;
        let pieces = leaf.pieces();
        let mut piece = pieces.get(leaf.piece)?;
        leaf.repetition += 1;
        if leaf.repetition == piece.axis.count {
            (leaf.piece, leaf.repetition) = (leaf.piece + 1, 0);
            if leaf.piece == pieces.len() {
                let top = self.layout.as_ref().filter(|top| ptr::eq(top.pieces(), pieces))?;
                (leaf.piece, leaf.base) = (0, leaf.base.wrapping_add(top.extent()));
            }
            piece = pieces.get(leaf.piece).filter(|next| next.nested.is_none())?;
        }
        self.at = piece.axis.at(leaf.base.wrapping_add(piece.offset), leaf.repetition);
        self.left = piece.unit;
        Some(())
    }

    /// The layout, the offset of its current repetition, and the position within that.
    #[inline]
    fn top(&self) -> (&Layout, isize, usize) {
        let layout = self.layout.as_ref().expect("a single block is always the current one");
        if self.position < layout.size() {
            return (layout, 0, self.position);
        }
        let base = layout.extent().wrapping_mul((self.position / layout.size()) as isize);
        (layout, base, self.position % layout.size())
    }

    /// Finds the current block from the top of the layout down.
    fn seek(&mut self) {
        let (top, mut base, mut position) = self.top();
        let mut pieces = top.pieces();
        loop {
            let Spot { piece, repetition, within } = Spot::find(pieces, position);
            let found = &pieces[piece];
            let offset = found.axis.at(base.wrapping_add(found.offset), repetition);
            let Some(nested) = &found.nested else {
                let leaf = Leaf { pieces: pieces.into(), base, piece, repetition };
                (self.at, self.left, self.leaf) =
                    (offset.wrapping_add_unsigned(within), found.unit - within, Some(leaf));
                return;
            };
            (pieces, base, position) = (&nested.pieces, offset, within);
        }
    }

    /// The next grid of a layout: the rest of a list's current piece, or what a search finds.
    #[inline(always)]
    fn scattered_grid(&mut self, limit: usize) -> Grid {
        let Some(&mut leaf) = self.listed_leaf() else {
            let mut grid = Grid::contiguous(0, 0);
            self.search_grid(limit, &mut grid);
            return grid;
        };
        let Piece { axis, unit, .. } = leaf.pieces()[leaf.piece];
        let count = fitting(axis.count - leaf.repetition, unit, limit);
        if self.left < unit || count < 2 {
            let len = self.left.min(limit);
            return Grid::contiguous(self.advance(len), len);
        }
        self.leaf = Some(Leaf { repetition: leaf.repetition + count - 1, ..leaf });
        (self.position, self.left) = (self.position + count * unit, 0);
        Grid {
            offset: self.at,
            block: unit,
            axes: [Axis { count, ..axis }, Axis::UNIT, Axis::UNIT],
        }
    }

    /// Finds the next grid from the top of the layout down.
    fn search_grid(&mut self, limit: usize, grid: &mut Grid) {
        let (layout, base, position) = self.top();
        grid.offset = base;
        let mut bytes = grow_grid(grid, layout.pieces(), position, limit);
        if bytes == layout.size() && limit / 2 >= bytes {
            bytes *= grid.repeat(layout.axis(limit / bytes));
        }
        self.skip(bytes);
    }
}
