//! Puts and gets that tell the target when they are done with its memory.

use std::ffi::c_void;

use onesided::raw::Targets;

use crate::calls::{self, bytes};
use crate::layout::onesided_shape;
use crate::options::{onesided_wait_options, wait_from};
use crate::pointer::{offer, store, with};
use crate::status::onesided_status;
use crate::window::onesided_window;

/// The number of notification counters that each rank has in each window.
pub const ONESIDED_NOTIFY_COUNTERS: usize = 16;
const _: () = assert!(ONESIDED_NOTIFY_COUNTERS == onesided::raw::NOTIFY_COUNTERS);

/// As `onesided_put`, and adds 1 to a counter of the target once the data is visible there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_put_notify(
    window: Option<&onesided_window>,
    origin: *const c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    counter: usize,
) -> onesided_status {
    let shape = Some(&bytes(len));
    // SAFETY: the same contract.
    unsafe { onesided_put_notify_shaped(window, origin, shape, rank, displacement, shape, counter) }
}

/// `onesided_put_notify` with shapes, which must cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_put_notify_shaped(
    window: Option<&onesided_window>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    rank: usize,
    displacement: usize,
    target_shape: Option<&onesided_shape>,
    counter: usize,
) -> onesided_status {
    with(window, |window| {
        let call = calls::put((origin, origin_shape), (rank, displacement, target_shape))?;
        // SAFETY: the caller keeps the buffer valid until the operation is complete.
        unsafe { window.issue_and_notify(call, counter) }
    })
}

/// As `onesided_get`, and adds 1 to a counter of the target once it may overwrite what was read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_get_notify(
    window: Option<&onesided_window>,
    result: *mut c_void,
    len: usize,
    rank: usize,
    displacement: usize,
    counter: usize,
) -> onesided_status {
    with(window, |window| {
        let shape = Some(&bytes(len));
        let call = calls::get((result, shape), (rank, displacement, shape))?;
        // SAFETY: the caller keeps the buffer valid until the operation is complete.
        unsafe { window.issue_and_notify(call, counter) }
    })
}

/// Reads a counter of this rank. It starts at 0 and only grows.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_notifications(
    window: Option<&onesided_window>,
    counter: usize,
    value: Option<&mut u64>,
) -> onesided_status {
    with(window, |window| store(value, "value", window.notifications(counter)?))
}

/// Waits until a counter of this rank has reached `at_least`. `value` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_wait_notifications(
    window: Option<&onesided_window>,
    counter: usize,
    at_least: u64,
    value: Option<&mut u64>,
    options: *const onesided_wait_options,
) -> onesided_status {
    with(window, |window| {
        // SAFETY: the caller passes options.
        offer(value, window.wait_notifications(counter, at_least, unsafe { wait_from(options) }?)?);
        Ok(())
    })
}
