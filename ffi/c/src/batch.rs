//! Batches: many transfers to one rank, checked once and completed by one request.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Action, Batch, Lengths, Shape, Targets};

use crate::calls::buffer;
use crate::codes::{accumulation, onesided_element, onesided_op};
use crate::options::{self, onesided_batch_options};
use crate::pointer::{Handle, array, hand_out, required, with};
use crate::request::{issue, onesided_request};
use crate::status::{onesided_status, release};
use crate::window::onesided_window;

/// A checked list of transfers between one local buffer and one rank's memory. It may be issued
/// any number of times, and freed while in flight.
pub struct onesided_batch(Batch);

/// # Safety
/// `base` is null, or has the prepared length until the batch is complete.
pub(crate) unsafe fn start(
    handle: Option<&impl Handle<Raw: Targets>>,
    action: Result<Action>,
    (batch, base): (Option<&onesided_batch>, *const c_void),
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    issue(handle, request, |on| {
        let batch = &required(batch, "batch")?.0;
        let name = if matches!(action, Ok(Action::Get)) { "result" } else { "origin" };
        let base = buffer(base, Shape::bytes(batch.local_len()), name)?.base;
        // SAFETY: this function's contract.
        unsafe { on.issue_batch(action?, batch, base) }
    })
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
    with(window, |window| unsafe {
        prepare((window, rank), (columns, count), local_len, options, batch)
    })
}

/// Hands out the batch that three named columns describe.
///
/// # Safety
/// Each column is null or has `count` items, and `options` is as [`options::read`] needs it.
pub(crate) unsafe fn prepare(
    (on, rank): (&impl Targets, usize),
    (columns, count): ([(*const usize, &str); 3], usize),
    local_len: usize,
    options: *const onesided_batch_options,
    batch: Option<&mut *mut onesided_batch>,
) -> Result<()> {
    // SAFETY: this function's contract.
    hand_out(batch, "batch", || unsafe {
        let options = options::read(options)?;
        let [local, remote, lengths] = columns.map(|(items, name)| array(items, count, name));
        let (local, remote) = (local?, remote?);
        let lengths =
            if options.length == 0 { lengths?.into() } else { Lengths::All(options.length) };
        let batch = on.prepare(rank, local, remote, lengths, options.unit.max(1), local_len)?;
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
    // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
    unsafe { start(window, Ok(Action::Put), (batch, origin), request) }
}

/// Starts a get for each entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_get_batch(
    window: Option<&onesided_window>,
    batch: Option<&onesided_batch>,
    result: *mut c_void,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
    unsafe { start(window, Ok(Action::Get), (batch, result), request) }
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
    // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
    unsafe { start(window, accumulation(element, op), (batch, origin), request) }
}
