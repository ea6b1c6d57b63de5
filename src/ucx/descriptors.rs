//! Keeps UCX's descriptors from the program's children.
//!
//! UCX opens them without close-on-exec, some on a thread of its own when a peer connects, and
//! tells nobody. So its libraries are pointed at the functions here, in place of libc's.

use std::ffi::{c_char, c_int, c_uint};
use std::os::fd::BorrowedFd;

use libc::{sockaddr, socklen_t};

use super::sends;
use crate::memory::{close_in_children, stop_closing_in_children};

const LIBRARIES: [&str; 3] = ["libucs.so", "libuct.so", "libucp.so"];

pub(super) fn keep_from_children() {
    let replacement = |name: &[u8]| {
        Some(match name {
            b"socket" => socket as *const (),
            b"accept" => accept as _,
            b"pipe" => pipe as _,
            b"epoll_create" => epoll_create as _,
            b"eventfd" => eventfd as _,
            b"timerfd_create" => timerfd_create as _,
            b"open" | b"open64" => open as _,
            b"shm_open" => shm_open as _,
            b"close" => close as _,
            _ => return None,
        })
    };
    // SAFETY: each replacement has the signature and the effect of the function that it stands for.
    unsafe { ucx_sys::redirect(&LIBRARIES, &replacement) };
}

fn noted(descriptor: c_int) -> c_int {
    if descriptor >= 0 {
        // SAFETY: it was just opened. UCX closes it through `close`, and a child destroys no worker.
        unsafe { close_in_children(BorrowedFd::borrow_raw(descriptor)) };
    }
    descriptor
}

extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: the call takes no pointer.
    noted(unsafe { libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol) })
}

unsafe extern "C" fn accept(listener: c_int, peer: *mut sockaddr, len: *mut socklen_t) -> c_int {
    // SAFETY: UCX passes what `accept` needs.
    noted(unsafe { libc::accept4(listener, peer, len, libc::SOCK_CLOEXEC) })
}

unsafe extern "C" fn pipe(ends: &mut [c_int; 2]) -> c_int {
    // SAFETY: there is room for both ends.
    let status = unsafe { libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC) };
    if status == 0 {
        *ends = ends.map(noted);
    }
    status
}

extern "C" fn epoll_create(_size: c_int) -> c_int {
    // SAFETY: the call takes no pointer.
    noted(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })
}

extern "C" fn eventfd(count: c_uint, flags: c_int) -> c_int {
    // SAFETY: the call takes no pointer.
    noted(unsafe { libc::eventfd(count, flags | libc::EFD_CLOEXEC) })
}

extern "C" fn timerfd_create(clock: c_int, flags: c_int) -> c_int {
    // SAFETY: the call takes no pointer.
    noted(unsafe { libc::timerfd_create(clock, flags | libc::TFD_CLOEXEC) })
}

/// On Linux, an optional integer argument is passed as a fixed one is.
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: UCX passes a C string, and a mode wherever the flags have it read.
    noted(unsafe { libc::open(path, flags | libc::O_CLOEXEC, mode) })
}

unsafe extern "C" fn shm_open(name: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: UCX passes a C string.
    noted(unsafe { libc::shm_open(name, flags, mode) })
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    stop_closing_in_children(descriptor);
    sends::forget(descriptor);
    // SAFETY: UCX closes what it owns.
    unsafe { libc::close(descriptor) }
}
