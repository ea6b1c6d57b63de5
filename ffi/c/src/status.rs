//! Status codes, the per-thread message, and the one place where panics stop.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use onesided::{Error, ErrorKind, Result};

/// The outcome of a call: `ONESIDED_OK` or an `ONESIDED_ERR_*`. Later versions may add errors.
pub type onesided_status = i32;
/// The call succeeded.
pub const ONESIDED_OK: onesided_status = 0;
/// A rank is outside the group, or is listed twice.
pub const ONESIDED_ERR_RANK: onesided_status = 1;
/// An access reaches outside the target's memory, or its offset overflows.
pub const ONESIDED_ERR_RANGE: onesided_status = 2;
/// The call is not allowed in the window's current epoch.
pub const ONESIDED_ERR_EPOCH: onesided_status = 3;
/// The element type is unknown, or does not fit the operation or the layout.
pub const ONESIDED_ERR_TYPE: onesided_status = 4;
/// The reduction is unknown, or not defined for the element type.
pub const ONESIDED_ERR_OP: onesided_status = 5;
/// A layout overflows, nests too deeply, or differs in size from its counterpart.
pub const ONESIDED_ERR_LAYOUT: onesided_status = 6;
/// An attachment overlaps another, or a detached address is not attached.
pub const ONESIDED_ERR_ATTACH: onesided_status = 7;
/// This kind of window does not offer the call.
pub const ONESIDED_ERR_WINDOW_KIND: onesided_status = 8;
/// Any other bad argument, such as a null pointer.
pub const ONESIDED_ERR_ARGUMENT: onesided_status = 9;
/// A setting is not understood, or differs between ranks.
pub const ONESIDED_ERR_SETTING: onesided_status = 10;
/// The ranks could not find each other at start-up.
pub const ONESIDED_ERR_BOOTSTRAP: onesided_status = 11;
/// UCX is missing, or reported a failure.
pub const ONESIDED_ERR_TRANSPORT: onesided_status = 12;
/// Memory, shared memory or descriptors ran out.
pub const ONESIDED_ERR_RESOURCE: onesided_status = 13;
/// A rank that the call depends on has died. `onesided_error_rank` names it.
pub const ONESIDED_ERR_PEER_FAILED: onesided_status = 14;
/// A wait ran out of time. It cancelled nothing, and may be repeated.
pub const ONESIDED_ERR_TIMEOUT: onesided_status = 15;
/// The idle hook interrupted a wait. It cancelled nothing, and may be repeated.
pub const ONESIDED_ERR_INTERRUPTED: onesided_status = 16;
/// A peer speaks another wire version, or sent a malformed message.
pub const ONESIDED_ERR_PROTOCOL: onesided_status = 17;
/// A bug in the library. The state of the job is unknown.
pub const ONESIDED_ERR_INTERNAL: onesided_status = 18;
/// A write or an atomic was aimed at memory that may only be read.
pub const ONESIDED_ERR_ACCESS: onesided_status = 19;
/// A handle is truncated, corrupt or foreign, or its secret is wrong.
pub const ONESIDED_ERR_HANDLE: onesided_status = 20;
/// The owner has revoked the region.
pub const ONESIDED_ERR_REVOKED: onesided_status = 21;
/// The program has cancelled the transfer.
pub const ONESIDED_ERR_CANCELLED: onesided_status = 22;

#[derive(Default)]
struct Failure {
    message: CString,
    rank: Option<usize>,
}

thread_local!(static LAST: RefCell<Failure> = RefCell::default());

/// Why this thread's latest failed call failed; empty if none has. The text stays valid until
/// another call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_error_message() -> *const c_char {
    // `exit` destroys thread-locals before it runs the program's handlers, which may call us.
    LAST.try_with(|last| last.borrow().message.as_ptr())
        .unwrap_or(c"a call failed while its thread was exiting".as_ptr())
}

/// The rank, as numbered in the whole job, that this thread's latest failed call found dead or
/// waited for; -1 if the failure names none.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_error_rank() -> isize {
    LAST.try_with(|last| last.borrow().rank).ok().flatten().map_or(-1, usize::cast_signed)
}

/// Runs the body of an exported function, and turns its error or panic into a status.
#[inline(always)]
pub(crate) fn boundary(body: impl FnOnce() -> Result<()>) -> onesided_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ONESIDED_OK,
        Ok(Err(error)) => failed(error),
        Err(payload) => panicked(payload),
    }
}

/// Frees a handle, which may be null.
pub(crate) fn release<T>(handle: Option<Box<T>>) {
    boundary(|| {
        drop(handle);
        Ok(())
    });
}

#[cold]
pub(crate) fn bad_argument(message: impl Display) -> Error {
    Error::new(ErrorKind::Argument, message)
}

#[cold]
#[inline(never)]
fn failed(error: Error) -> onesided_status {
    record(&error, error.rank());
    match error.kind() {
        ErrorKind::Rank => ONESIDED_ERR_RANK,
        ErrorKind::Range => ONESIDED_ERR_RANGE,
        ErrorKind::Epoch => ONESIDED_ERR_EPOCH,
        ErrorKind::Type => ONESIDED_ERR_TYPE,
        ErrorKind::Op => ONESIDED_ERR_OP,
        ErrorKind::Layout => ONESIDED_ERR_LAYOUT,
        ErrorKind::Attach => ONESIDED_ERR_ATTACH,
        ErrorKind::WindowKind => ONESIDED_ERR_WINDOW_KIND,
        ErrorKind::Argument => ONESIDED_ERR_ARGUMENT,
        ErrorKind::Setting => ONESIDED_ERR_SETTING,
        ErrorKind::Bootstrap => ONESIDED_ERR_BOOTSTRAP,
        ErrorKind::Transport => ONESIDED_ERR_TRANSPORT,
        ErrorKind::Resource => ONESIDED_ERR_RESOURCE,
        ErrorKind::PeerFailed => ONESIDED_ERR_PEER_FAILED,
        ErrorKind::Timeout => ONESIDED_ERR_TIMEOUT,
        ErrorKind::Interrupted => ONESIDED_ERR_INTERRUPTED,
        ErrorKind::Protocol => ONESIDED_ERR_PROTOCOL,
        ErrorKind::Access => ONESIDED_ERR_ACCESS,
        ErrorKind::Handle => ONESIDED_ERR_HANDLE,
        ErrorKind::Revoked => ONESIDED_ERR_REVOKED,
        ErrorKind::Cancelled => ONESIDED_ERR_CANCELLED,
        _ => ONESIDED_ERR_INTERNAL,
    }
}

#[cold]
#[inline(never)]
fn panicked(payload: Box<dyn Any + Send>) -> onesided_status {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let cause = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("unknown cause");
    record(format_args!("internal error: {cause}"), None);
    ONESIDED_ERR_INTERNAL
}

pub(crate) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

fn record(message: impl Display, rank: Option<usize>) {
    _ = LAST.try_with(|last| last.replace(Failure { message: c_string(message), rank }));
}
