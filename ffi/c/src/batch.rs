//! Batches: many transfers to one rank, checked once and completed by one request.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Batch, Shape};

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::operation::buffer;
use crate::options::{self, onesided_batch_options};
use crate::pointer::{array, hand_out, required};
use crate::request::{issue, onesided_request};
use crate::status::{onesided_status, release};
use crate::window::{onesided_window, with_window};

/// A checked list of transfers between one local buffer and one rank's memory. It may be issued
/// any number of times, and freed while in flight.
pub struct onesided_batch(Batch);

pub(crate) fn with_buffer<'a>(
    batch: Option<&'a onesided_batch>,
    base: *const c_void,
    name: &str,
) -> Result<(&'a Batch, *mut u8)> {
    let batch = &required(batch, "batch")?.0;
    Ok((batch, buffer(base, Shape::bytes(batch.local_len()), name)?.base))
}

/// Prepares `count` transfers, of which entry `i` moves `lengths[i]` bytes between byte `local[i]`
/// of a buffer of `local_len` bytes and byte `remote[i]` in the memory of `rank`. One bad entry
/// refuses the whole batch, and the message gives its index. The arrays may be reused at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_batch_prepare(
    window: Option<&onesided_window>,
    rank: usize,
    count: usize,
    local: *const usize,
    remote: *const usize,
    lengths: *const usize,
    local_len: usize,
    options: *const onesided_batch_options,
    batch: Option<&mut *mut onesided_batch>,
) -> onesided_status {
    let columns = [(local, "local"), (remote, "remote"), (lengths, "lengths")];
    // SAFETY: the caller passes arrays of `count` items, and options.
    with_window(window, |window| unsafe {
        prepare(count, columns, options, batch, |[local, remote, lengths], unit| {
            window.prepare(rank, local, remote, lengths, unit, local_len)
        })
    })
}

/// Hands out the batch that `check` makes of three named columns and a unit.
///
/// # Safety
/// Each column is null or has `count` items, and `options` is as [`options::read`] needs it.
pub(crate) unsafe fn prepare(
    count: usize,
    columns: [(*const usize, &str); 3],
    options: *const onesided_batch_options,
    batch: Option<&mut *mut onesided_batch>,
    check: impl FnOnce([&[usize]; 3], usize) -> Result<Batch>,
) -> Result<()> {
    // SAFETY: this function's contract.
    hand_out(batch, "batch", || unsafe {
        let options = options::read(options)?;
        let [local, remote, lengths] = columns.map(|(items, name)| array(items, count, name));
        let batch = check([local?, remote?, lengths?], options.unit.max(1))?;
        Ok(onesided_batch(match options.post_size {
            0 => batch,
            post_size => batch.with_post_size(post_size),
        }))
    })
}

/// Frees a batch.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_batch_free(batch: Option<Box<onesided_batch>>) {
    release(batch);
}

/// Starts a put for each entry. Where entries overlap at the target, the later one wins, except on
/// the `rdma` route, where either may.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_put_batch(
    window: Option<&onesided_window>,
    batch: Option<&onesided_batch>,
    origin: *const c_void,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    issue(window, request, |window| {
        let (batch, origin) = with_buffer(batch, origin, "origin")?;
        // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
        unsafe { window.put_batch(batch, origin) }
    })
}

/// Starts a get for each entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_get_batch(
    window: Option<&onesided_window>,
    batch: Option<&onesided_batch>,
    result: *mut c_void,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    issue(window, request, |window| {
        let (batch, result) = with_buffer(batch, result, "result")?;
        // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
        unsafe { window.get_batch(batch, result) }
    })
}

/// Starts an accumulate for each entry. Entries that overlap all apply, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_accumulate_batch(
    window: Option<&onesided_window>,
    batch: Option<&onesided_batch>,
    origin: *const c_void,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    issue(window, request, |window| {
        let (batch, origin) = with_buffer(batch, origin, "origin")?;
        // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
        unsafe { window.accumulate_batch(batch, origin, element_from(element)?, op_from(op)?) }
    })
}
