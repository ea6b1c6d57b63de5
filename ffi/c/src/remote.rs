//! Regions that an agent has opened, and the operations on them.

use std::ffi::c_void;

use onesided::raw::{Access, Action, ElementType, Remote};

use crate::agent::{
    ONESIDED_ACCESS_READ, ONESIDED_ACCESS_READ_WRITE, onesided_access, onesided_agent,
};
use crate::batch::{self, onesided_batch};
use crate::calls::{self, bytes};
use crate::codes::{accumulation, onesided_element, onesided_op, onesided_route, route_code};
use crate::layout::onesided_shape;
use crate::options::{onesided_batch_options, onesided_wait_options, wait_from};
use crate::pointer::{array, hand_out, handle, offer, required, with};
use crate::request::{onesided_request, operate};
use crate::status::{boundary, onesided_status, release};

/// A region that was opened by its handle. Its operations are those of a window, less the rank, and
/// need no epoch. Offsets count bytes. A request is complete when its operation has taken effect at
/// the owner; without one, a flush tells.
pub struct onesided_remote(Remote);

handle!(onesided_remote, Remote, "remote");

/// Opens the region of a handle. It waits for the owner's agent to answer. The message says if the
/// handle is truncated, corrupt, foreign or stale.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_open(
    agent: Option<&onesided_agent>,
    handle: *const c_void,
    handle_len: usize,
    options: *const onesided_wait_options,
    remote: Option<&mut *mut onesided_remote>,
) -> onesided_status {
    // SAFETY: the caller passes so many bytes, and options.
    let open = || unsafe {
        let (agent, handle) =
            (required(agent, "agent")?, array(handle.cast(), handle_len, "handle")?);
        agent.0.open(handle, ElementType::UNTYPED, wait_from(options)?).map(onesided_remote)
    };
    boundary(|| hand_out(remote, "remote", open))
}

/// Takes no more operations on a region, and waits for those so far. Once it has succeeded, every
/// write has arrived and no buffer is in use. After a timeout it may be repeated. The handle is still
/// to be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_close(
    remote: Option<&onesided_remote>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    with(remote, |remote| remote.close(unsafe { wait_from(options) }?))
}

/// Lets go of an opened region, without waiting. Its operations go on for as long as the agent does,
/// so close it first if some have no request.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_remote_free(remote: Option<Box<onesided_remote>>) {
    release(remote);
}

/// A region's size, what its owner allows, and the route of its puts and gets. Each is optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_remote_query(
    remote: Option<&onesided_remote>,
    len: Option<&mut usize>,
    access: Option<&mut onesided_access>,
    route: Option<&mut onesided_route>,
) -> onesided_status {
    with(remote, |remote| {
        let writable = remote.access() == Access::ReadWrite;
        offer(len, remote.len());
        offer(access, if writable { ONESIDED_ACCESS_READ_WRITE } else { ONESIDED_ACCESS_READ });
        offer(route, route_code(remote.route()));
        Ok(())
    })
}

/// Starts copying `len` bytes from `offset` in a region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_get(
    remote: Option<&onesided_remote>,
    result: *mut c_void,
    len: usize,
    offset: usize,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    let call = calls::get((result, shape), (0, offset, shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// `onesided_remote_get` with shapes, which must cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_get_shaped(
    remote: Option<&onesided_remote>,
    result: *mut c_void,
    result_shape: Option<&onesided_shape>,
    offset: usize,
    target_shape: Option<&onesided_shape>,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let call = calls::get((result, result_shape), (0, offset, target_shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// Starts copying `len` bytes to `offset` in a region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_put(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    len: usize,
    offset: usize,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    let call = calls::put((origin, shape), (0, offset, shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// `onesided_remote_put` with shapes, which must cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_put_shaped(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    offset: usize,
    target_shape: Option<&onesided_shape>,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let call = calls::put((origin, origin_shape), (0, offset, target_shape));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// Starts combining `len` bytes into a region, atomically for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_accumulate(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    len: usize,
    offset: usize,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    let call = calls::accumulate((origin, shape), (0, offset, shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// `onesided_remote_accumulate` with shapes, which must cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_accumulate_shaped(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    offset: usize,
    target_shape: Option<&onesided_shape>,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let call = calls::accumulate((origin, origin_shape), (0, offset, target_shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// As `onesided_remote_accumulate`, and fetches the old values into `result`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_get_accumulate(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    result: *mut c_void,
    len: usize,
    offset: usize,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let shape = Some(&bytes(len));
    let buffers = [(origin, shape), (result, shape)];
    let call = calls::get_accumulate(buffers, (0, offset, shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// `onesided_remote_get_accumulate` with shapes, which must all cover the same number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_get_accumulate_shaped(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    origin_shape: Option<&onesided_shape>,
    result: *mut c_void,
    result_shape: Option<&onesided_shape>,
    offset: usize,
    target_shape: Option<&onesided_shape>,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    let buffers = [(origin, origin_shape), (result, result_shape)];
    let call = calls::get_accumulate(buffers, (0, offset, target_shape), (element, op));
    // SAFETY: the caller keeps its buffers valid until the operation is complete.
    unsafe { operate(remote, request, call) }
}

/// As `onesided_fetch_and_op`. The result arrives by the next `onesided_remote_flush`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_fetch_and_op(
    remote: Option<&onesided_remote>,
    origin: *const c_void,
    result: *mut c_void,
    offset: usize,
    element: onesided_element,
    op: onesided_op,
) -> onesided_status {
    // SAFETY: the caller passes elements, and keeps the result valid until it has arrived.
    with(remote, |remote| unsafe {
        calls::fetch_and_op(remote, (origin, result), (0, offset), (element, op))
    })
}

/// As `onesided_compare_and_swap`. The result arrives by the next `onesided_remote_flush`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_compare_and_swap(
    remote: Option<&onesided_remote>,
    expected: *const c_void,
    desired: *const c_void,
    result: *mut c_void,
    offset: usize,
    element: onesided_element,
) -> onesided_status {
    // SAFETY: the caller passes elements, and keeps the result valid until it has arrived.
    with(remote, |remote| unsafe {
        calls::compare_and_swap(remote, (expected, desired, result), (0, offset), element)
    })
}

/// As `onesided_batch_prepare`. The batch serves any region that is long enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_prepare(
    remote: Option<&onesided_remote>,
    count: usize,
    local: *const usize,
    offsets: *const usize,
    lengths: *const usize,
    local_len: usize,
    options: *const onesided_batch_options,
    batch: Option<&mut *mut onesided_batch>,
) -> onesided_status {
    let columns = [(local, "local"), (offsets, "offsets"), (lengths, "lengths")];
    // SAFETY: the caller passes arrays of `count` items, and options.
    with(remote, |remote| unsafe {
        batch::prepare((remote, 0), (columns, count), local_len, options, batch)
    })
}

/// Starts a get for each entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_get_batch(
    remote: Option<&onesided_remote>,
    batch: Option<&onesided_batch>,
    result: *mut c_void,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
    unsafe { batch::start(remote, Ok(Action::Get), (batch, result), request) }
}

/// Starts a put for each entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_put_batch(
    remote: Option<&onesided_remote>,
    batch: Option<&onesided_batch>,
    origin: *const c_void,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
    unsafe { batch::start(remote, Ok(Action::Put), (batch, origin), request) }
}

/// Starts an accumulate for each entry. Entries that overlap all apply, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_accumulate_batch(
    remote: Option<&onesided_remote>,
    batch: Option<&onesided_batch>,
    origin: *const c_void,
    element: onesided_element,
    op: onesided_op,
    request: Option<&mut *mut onesided_request>,
) -> onesided_status {
    // SAFETY: the caller keeps a buffer of the prepared length valid until completion.
    unsafe { batch::start(remote, accumulation(element, op), (batch, origin), request) }
}

/// Adds 1 to a counter of a region, after the operations so far. An owner that sees the count sees
/// what they wrote, and may overwrite what they read.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_remote_notify(
    remote: Option<&onesided_remote>,
    counter: usize,
) -> onesided_status {
    with(remote, |remote| remote.notify(counter))
}

/// Waits until all operations and notifications so far have taken effect, and fails if some never
/// will. Unless it times out, their buffers are free either way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_remote_flush(
    remote: Option<&onesided_remote>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    with(remote, |remote| remote.flush(unsafe { wait_from(options) }?))
}
