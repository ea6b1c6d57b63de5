//! Requests. One that finished at issue is a fixed address, so it costs no allocation.

use std::ptr;

use onesided::Result;
use onesided::raw::{Call, Request, Targets, Wait};

use crate::options::{onesided_wait_options, wait_from};
use crate::pointer::{Handle, array_mut, offer, required};
use crate::status::{ONESIDED_OK, boundary, onesided_status, release};

/// Tells when one operation is complete here: its origin buffer may be reused, and its result has
/// arrived. The call that reports this frees the request and sets the caller's pointer to null,
/// which later tests and waits pass over. If that call fails, a null pointer still means that the
/// buffers are released. One thread at a time may use a request.
pub struct onesided_request(Request);

/// Never the address of an allocation.
const FINISHED: *mut onesided_request = ptr::dangling_mut();

/// Issues a call, and stores its request if the caller asks for one.
///
/// # Safety
/// The call's buffers stay valid until it is complete.
#[inline(always)]
pub(crate) unsafe fn operate(
    handle: Option<&impl Handle<Raw: Targets>>,
    output: Option<&mut *mut onesided_request>,
    call: Result<Call>,
) -> onesided_status {
    let tracked = output.is_some();
    // The quick way cannot panic, so it stays outside the boundary, which would not be inlined.
    if let (Some(handle), Ok(call)) = (handle, &call)
        // SAFETY: the call's buffers stay valid until it is complete.
        && unsafe { handle.raw().issue_quickly(*call, tracked) }
    {
        offer(output, FINISHED);
        return ONESIDED_OK;
    }
    // SAFETY: the same buffers, which the quick way has left alone.
    issue(handle, output, move |on| unsafe { on.issue_generally(call?, tracked) })
}

/// Starts an operation, and stores its request if the caller asks for one.
#[inline(always)]
pub(crate) fn issue<H: Handle>(
    handle: Option<&H>,
    mut output: Option<&mut *mut onesided_request>,
    start: impl FnOnce(&H::Raw) -> Result<Request>,
) -> onesided_status {
    offer(output.as_deref_mut(), ptr::null_mut());
    boundary(move || {
        let request = start(required(handle, H::NAME)?.raw())?;
        if let Some(output) = output {
            let boxed = |request| Box::into_raw(Box::new(onesided_request(request)));
            *output = if request.is_done() { FINISHED } else { boxed(request) };
        }
        Ok(())
    })
}

/// # Safety
/// `handle` is null or a live request, which nobody else uses.
#[inline(always)]
unsafe fn in_flight<'a>(handle: *mut onesided_request) -> Option<&'a mut Request> {
    // SAFETY: any other handle is null or a box from `issue`.
    if handle == FINISHED { None } else { unsafe { handle.as_mut() }.map(|boxed| &mut boxed.0) }
}

/// Runs a test or a wait on a request, and frees the request if it has ended, well or badly.
///
/// # Safety
/// As [`in_flight`].
#[inline(always)]
unsafe fn advance(
    handle: &mut *mut onesided_request,
    step: impl FnOnce(&mut Request) -> Result<()>,
) -> Result<()> {
    // SAFETY: this function's contract.
    let Some(request) = (unsafe { in_flight(*handle) }) else {
        *handle = ptr::null_mut();
        return Ok(());
    };
    let outcome = step(request);
    if request.is_done() {
        // SAFETY: a box from `issue`, which the caller gives up here.
        drop(unsafe { Box::from_raw(std::mem::take(handle)) });
    }
    outcome
}

/// Whether a request is null or was complete at issue, so that it needs no test, wait or freeing.
/// It drives no progress.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_request_is_done(request: *const onesided_request) -> bool {
    request.is_null() || request == FINISHED
}

/// Tells whether a request is complete, without blocking.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_request_test(
    request: Option<&mut *mut onesided_request>,
    done: Option<&mut bool>,
) -> onesided_status {
    boundary(|| {
        let (request, done) = (required(request, "request")?, required(done, "done")?);
        // SAFETY: the caller passes a request.
        let outcome = unsafe { advance(request, |request| request.test().map(drop)) };
        *done = request.is_null();
        outcome
    })
}

/// Waits until a request is complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_request_wait(
    request: Option<&mut *mut onesided_request>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes a request and options.
    boundary(|| unsafe {
        let wait = wait_from(options)?;
        advance(required(request, "request")?, |request| request.wait(wait))
    })
}

/// Waits for each of `count` requests in turn, and stops at the first failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_request_wait_all(
    requests: *mut *mut onesided_request,
    count: usize,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes `count` requests and options.
    boundary(|| unsafe {
        let wait = wait_from(options)?;
        let mut handles = array_mut(requests, count, "requests")?.iter_mut();
        handles.try_for_each(|handle| advance(handle, |request| request.wait(wait)))
    })
}

/// # Safety
/// As [`in_flight`], for each handle.
unsafe fn first_to_end(handles: &[*mut onesided_request], wait: Wait) -> Result<Option<usize>> {
    if let Some(index) = handles.iter().position(|&handle| handle == FINISHED) {
        return Ok(Some(index));
    }
    let (indices, mut requests): (Vec<_>, Vec<_>) = (0..handles.len())
        // SAFETY: this function's contract.
        .filter_map(|index| Some((index, unsafe { in_flight(handles[index]) }?)))
        .unzip();
    Ok(Request::wait_any(&mut requests, wait)?.map(|position| indices[position]))
}

/// Waits until one of `count` requests has ended, and returns its status. `index` is its position,
/// or `count` if all are null or the wait itself failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_request_wait_any(
    requests: *mut *mut onesided_request,
    count: usize,
    index: Option<&mut usize>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes `count` requests and options.
    boundary(|| unsafe {
        let (handles, index) = (array_mut(requests, count, "requests")?, required(index, "index")?);
        *index = count;
        let outcome = first_to_end(handles, wait_from(options)?);
        let has_ended = |&handle: &_| in_flight(handle).is_some_and(|request| request.is_done());
        let ended = outcome.clone().unwrap_or_else(|_| handles.iter().position(has_ended));
        if let Some(ended) = ended {
            *index = ended;
            advance(&mut handles[ended], |request| request.test().map(drop))?;
        }
        outcome.map(drop)
    })
}

/// Frees a request without waiting. The operation goes on, and a flush or the end of the epoch
/// completes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_request_free(request: *mut onesided_request) {
    // SAFETY: the caller gives up a request, and one that is in flight is a box from `issue`.
    release(unsafe { in_flight(request).is_some().then(|| Box::from_raw(request)) });
}
