//! Keeps UCX from ending this process when a peer dies while it is being answered.
//!
//! Over TCP, UCX answers a put or a get inside its handler, where it takes a failed send for fatal.
//! So the first failure on a socket is reported as a full buffer. UCX then tries again from its
//! progress loop, where it closes the endpoint and goes on.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::Once;

use parking_lot::Mutex;

/// The sockets whose failure has been put off.
static PUT_OFF: Mutex<BTreeSet<c_int>> = Mutex::new(BTreeSet::new());

pub(super) fn put_off_failures() {
    static ONCE: Once = Once::new();
    let replacement = |name: &[u8]| match name {
        b"send" => Some(send as *const ()),
        b"sendmsg" => Some(sendmsg as _),
        _ => None,
    };
    // SAFETY: each replacement has the signature of the function that it stands for, and only results
    // that this could have had.
    ONCE.call_once(|| unsafe { ucx_sys::redirect(&["libucs.so", "libucs-"], &replacement) });
}

/// For a descriptor that is being closed, whose number will be used again.
pub(super) fn forget(socket: c_int) {
    PUT_OFF.lock().remove(&socket);
}

fn reported(socket: c_int, sent: isize) -> isize {
    // SAFETY: the C library keeps this thread's error number there.
    unsafe {
        let (error, cause) = (libc::__errno_location(), *libc::__errno_location());
        if sent < 0 && matches!(cause, libc::EPIPE | libc::ECONNRESET) {
            let is_first = PUT_OFF.lock().insert(socket);
            *error = if is_first { libc::EAGAIN } else { cause };
        }
    }
    sent
}

unsafe extern "C" fn send(socket: c_int, bytes: *const c_void, len: usize, flags: c_int) -> isize {
    // SAFETY: UCX passes what `send` needs.
    reported(socket, unsafe { libc::send(socket, bytes, len, flags) })
}

unsafe extern "C" fn sendmsg(socket: c_int, message: *const libc::msghdr, flags: c_int) -> isize {
    // SAFETY: UCX passes what `sendmsg` needs.
    reported(socket, unsafe { libc::sendmsg(socket, message, flags) })
}
