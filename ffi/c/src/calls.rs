//! Each operation's arguments, converted once for a window and for a remote.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Buffer, Call, Op, Shape, Target, Targets};

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::layout::onesided_shape;
use crate::pointer::null;

/// A buffer of the caller's.
type Side<'a> = (*const c_void, Option<&'a onesided_shape<'a>>);
/// A rank, a displacement there, and a shape.
type Place<'a> = (usize, usize, Option<&'a onesided_shape<'a>>);
type Reduction = (onesided_element, onesided_op);

#[inline(always)]
pub(crate) fn put<'a>(origin: Side<'a>, to: Place<'a>) -> Result<Call<'a>> {
    Ok(Call::put(source(origin)?, target(to)?))
}

#[inline(always)]
pub(crate) fn get<'a>(result: Side<'a>, from: Place<'a>) -> Result<Call<'a>> {
    Ok(Call::get(sink(result)?, target(from)?))
}

#[inline(always)]
pub(crate) fn accumulate<'a>(
    origin: Side<'a>,
    to: Place<'a>,
    (element, op): Reduction,
) -> Result<Call<'a>> {
    let (element, op) = (element_from(element)?, op_from(op)?);
    Ok(Call::accumulate(source(origin)?, target(to)?, element, op))
}

#[inline(always)]
pub(crate) fn get_accumulate<'a>(
    [origin, result]: [Side<'a>; 2],
    to: Place<'a>,
    (element, op): Reduction,
) -> Result<Call<'a>> {
    let (element, op, result) = (element_from(element)?, op_from(op)?, sink(result)?);
    let origin = if op == Op::NoOp { result } else { source(origin)? };
    Ok(Call::get_accumulate(origin, result, target(to)?, element, op))
}

/// # Safety
/// Each pointer is null or has an element, and `result` stays valid until that has arrived.
#[inline(always)]
pub(crate) unsafe fn fetch_and_op(
    on: &impl Targets,
    (origin, result): (*const c_void, *mut c_void),
    (rank, at): (usize, usize),
    (element, op): Reduction,
) -> Result<()> {
    let (element, op, result) = (element_from(element)?, op_from(op)?, value(result, "result")?);
    let origin = if op == Op::NoOp { result } else { value(origin, "origin")? };
    // SAFETY: this function's contract.
    unsafe { on.fetch_and_op(origin, result, rank, at, element, op) }
}

/// # Safety
/// As for [`fetch_and_op`].
#[inline(always)]
pub(crate) unsafe fn compare_and_swap(
    on: &impl Targets,
    (expected, desired, result): (*const c_void, *const c_void, *mut c_void),
    (rank, at): (usize, usize),
    element: onesided_element,
) -> Result<()> {
    let (desired, expected) = (value(desired, "desired")?, value(expected, "expected")?);
    let (result, element) = (value(result, "result")?, element_from(element)?);
    // SAFETY: this function's contract.
    unsafe { on.compare_and_swap(desired, expected, result, rank, at, element) }
}

/// A null base is fine with no bytes, or with a layout of absolute addresses, as for `MPI_BOTTOM`.
#[inline(always)]
pub(crate) fn buffer<'a>(base: *const c_void, shape: Shape<'a>, name: &str) -> Result<Buffer<'a>> {
    const NULL_PAGE_END: isize = 4096;
    if base.is_null() && shape.size() > 0 && shape.span().start < NULL_PAGE_END {
        return Err(null(name));
    }
    Ok(Buffer::new(base.cast(), shape))
}

#[inline(always)]
pub(crate) fn bytes(len: usize) -> onesided_shape<'static> {
    onesided_shape { layout: None, count: len, limit: 0 }
}

#[inline(always)]
fn target((rank, displacement, shape): Place) -> Result<Target> {
    Ok(Target { rank, displacement, shape: onesided_shape::resolve(shape, "target_shape")? })
}

#[inline(always)]
fn source((base, shape): Side) -> Result<Buffer> {
    buffer(base, onesided_shape::resolve(shape, "origin_shape")?, "origin")
}

#[inline(always)]
fn sink((base, shape): Side) -> Result<Buffer> {
    buffer(base, onesided_shape::resolve(shape, "result_shape")?, "result")
}

#[inline(always)]
fn value(pointer: *const c_void, name: &str) -> Result<*mut u8> {
    if pointer.is_null() { Err(null(name)) } else { Ok(pointer.cast_mut().cast()) }
}
