//! The normal form of a layout: a list of pieces, each a block or a layout, repeated.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::grid::{Axis, Grid};
use super::runs::RunTable;

/// A layout's pieces, with what is known of them as a whole.
#[derive(Debug)]
pub(super) struct Node {
    pub pieces: Box<[Piece]>,
    pub size: usize,
    /// `None` if empty and never resized: such a part does not widen the layout around it.
    pub lower: Option<isize>,
    pub extent: isize,
    pub span: Range<isize>,
    pub blocks: usize,
    pub granule: usize,
    pub depth: usize,
    pub is_regular: bool,
    /// How many innermost pieces a walk passes through.
    pub rows: usize,
    /// Whether the blocks are so short and irregular that they are best walked as runs.
    pub has_runs: bool,
    /// Made on first use, since most layouts are only parts of others.
    pub runs: OnceLock<RunTable>,
}

/// Repetitions along one axis of a block, or of a nested layout.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// The bytes in all earlier pieces of the list.
    pub start: usize,
    pub offset: isize,
    pub axis: Axis,
    /// The bytes in one repetition; never 0.
    pub unit: usize,
    /// What is repeated; `None` for a block.
    pub nested: Option<Arc<Node>>,
}

impl Piece {
    pub fn block(offset: isize, len: usize) -> Self {
        Self { start: 0, offset, axis: Axis::UNIT, unit: len, nested: None }
    }

    pub fn is_block(&self) -> bool {
        self.nested.is_none() && self.axis.count == 1
    }

    /// Takes `next` in, if it repeats the same thing and keeps the step.
    fn absorb_repetitions(&mut self, next: &Self) -> bool {
        let alike = match (&self.nested, &next.nested) {
            (None, None) => self.unit == next.unit,
            (Some(ours), Some(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        };
        let stride = next.offset.wrapping_sub(self.axis.at(self.offset, self.axis.count - 1));
        let in_step = |axis: Axis| axis.count == 1 || axis.stride == stride;
        let absorbs = alike && in_step(self.axis) && in_step(next.axis);
        if absorbs {
            self.axis = Axis { count: self.axis.count + next.axis.count, stride };
        }
        absorbs
    }
}

/// A byte of a list of pieces: in which piece, in which repetition, and how far into that.
pub(super) struct Spot {
    pub piece: usize,
    pub repetition: usize,
    pub within: usize,
}

impl Spot {
    #[inline]
    pub fn find(pieces: &[Piece], position: usize) -> Self {
        if position == 0 {
            return Self { piece: 0, repetition: 0, within: 0 };
        }
        let piece = pieces.partition_point(|piece| piece.start <= position) - 1;
        let (position, unit) = (position - pieces[piece].start, pieces[piece].unit);
        Self { piece, repetition: position / unit, within: position % unit }
    }
}

/// Grows an empty `grid`, placed at the base of `pieces`, into the largest one of at most `limit`
/// bytes that starts at `position`. Returns its bytes.
pub(super) fn grow_grid(grid: &mut Grid, pieces: &[Piece], position: usize, limit: usize) -> usize {
    let Spot { piece, repetition, within } = Spot::find(pieces, position);
    let Piece { offset, axis, unit, ref nested, .. } = pieces[piece];
    grid.offset = axis.at(grid.offset.wrapping_add(offset), repetition);
    let bytes = if let Some(layout) = nested {
        grow_grid(grid, &layout.pieces, within, limit)
    } else {
        grid.offset = grid.offset.wrapping_add_unsigned(within);
        grid.block = limit.min(unit - within);
        grid.block
    };
    if bytes < unit {
        return bytes;
    }
    unit * grid.repeat(Axis { count: fitting(axis.count - repetition, unit, limit), ..axis })
}

/// How many of `count` repetitions of `unit` bytes fit in `limit`. Mostly all, without dividing.
#[inline(always)]
pub(super) fn fitting(count: usize, unit: usize, limit: usize) -> usize {
    if count * unit <= limit { count } else { limit / unit }
}

/// Builds a list of pieces, merging neighbours and collapsing axes as it goes.
/// Its user has checked that neither the total size nor any offset overflows.
#[derive(Default)]
pub(super) struct Pieces {
    done: Vec<Piece>,
    /// Held back, since the next block may lengthen it.
    last: Option<Piece>,
}

impl Pieces {
    /// A layout of at most so many pieces is copied in, not nested, where it appears once.
    const INLINED: usize = 8;

    /// Appends repetitions of a layout that is not empty.
    pub fn push_layout(&mut self, offset: isize, axis: Axis, of: &Arc<Node>) {
        let moved = |piece: &Piece, axis| Piece {
            offset: offset.wrapping_add(piece.offset),
            axis,
            ..piece.clone()
        };
        if let [only] = &*of.pieces
            && let Some(axis) = only.axis.continued_by(axis)
        {
            self.push(moved(only, axis));
        } else if axis.count == 1 && of.pieces.len() <= Self::INLINED {
            of.pieces.iter().for_each(|piece| self.push(moved(piece, piece.axis)));
        } else {
            self.push(Piece { start: 0, offset, axis, unit: of.size, nested: Some(of.clone()) });
        }
    }

    fn push(&mut self, mut piece: Piece) {
        if piece.nested.is_none() && piece.axis.stride == piece.unit as isize {
            piece = Piece::block(piece.offset, piece.unit * piece.axis.count);
        }
        match &mut self.last {
            Some(last)
                if last.is_block()
                    && piece.is_block()
                    && last.offset.wrapping_add_unsigned(last.unit) == piece.offset =>
            {
                last.unit += piece.unit;
            }
            _ => {
                self.commit();
                self.last = Some(piece);
            }
        }
    }

    fn commit(&mut self) {
        let Some(piece) = self.last.take() else { return };
        let Some(previous) = self.done.last_mut() else {
            return self.done.push(Piece { start: 0, ..piece });
        };
        if !previous.absorb_repetitions(&piece) {
            let start = previous.start + previous.unit * previous.axis.count;
            self.done.push(Piece { start, ..piece });
        }
    }

    pub fn finish(mut self) -> Box<[Piece]> {
        if self.done.is_empty() {
            // Growing and shrinking a list would double the cost of a regular layout.
            return self.last.map(|only| Piece { start: 0, ..only }).into_iter().collect();
        }
        self.commit();
        self.done.into()
    }
}

/// Makes of plain blocks what [`Pieces`] would, in a loop that keeps its state in registers.
#[derive(Default)]
pub(super) struct BlockList {
    done: Vec<Piece>,
    /// The offset, length, count and stride of the blocks before the last, while they keep in step.
    row: (isize, usize, usize, isize),
    /// The bytes before that row.
    start: usize,
    /// Held back, since the next block may lengthen it.
    last: (isize, usize),
}

impl BlockList {
    /// For so many blocks. Any two of one length keep in step.
    pub fn new(blocks: usize) -> Self {
        Self { done: Vec::with_capacity(blocks.div_ceil(2)), ..Self::default() }
    }

    #[inline(always)]
    pub fn push(&mut self, offset: isize, len: usize) {
        if self.last.0.wrapping_add_unsigned(self.last.1) == offset {
            self.last.1 += len;
        } else {
            self.commit();
            self.last = (offset, len);
        }
    }

    #[inline(always)]
    fn commit(&mut self) {
        let ((offset, len), (first, unit, count, stride)) = (self.last, self.row);
        if len == unit && count == 1 {
            self.row = (first, unit, 2, offset - first);
        } else if len == unit && count > 1 && offset == (Axis { count, stride }).at(first, count) {
            self.row.2 += 1;
        } else if len > 0 {
            self.end_row();
            self.row = (offset, len, 1, Axis::UNIT.stride);
        }
    }

    #[inline(always)]
    fn end_row(&mut self) {
        let (offset, unit, count, stride) = self.row;
        if count > 0 {
            let (start, axis) = (self.start, Axis { count, stride });
            self.done.push(Piece { start, offset, axis, unit, nested: None });
            self.start += unit * count;
        }
    }

    #[inline(always)]
    pub fn finish(mut self) -> Box<[Piece]> {
        self.commit();
        self.end_row();
        self.done.into()
    }
}

/// The smallest range that holds both.
pub(super) fn hull(so_far: Option<Range<isize>>, more: Range<isize>) -> Range<isize> {
    let so_far = so_far.unwrap_or(more.clone());
    so_far.start.min(more.start)..so_far.end.max(more.end)
}
