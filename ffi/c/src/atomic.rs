//! Operations on one element.

use std::ffi::c_void;

use crate::calls;
use crate::codes::{onesided_element, onesided_op};
use crate::pointer::with;
use crate::status::onesided_status;
use crate::window::onesided_window;

/// `onesided_get_accumulate` of one element. `origin` may be reused at once, and `ONESIDED_NO_OP`
/// ignores it. The result arrives by the next flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_fetch_and_op(
    window: Option<&onesided_window>,
    origin: *const c_void,
    result: *mut c_void,
    rank: usize,
    displacement: usize,
    element: onesided_element,
    op: onesided_op,
) -> onesided_status {
    // SAFETY: the caller passes elements, and keeps the result valid until it has arrived.
    with(window, |window| unsafe {
        calls::fetch_and_op(window, (origin, result), (rank, displacement), (element, op))
    })
}

/// Atomically stores `desired` if the target's element equals `expected`, and fetches the earlier
/// value. The two inputs may be reused at once. The result arrives by the next flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_compare_and_swap(
    window: Option<&onesided_window>,
    expected: *const c_void,
    desired: *const c_void,
    result: *mut c_void,
    rank: usize,
    displacement: usize,
    element: onesided_element,
) -> onesided_status {
    // SAFETY: the caller passes elements, and keeps the result valid until it has arrived.
    with(window, |window| unsafe {
        calls::compare_and_swap(window, (expected, desired, result), (rank, displacement), element)
    })
}
