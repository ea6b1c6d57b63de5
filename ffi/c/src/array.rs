//! Arrays: one index space over all ranks.

use std::ffi::c_void;
use std::ops::Range;

use onesided::Result;
use onesided::raw::{Array, Distribution, Element, ElementType};

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::pointer::{
    array as items, array_mut, hand_out, input, null, offer, required, retire, with,
};
use crate::status::{bad_argument, boundary, onesided_status};
use crate::world::onesided_world;

/// How an array's elements are dealt to the ranks: an `ONESIDED_DISTRIBUTION_*`.
pub type onesided_distribution = u32;
/// Each rank owns one range or tile.
pub const ONESIDED_DISTRIBUTION_BLOCK: onesided_distribution = 0;
/// The ranks take turns along each axis.
pub const ONESIDED_DISTRIBUTION_CYCLIC: onesided_distribution = 1;

/// Elements along one or more axes, dealt to the ranks of a group, which reach all of them with no
/// epoch. Its calls count in elements and in row-major order, and keep no buffer past their return.
/// One bad index refuses the whole call, and one that times out has written nothing. Buffers may lie
/// in the array's own memory.
pub struct onesided_array {
    raw: Array,
    element: Element,
}

impl onesided_array {
    /// The tile, and its size in bytes.
    ///
    /// # Safety
    /// Each pointer is null or has an item for each axis.
    unsafe fn tile(
        &self,
        starts: *const usize,
        counts: *const usize,
    ) -> Result<(Vec<Range<usize>>, usize)> {
        let axes = self.raw.partition().shape().len();
        // SAFETY: the caller passes an item for each axis.
        let sides =
            unsafe { items(starts, axes, "starts")?.iter().zip(items(counts, axes, "counts")?) };
        let tile = Vec::from_iter(sides.map(|(&start, &count)| start..start.saturating_add(count)));
        self.raw.partition().measure(&tile).map(|len| (tile, self.bytes(len)))
    }

    fn bytes(&self, len: usize) -> usize {
        len.saturating_mul(self.element.size())
    }
}

fn with_array(
    array: Option<&onesided_array>,
    body: impl FnOnce(&onesided_array) -> Result<()>,
) -> onesided_status {
    boundary(|| body(required(array, "array")?))
}

/// Creates an array of zeros, with `shape[i]` elements along each of its `axes`. Collective, with
/// the same arguments on every rank; it fails on all or on none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_create(
    world: Option<&onesided_world>,
    axes: usize,
    shape: *const usize,
    element: onesided_element,
    distribution: onesided_distribution,
    array: Option<&mut *mut onesided_array>,
) -> onesided_status {
    let arguments = || {
        let distribution = match distribution {
            ONESIDED_DISTRIBUTION_BLOCK => Distribution::Block,
            ONESIDED_DISTRIBUTION_CYCLIC => Distribution::Cyclic,
            code => return Err(bad_argument(format_args!("{code} is not a valid distribution"))),
        };
        // SAFETY: the caller passes an item for each axis.
        Ok((unsafe { items(shape, axes, "shape") }?, element_from(element)?, distribution))
    };
    with(world, |world| {
        if array.is_none() {
            return Err(world.refuse(null("array")));
        }
        hand_out(array, "array", || {
            let (shape, element, distribution) =
                arguments().map_err(|cause| world.refuse(cause))?;
            let name = format!("{element:?}").to_lowercase();
            let of = ElementType { name: &name, size: element.size() };
            Array::create(world, shape, distribution, of).map(|raw| onesided_array { raw, element })
        })
    })
}

/// Frees the array and, on success, its handle. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_free(array: *mut onesided_array) -> onesided_status {
    // SAFETY: the caller passes a handle.
    boundary(|| unsafe { retire(array, "array", |array| array.raw.free()) })
}

/// Finds the rank that owns the element at `index`, and the element's offset in that rank's part.
/// Both outputs are optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_array_locate(
    array: Option<&onesided_array>,
    index: usize,
    rank: Option<&mut usize>,
    offset: Option<&mut usize>,
) -> onesided_status {
    with_array(array, |array| {
        let (owner, place) = array.raw.partition().locate(&[index])?;
        offer(rank, owner);
        offer(offset, place);
        Ok(())
    })
}

/// Finds this rank's part, which along axis `i` has `counts[i]` indices, `steps[i]` apart from
/// `starts[i]` on. All outputs are optional. Put an `onesided_array_sync` between loads or stores
/// there and the operations that they would race with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_local(
    array: Option<&onesided_array>,
    base: Option<&mut *mut c_void>,
    starts: *mut usize,
    counts: *mut usize,
    steps: *mut usize,
) -> onesided_status {
    with_array(array, |onesided_array { raw, .. }| {
        offer(base, raw.window().base().cast());
        let owned = raw.partition().owned_by(raw.window().world().rank());
        for (axis, (range, step)) in owned.into_iter().enumerate() {
            let values =
                [(starts, range.start), (counts, range.len().div_ceil(step)), (steps, step)];
            for (output, value) in values.into_iter().filter(|(output, _)| !output.is_null()) {
                // SAFETY: the caller passes an item for each axis.
                unsafe { output.add(axis).write(value) };
            }
        }
        Ok(())
    })
}

/// Reads the tile that has `counts[i]` indices from `starts[i]` on along axis `i`, whoever owns it,
/// and waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_get(
    array: Option<&onesided_array>,
    starts: *const usize,
    counts: *const usize,
    result: *mut c_void,
) -> onesided_status {
    // SAFETY: the caller passes an item for each axis, and room for the tile.
    with_array(array, |array| unsafe {
        let (tile, bytes) = array.tile(starts, counts)?;
        let result = array_mut(result.cast(), bytes, "result")?;
        array.raw.get(&tile, result)?.finish(result)
    })
}

/// Writes a tile. It is visible after `onesided_array_flush` or `onesided_array_sync`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_put(
    array: Option<&onesided_array>,
    starts: *const usize,
    counts: *const usize,
    data: *const c_void,
) -> onesided_status {
    // SAFETY: the caller passes an item for each axis, and the tile's elements.
    with_array(array, |array| unsafe {
        let (tile, bytes) = array.tile(starts, counts)?;
        array.raw.put(&tile, items(data.cast(), bytes, "data")?)
    })
}

/// As `onesided_array_put`, but combines each element atomically with the one that is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_accumulate(
    array: Option<&onesided_array>,
    starts: *const usize,
    counts: *const usize,
    data: *const c_void,
    op: onesided_op,
) -> onesided_status {
    // SAFETY: the caller passes an item for each axis, and the tile's elements.
    with_array(array, |array| unsafe {
        let (tile, bytes) = array.tile(starts, counts)?;
        array.raw.accumulate(&tile, items(data.cast(), bytes, "data")?, array.element, op_from(op)?)
    })
}

/// Reads the element at each of `count` indices, and waits for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_gather(
    array: Option<&onesided_array>,
    indices: *const usize,
    count: usize,
    result: *mut c_void,
) -> onesided_status {
    // SAFETY: the caller passes `count` indices, and room for as many elements.
    with_array(array, |array| unsafe {
        let indices = &*input((indices, count), "indices", (result, array.bytes(count)))?;
        let result = array_mut(result.cast(), array.bytes(count), "result")?;
        array.raw.check_indices("gather", indices)?;
        array.raw.gather(indices, result)?.finish(result)
    })
}

/// Combines each of `count` values into the element at its index, atomically and in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_array_scatter(
    array: Option<&onesided_array>,
    indices: *const usize,
    count: usize,
    values: *const c_void,
    op: onesided_op,
) -> onesided_status {
    // SAFETY: the caller passes `count` indices and as many elements.
    with_array(array, |array| unsafe {
        let values = items(values.cast(), array.bytes(count), "values")?;
        array.raw.scatter(items(indices, count, "indices")?, values, array.element, op_from(op)?)
    })
}

/// Waits until this rank's writes are visible to all.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_array_flush(array: Option<&onesided_array>) -> onesided_status {
    with_array(array, |array| array.raw.flush())
}

/// Waits until every rank has called it, and all their writes and stores are visible. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_array_sync(array: Option<&onesided_array>) -> onesided_status {
    with_array(array, |array| array.raw.sync())
}
