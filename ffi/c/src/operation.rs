//! Put, get and accumulate.
//!
//! The conversions are inlined, so nothing of the general case is left in the contiguous forms.

use std::ffi::c_void;

use crate::calls::{self, bytes};
use crate::codes::{onesided_element, onesided_op};
use crate::layout::onesided_shape;
use crate::request::{onesided_request, operate};
use crate::status::onesided_status;
use crate::window::onesided_window;

/// Starts copying `len` bytes to `displacement` in the memory of `rank`. As in all operations,
/// `request` is optional, and the buffers stay in use until the operation is complete here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_put(
    window: Option<&onesided_window>,
    origin: *const c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    let call = calls::put((origin, shape), (rank, displacement, shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// `onesided_put` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_put_shaped(
    window: Option<&onesided_window>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let call = calls::put((origin, origin_shape), (rank, displacement, target_shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// Starts copying `len` bytes from `displacement` in the memory of `rank`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_get(
    window: Option<&onesided_window>,
    result: *mut c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    let call = calls::get((result, shape), (rank, displacement, shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// `onesided_get` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_get_shaped(
    window: Option<&onesided_window>,
    result: *mut c_void,
    result_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let call = calls::get((result, result_shape), (rank, displacement, target_shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// Starts combining `len` bytes of elements into the memory of `rank`, each element atomically.
/// Accumulates from one origin apply in order.
#[unsafe(no_mangle)]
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
    let call = calls::accumulate((origin, shape), (rank, displacement, shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// `onesided_accumulate` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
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
    let to = (rank, displacement, target_shape);
    let call = calls::accumulate((origin, origin_shape), to, (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// As `onesided_accumulate`, and fetches the earlier values. `ONESIDED_NO_OP` ignores the origin.
#[unsafe(no_mangle)]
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
    let buffers = [(origin, shape), (result, shape)];
    let call = calls::get_accumulate(buffers, (rank, displacement, shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}

/// `onesided_get_accumulate` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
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
    let buffers = [(origin, origin_shape), (result, result_shape)];
    let call = calls::get_accumulate(buffers, (rank, displacement, target_shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(window, request, call) }
}
