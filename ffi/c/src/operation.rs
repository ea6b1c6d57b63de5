//! Put, get and accumulate.
//!
//! The contiguous form of each calls the form with shapes. That is inlined, so nothing of the
//! general case is left in it.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Buffer, Op, Request, Shape, Target, Window};

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::layout::onesided_shape;
use crate::pointer::{null, required};
use crate::request::{issue, onesided_request};
use crate::status::{boundary, onesided_status};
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

/// Checks the window of an operation, and stores its request.
#[inline(always)]
pub(crate) fn operate(
    window: Option<&onesided_window>,
    request: Option<&mut *mut onesided_request>,
    start: impl FnOnce(&Window, bool) -> Result<Request>,
) -> onesided_status {
    boundary(
        #[inline(always)]
        || {
            issue(
                request,
                #[inline(always)]
                |tracked| start(&required(window, "window")?.0, tracked),
            )
        },
    )
}

#[inline(always)]
fn untracked(outcome: Result<()>) -> Result<Request> {
    outcome.map(|()| Request::DONE)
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
fn sink<'a>(base: *mut c_void, shape: Option<&onesided_shape<'a>>) -> Result<Buffer<'a>> {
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
    operate(
        window,
        request,
        #[inline(always)]
        |window, tracked| {
            let origin = source(origin, origin_shape)?;
            let target = target(rank, displacement, target_shape)?;
            // SAFETY: the caller keeps its buffers valid until the operation is complete.
            unsafe {
                if tracked {
                    window.rput(origin, target)
                } else {
                    untracked(window.put(origin, target))
                }
            }
        },
    )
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
    operate(
        window,
        request,
        #[inline(always)]
        |window, tracked| {
            let result = sink(result, result_shape)?;
            let target = target(rank, displacement, target_shape)?;
            // SAFETY: the caller keeps its buffers valid until the operation is complete.
            unsafe {
                if tracked {
                    window.rget(result, target)
                } else {
                    untracked(window.get(result, target))
                }
            }
        },
    )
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
    operate(
        window,
        request,
        #[inline(always)]
        |window, tracked| {
            let (element, op) = (element_from(element)?, op_from(op)?);
            let origin = source(origin, origin_shape)?;
            let target = target(rank, displacement, target_shape)?;
            // SAFETY: the caller keeps its buffers valid until the operation is complete.
            unsafe {
                if tracked {
                    window.raccumulate(origin, target, element, op)
                } else {
                    untracked(window.accumulate(origin, target, element, op))
                }
            }
        },
    )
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
    operate(
        window,
        request,
        #[inline(always)]
        |window, tracked| {
            let (element, op) = (element_from(element)?, op_from(op)?);
            let result = sink(result, result_shape)?;
            let origin = if op == Op::NoOp { result } else { source(origin, origin_shape)? };
            let target = target(rank, displacement, target_shape)?;
            // SAFETY: the caller keeps its buffers valid until the operation is complete.
            unsafe {
                if tracked {
                    window.rget_accumulate(origin, result, target, element, op)
                } else {
                    untracked(window.get_accumulate(origin, result, target, element, op))
                }
            }
        },
    )
}
