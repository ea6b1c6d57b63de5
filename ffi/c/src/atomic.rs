//! Operations on one element.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::Op;

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::pointer::null;
use crate::status::onesided_status;
use crate::window::{onesided_window, with_window};

#[inline(always)]
fn value(pointer: *const c_void, name: &str) -> Result<*mut u8> {
    if pointer.is_null() { Err(null(name)) } else { Ok(pointer.cast_mut().cast()) }
}

/// `onesided_get_accumulate` of one element. `origin` may be reused at once, and `ONESIDED_NO_OP`
/// ignores it. The result arrives by the next flush.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_fetch_and_op(
    window: Option<&onesided_window>,
    origin: *const c_void,
    result: *mut c_void,
    rank: usize,
    displacement: usize,
    element: onesided_element,
    op: onesided_op,
) -> onesided_status {
    with_window(
        window,
        #[inline(always)]
        |window| {
            let (element, op, result) =
                (element_from(element)?, op_from(op)?, value(result, "result")?);
            let origin = if op == Op::NoOp { result } else { value(origin, "origin")? };
            // SAFETY: the caller passes elements, and keeps the result valid until it has arrived.
            unsafe { window.fetch_and_op(origin, result, rank, displacement, element, op) }
        },
    )
}

/// Atomically stores `desired` if the target's element equals `expected`, and fetches the earlier
/// value. The two inputs may be reused at once. The result arrives by the next flush.
#[unsafe(no_mangle)]
#[inline(always)]
pub unsafe extern "C" fn onesided_compare_and_swap(
    window: Option<&onesided_window>,
    expected: *const c_void,
    desired: *const c_void,
    result: *mut c_void,
    rank: usize,
    displacement: usize,
    element: onesided_element,
) -> onesided_status {
    with_window(
        window,
        #[inline(always)]
        |window| {
            let (desired, expected) = (value(desired, "desired")?, value(expected, "expected")?);
            let (result, element) = (value(result, "result")?, element_from(element)?);
            // SAFETY: the caller passes elements, and keeps the result valid until it has arrived.
            unsafe {
                window.compare_and_swap(desired, expected, result, rank, displacement, element)
            }
        },
    )
}
