//! Layouts, and the shapes that operations make of them.

use onesided::Result;
use onesided::raw::{Layout, Shape};

use crate::pointer::{array, hand_out, offer, required};
use crate::status::{boundary, onesided_status, release};

/// A pattern of bytes in memory, like an MPI datatype without the element type. It never changes,
/// and may be freed while layouts made from it, or operations that use it, live on.
pub struct onesided_layout(Layout);

/// The bytes that one side of an operation covers, counted from its pointer or displacement.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct onesided_shape<'a> {
    /// What is repeated; null for single bytes.
    pub layout: Option<&'a onesided_layout>,
    /// How often, at steps of the layout's extent.
    pub count: usize,
    /// Unless 0, only this many of the first bytes move.
    pub limit: usize,
}

impl<'a> onesided_shape<'a> {
    #[inline(always)]
    pub(crate) fn resolve(shape: Option<&Self>, name: &str) -> Result<Shape<'a>> {
        let &Self { layout, count, limit } = required(shape, name)?;
        let whole = match layout {
            Some(layout) => Shape::repeat(&layout.0, count)?,
            None => Shape::bytes(count),
        };
        Ok(if (1..whole.size()).contains(&limit) { whole.truncated(limit) } else { whole })
    }
}

fn build(
    layout: Option<&mut *mut onesided_layout>,
    make: impl FnOnce() -> Result<Layout>,
) -> onesided_status {
    boundary(|| hand_out(layout, "layout", || make().map(onesided_layout)))
}

/// One block of `len` bytes.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_layout_bytes(
    len: usize,
    layout: Option<&mut *mut onesided_layout>,
) -> onesided_status {
    build(layout, || Layout::bytes(len))
}

/// `count` blocks, `stride` bytes apart, each of `block_count` copies of `of`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_layout_strided(
    count: usize,
    block_count: usize,
    stride: isize,
    of: Option<&onesided_layout>,
    layout: Option<&mut *mut onesided_layout>,
) -> onesided_status {
    build(layout, || Layout::strided(count, block_count, stride, &required(of, "of")?.0))
}

/// The box of `subsizes` at `starts` in a row-major array of `sizes` copies of `of`. Its extent is
/// the whole array's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_layout_subarray(
    dimensions: usize,
    sizes: *const usize,
    subsizes: *const usize,
    starts: *const usize,
    of: Option<&onesided_layout>,
    layout: Option<&mut *mut onesided_layout>,
) -> onesided_status {
    // SAFETY: the caller passes arrays of `dimensions` items.
    build(layout, || unsafe {
        Layout::subarray(
            array(sizes, dimensions, "sizes")?,
            array(subsizes, dimensions, "subsizes")?,
            array(starts, dimensions, "starts")?,
            &required(of, "of")?.0,
        )
    })
}

/// # Safety
/// Both arrays have `count` items.
unsafe fn blocks(
    count: usize,
    offsets: *const isize,
    counts: *const usize,
) -> Result<impl Iterator<Item = (isize, usize)>> {
    // SAFETY: this function's contract.
    let (offsets, counts) =
        unsafe { (array(offsets, count, "offsets")?, array(counts, count, "counts")?) };
    Ok(offsets.iter().copied().zip(counts.iter().copied()))
}

/// `count` blocks, of which block `i` is `counts[i]` copies of `of` at byte `offsets[i]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_layout_indexed(
    count: usize,
    offsets: *const isize,
    counts: *const usize,
    of: Option<&onesided_layout>,
    layout: Option<&mut *mut onesided_layout>,
) -> onesided_status {
    build(layout, || {
        // SAFETY: the caller passes arrays of `count` items.
        Layout::indexed(unsafe { blocks(count, offsets, counts) }?, &required(of, "of")?.0)
    })
}

/// `count` blocks, of which block `i` is `counts[i]` copies of `parts[i]` at byte `offsets[i]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_layout_composite(
    count: usize,
    offsets: *const isize,
    counts: *const usize,
    parts: *const Option<&onesided_layout>,
    layout: Option<&mut *mut onesided_layout>,
) -> onesided_status {
    build(layout, || {
        // SAFETY: the caller passes arrays of `count` items.
        let parts = unsafe { blocks(count, offsets, counts)?.zip(array(parts, count, "parts")?) };
        let parts = parts.map(|((offset, count), &part)| {
            Ok((offset, count, required(part, "parts[i]")?.0.clone()))
        });
        Layout::composite(parts.collect::<Result<Vec<_>>>()?)
    })
}

/// The bytes of `of`, with a new lower bound and extent: copies of it lie `extent` bytes apart.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_layout_resized(
    of: Option<&onesided_layout>,
    lower: isize,
    extent: isize,
    layout: Option<&mut *mut onesided_layout>,
) -> onesided_status {
    build(layout, || required(of, "of")?.0.resized(lower, extent))
}

/// The bytes that a layout covers, the step between its copies, and the offsets of the first byte
/// that it touches and of the byte after the last. All outputs are optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_layout_query(
    layout: Option<&onesided_layout>,
    size: Option<&mut usize>,
    extent: Option<&mut isize>,
    span_start: Option<&mut isize>,
    span_end: Option<&mut isize>,
) -> onesided_status {
    boundary(|| {
        let layout = &required(layout, "layout")?.0;
        offer(size, layout.size());
        offer(extent, layout.extent());
        offer(span_start, layout.span().start);
        offer(span_end, layout.span().end);
        Ok(())
    })
}

/// Frees a layout.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_layout_free(layout: Option<Box<onesided_layout>>) {
    release(layout);
}
