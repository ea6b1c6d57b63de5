//! Which bytes of a buffer take part in a transfer, and in what order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Axis;
use super::piece::{BlockList, Node, Piece, Pieces, hull};
use super::runs::RunTable;
use crate::error::{Error, Result, ensure, error};

// A table of runs pays for many blocks that are short on average, and form no long rows. Where
// nesting multiplies them, it is kept from growing far beyond the layout itself.
const FEWEST_RUNS: usize = 12;
const LONGEST_RUNS: usize = 8 << 10;
const RUNS_PER_ROW: usize = 4;
const MOST_NESTED_RUNS: usize = 1 << 16;

/// An ordered list of blocks of bytes, like an MPI datatype. Cloning is cheap.
///
/// A layout has an *extent*: the distance from one repetition to the next wherever several follow
/// each other. As in MPI, it runs from the lowest bound of the parts to the highest unless
/// [`resized`](Self::resized) sets it. No padding is added for alignment.
///
/// A regular layout stays a few numbers, however many blocks it has. Every constructor fails with
/// [`ErrorKind::Layout`](crate::ErrorKind::Layout) if a size or offset overflows `isize`, or if
/// layouts nest past [`MAX_DEPTH`](Self::MAX_DEPTH).
#[derive(Clone, Debug)]
pub struct Layout(Arc<Node>);

impl Layout {
    /// How deeply layouts may nest. Levels that merge with the one inside them do not count.
    pub const MAX_DEPTH: usize = 64;

    /// One block of `len` bytes.
    pub fn bytes(len: usize) -> Result<Self> {
        let end = isize::try_from(len).map_err(|_| overflow())?;
        let pieces = (len > 0).then(|| Piece::block(0, len)).into_iter().collect();
        Self::new(pieces, len, (len > 0).then_some(0..end), 0..end)
    }

    /// `count` blocks, `stride` bytes apart, each of `block_count` repetitions of `of`.
    pub fn strided(count: usize, block_count: usize, stride: isize, of: &Self) -> Result<Self> {
        if count == 0 || block_count == 0 {
            return Self::bytes(0);
        }
        let rows = Axis { count, stride };
        if block_count == 1 {
            of.along(0, rows)
        } else {
            of.along(0, of.axis(block_count))?.along(0, rows)
        }
    }

    /// The box of `subsizes` at `starts` in a row-major array of `sizes`, whose elements are `of`.
    /// Its extent is that of the whole array.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        of: &Self,
    ) -> Result<Self> {
        ensure!(
            sizes.len() == subsizes.len() && sizes.len() == starts.len(),
            Layout,
            "a subarray has {} sizes, {} subsizes and {} starts; give one of each per dimension",
            sizes.len(),
            subsizes.len(),
            starts.len()
        );
        let (mut inner, mut stride) = (of.clone(), of.extent());
        for dimension in (0..sizes.len()).rev() {
            let (size, count, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            ensure!(
                start.checked_add(count).is_some_and(|end| end <= size),
                Layout,
                "a subarray takes {count} elements from {start} on in dimension {dimension}, \
                 which has {size}"
            );
            let whole = isize::try_from(size).ok().and_then(|size| size.checked_mul(stride));
            let whole = whole.ok_or_else(overflow)?;
            inner = inner.along(start as isize * stride, Axis { count, stride })?;
            stride = whole;
        }
        inner.resized(0, stride)
    }

    /// For each `(offset, count)`, `count` repetitions of `of` from `offset` bytes on.
    pub fn indexed(blocks: impl IntoIterator<Item = (isize, usize)>, of: &Self) -> Result<Self> {
        let mut builder = Builder::default();
        blocks.into_iter().try_for_each(|(at, count)| builder.push(at, of.axis(count), of))?;
        builder.finish()
    }

    /// As [`Self::indexed`] over single bytes, and several times faster. Offsets and lengths each come
    /// with the bytes that they count in. It fails with the index of the first block that ends past
    /// `limit`, even if that is empty.
    pub(crate) fn listed(
        (offsets, step): (&[usize], usize),
        (lengths, unit): (&[usize], usize),
        limit: usize,
    ) -> Result<Result<Self>, usize> {
        let limit = limit.min(isize::MAX as usize);
        let (mut pieces, mut size, mut start, mut end) =
            (BlockList::new(offsets.len()), 0, usize::MAX, 0);
        let (last_offset, longest) = (limit / step, limit / unit);
        for index in 0..offsets.len().min(lengths.len()) {
            let (offset, len) = (offsets[index], lengths[index]);
            if offset > last_offset || len > longest || offset * step + len * unit > limit {
                return Err(index);
            }
            let (offset, len) = (offset * step, len * unit);
            size += len;
            if size > isize::MAX as usize {
                return Ok(Err(overflow()));
            } else if len > 0 {
                (start, end) = (start.min(offset), end.max(offset + len));
                pieces.push(offset as isize, len);
            }
        }
        let span = start.min(end) as isize..end as isize;
        Ok(Self::new(pieces.finish(), size, (size > 0).then(|| span.clone()), span))
    }

    /// For each `(offset, count, layout)`, `count` repetitions of `layout` from `offset` bytes on.
    pub fn composite(parts: impl IntoIterator<Item = (isize, usize, Self)>) -> Result<Self> {
        let mut builder = Builder::default();
        parts.into_iter().try_for_each(|(at, count, of)| builder.push(at, of.axis(count), &of))?;
        builder.finish()
    }

    /// The same blocks with another lower bound and extent. The extent may be negative.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        let mut builder = Builder::default();
        builder.push(0, Axis::UNIT, self)?;
        builder.bounds = Some(lower..lower.checked_add(extent).ok_or_else(overflow)?);
        builder.finish()
    }

    /// The bytes in all blocks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The distance in bytes from one repetition to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent
    }

    /// The offsets from the lowest byte of any block to the highest; `0..0` if there is none.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.0.span.clone()
    }

    /// The offset of the first byte, if any number of repetitions make one block.
    #[inline]
    pub fn as_contiguous(&self) -> Option<isize> {
        let is_dense = self.blocks() == 1 && self.extent() == self.size() as isize;
        (is_dense || self.size() == 0).then_some(self.0.span.start)
    }

    /// At least the number of blocks.
    #[inline]
    pub(super) fn blocks(&self) -> usize {
        self.0.blocks
    }

    /// The greatest common divisor of the lengths of the blocks.
    #[inline]
    pub(super) fn granule(&self) -> usize {
        self.0.granule
    }

    /// Whether every level has a single piece, so that the layout is an array of blocks.
    #[inline]
    pub(super) fn is_regular(&self) -> bool {
        self.0.is_regular
    }

    #[inline]
    pub(super) fn pieces(&self) -> &[Piece] {
        &self.0.pieces
    }

    #[inline]
    pub(super) fn has_runs(&self) -> bool {
        self.0.has_runs
    }

    /// The table of a layout that [has runs](Self::has_runs). `blocks` lists them, the first time.
    pub(super) fn runs<I>(&self, blocks: impl FnOnce() -> I) -> &RunTable
    where
        I: Iterator<Item = (isize, usize)>,
    {
        self.0.runs.get_or_init(|| RunTable::new(self.0.span.start, blocks(), self.blocks()))
    }

    /// The axis of `count` repetitions that follow each other.
    #[inline]
    pub(super) fn axis(&self, count: usize) -> Axis {
        Axis { count, stride: self.extent() }
    }

    fn along(&self, offset: isize, axis: Axis) -> Result<Self> {
        let mut builder = Builder::default();
        builder.push(offset, axis, self)?;
        builder.finish()
    }

    fn new(
        pieces: Box<[Piece]>,
        size: usize,
        bounds: Option<Range<isize>>,
        span: Range<isize>,
    ) -> Result<Self> {
        let (mut blocks, mut granule, mut depth, mut is_regular) = (0, 0, 1, pieces.len() <= 1);
        let mut rows = 0;
        for piece in &pieces {
            let inner = piece.nested.as_ref();
            rows += inner.map_or(1, |inner| piece.axis.count * inner.rows);
            blocks += piece.axis.count * inner.map_or(1, |inner| inner.blocks);
            granule = gcd(granule, inner.map_or(piece.unit, |inner| inner.granule));
            depth = depth.max(inner.map_or(1, |inner| inner.depth + 1));
            is_regular &= inner.is_none_or(|inner| inner.is_regular);
        }
        ensure!(depth <= Self::MAX_DEPTH, Layout, "layouts nest more than {} deep", depth - 1);
        let extent = bounds.as_ref().map_or(Some(0), width).ok_or_else(overflow)?;
        let lower = bounds.map(|bounds| bounds.start);
        let has_runs = !is_regular
            && (FEWEST_RUNS..=MOST_NESTED_RUNS.max(RUNS_PER_ROW * pieces.len())).contains(&blocks)
            && blocks / RUNS_PER_ROW <= rows
            && size / blocks <= LONGEST_RUNS
            && u32::try_from(size.max(span.len())).is_ok();
        let node = Node {
            pieces,
            size,
            lower,
            extent,
            span,
            blocks,
            granule,
            depth,
            is_regular,
            rows,
            has_runs,
            runs: OnceLock::new(),
        };
        Ok(Self(Arc::new(node)))
    }
}

/// Collects the parts of a layout, and checks that they fit before they are normalised.
#[derive(Default)]
struct Builder {
    pieces: Pieces,
    size: usize,
    bounds: Option<Range<isize>>,
    span: Option<Range<isize>>,
}

impl Builder {
    fn push(&mut self, offset: isize, axis: Axis, of: &Layout) -> Result<()> {
        if axis.count > 0 {
            self.measure(offset, axis, of).ok_or_else(overflow)?;
            if of.size() > 0 {
                self.pieces.push_layout(offset, axis, &of.0);
            }
        }
        Ok(())
    }

    fn measure(&mut self, offset: isize, axis: Axis, of: &Layout) -> Option<()> {
        let covered = |one: Range<isize>| {
            axis.sweep(one.start.checked_add(offset)?..one.end.checked_add(offset)?)
        };
        if let Some(lower) = of.0.lower {
            let bounds = covered(lower..lower + of.extent())?;
            self.bounds = Some(hull(self.bounds.take(), bounds));
        }
        if of.size() > 0 {
            self.size = of.size().checked_mul(axis.count)?.checked_add(self.size)?;
            isize::try_from(self.size).ok()?;
            width(self.span.insert(hull(self.span.clone(), covered(of.span())?)))?;
        }
        Some(())
    }

    fn finish(self) -> Result<Layout> {
        let Self { pieces, size, bounds, span } = self;
        Layout::new(pieces.finish(), size, bounds, span.unwrap_or(0..0))
    }
}

fn width(range: &Range<isize>) -> Option<isize> {
    range.end.checked_sub(range.start)
}

fn gcd(a: usize, b: usize) -> usize {
    // The blocks of a long list mostly have one length, which needs no division.
    if b == 0 || a == b { a } else { gcd(b, a % b) }
}

#[cold]
fn overflow() -> Error {
    error!(Layout, "the layout's size or offsets overflow {} bytes", isize::MAX)
}
