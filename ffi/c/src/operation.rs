//! Put, get and accumulate.
//!
//! The contiguous form of each calls the form with shapes. That is inlined, so nothing of the
//! general case is left in it.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Buffer, Call, Op, Shape, Target};

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::layout::onesided_shape;
use crate::pointer::null;
use crate::request::{issue, onesided_request, store_finished};
use crate::status::{ONESIDED_OK, onesided_status};
use crate::window::onesided_window;

/// A null base is fine with no bytes, or with a layout of absolute addresses, as for `MPI_BOTTOM`.
#[inline(always)]
pub(crate) fn buffer<'a>(base: *const c_void, shape: Shape<'a>, name: &str) -> Result<Buffer<'a>> {
    const NULL_PAGE_END: isize = 4096;
    if base.is_null() && shape.size() > 0 && shape.span().start < NULL_PAGE_END {
        return Err(null(name));
    }
    Ok(Buffer::new(base.cast(), shape))
}

/// Issues a call, and stores its request if the caller asks for one.
///
/// # Safety
/// The call's buffers stay valid until it is complete.
#[inline(always)]
unsafe fn operate<'a>(
    window: Option<&onesided_window>,
    request: Option<&mut *mut onesided_request>,
    call: impl FnOnce() -> Result<Call<'a>>,
) -> onesided_status {
    let (call, tracked) = (call(), request.is_some());
    // The quick way cannot panic, so it stays outside the boundary, which would not be inlined.
    if let (Some(window), Ok(call)) = (window, &call)
        // SAFETY: the call's buffers stay valid until it is complete.
        && unsafe { window.0.issue_quickly(*call, tracked) }
    {
        store_finished(request);
        return ONESIDED_OK;
    }
    // SAFETY: the same buffers, which the quick way has left alone.
    issue(window, request, move |window| unsafe { window.issue_generally(call?, tracked) })
}

#[inline(always)]
pub(crate) fn bytes(len: usize) -> onesided_shape<'static> {
    onesided_shape { layout: None, count: len, limit: 0 }
}

#[inline(always)]
pub(crate) fn target<'a>(
    rank: usize,
    displacement: usize,
    shape: Option<&onesided_shape<'a>>,
) -> Result<Target<'a>> {
    Ok(Target { rank, displacement, shape: onesided_shape::resolve(shape, "target_shape")? })
}

#[inline(always)]
pub(crate) fn source<'a>(
    base: *const c_void,
    shape: Option<&onesided_shape<'a>>,
) -> Result<Buffer<'a>> {
    buffer(base, onesided_shape::resolve(shape, "origin_shape")?, "origin")
}

#[inline(always)]
pub(crate) fn sink<'a>(
    base: *mut c_void,
    shape: Option<&onesided_shape<'a>>,
) -> Result<Buffer<'a>> {
    buffer(base, onesided_shape::resolve(shape, "result_shape")?, "result")
}

/// Starts copying `len` bytes to `displacement` in the memory of `rank`. As in all operations,
/// `request` is optional, and the buffers stay in use until the operation is complete here.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_put(
    window: Option<&onesided_window>,
    origin: *const c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    // SAFETY: the same contract.
    unsafe { onesided_put_shaped(window, origin, shape, rank, displacement, shape, request) }
}

/// `onesided_put` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_put_shaped(
    window: Option<&onesided_window>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe {
        operate(
            window,
            request,
            #[inline(always)]
            || {
                let origin = source(origin, origin_shape)?;
                let target = target(rank, displacement, target_shape)?;
                Ok(Call::put(origin, target))
            },
        )
    }
}

/// Starts copying `len` bytes from `displacement` in the memory of `rank`.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_get(
    window: Option<&onesided_window>,
    result: *mut c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    // SAFETY: the same contract.
    unsafe { onesided_get_shaped(window, result, shape, rank, displacement, shape, request) }
}

/// `onesided_get` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_get_shaped(
    window: Option<&onesided_window>,
    result: *mut c_void,
    result_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe {
        operate(
            window,
            request,
            #[inline(always)]
            || {
                let result = sink(result, result_shape)?;
                let target = target(rank, displacement, target_shape)?;
                Ok(Call::get(result, target))
            },
        )
    }
}

/// Starts combining `len` bytes of elements into the memory of `rank`, each element atomically.
/// Accumulates from one origin apply in order.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_accumulate(
    window: Option<&onesided_window>,
    origin: *const c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    // SAFETY: the same contract.
    unsafe {
        onesided_accumulate_shaped(
            window,
            origin,
            shape,
            rank,
            displacement,
            shape,
            element,
            op,
            request,
        )
    }
}

/// `onesided_accumulate` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_accumulate_shaped(
    window: Option<&onesided_window>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe {
        operate(
            window,
            request,
            #[inline(always)]
            || {
                let (element, op) = (element_from(element)?, op_from(op)?);
                let origin = source(origin, origin_shape)?;
                let target = target(rank, displacement, target_shape)?;
                Ok(Call::accumulate(origin, target, element, op))
            },
        )
    }
}

/// As `onesided_accumulate`, and fetches the earlier values. `ONESIDED_NO_OP` ignores the origin.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_get_accumulate(
    window: Option<&onesided_window>,
    origin: *const c_void,
    result: *mut c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    // SAFETY: the same contract.
    unsafe {
        onesided_get_accumulate_shaped(
            window,
            origin,
            shape,
            result,
            shape,
            rank,
            displacement,
            shape,
            element,
            op,
            request,
        )
    }
}

/// `onesided_get_accumulate` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_get_accumulate_shaped(
    window: Option<&onesided_window>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    result: *mut c_void,
    result_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe {
        operate(
            window,
            request,
            #[inline(always)]
            || {
                let (element, op) = (element_from(element)?, op_from(op)?);
                let result = sink(result, result_shape)?;
                let origin = if op == Op::NoOp { result } else { source(origin, origin_shape)? };
                let target = target(rank, displacement, target_shape)?;
                Ok(Call::get_accumulate(origin, result, target, element, op))
            },
        )
    }
}
