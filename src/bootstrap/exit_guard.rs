//! Turns a clean exit without finalizing into a failure.
//!
//! When a rank does that, Hydra kills the others, and then often reports the job as a success.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The process that owes its launcher a farewell, or 0. A forked child owes none.
static DEBTOR: AtomicU32 = AtomicU32::new(0);

pub(super) fn arm() {
    DEBTOR.store(std::process::id(), SeqCst);
}

pub(super) fn disarm() {
    DEBTOR.store(0, SeqCst);
}

/// Only glibc tells an exit handler the status.
#[cfg(target_env = "gnu")]
mod handler {
    use std::ffi::{c_int, c_void};
    use std::ptr;

    use super::*;

    unsafe extern "C" {
        static __dso_handle: c_void;
        fn __cxa_atexit(
            handler: extern "C" fn(*const c_void, c_int),
            argument: *const c_void,
            library: *const c_void,
        ) -> c_int;
    }

    /// Installed at load time, so that it runs after the program's handlers, which may finalize.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static INSTALL: extern "C" fn() = install;

    extern "C" fn install() {
        // SAFETY: naming this library makes glibc drop the handler if the library is unloaded.
        unsafe { __cxa_atexit(on_exit, ptr::null(), &raw const __dso_handle) };
    }

    extern "C" fn on_exit(_: *const c_void, status: c_int) {
        if status == 0 && DEBTOR.load(SeqCst) == std::process::id() {
            eprintln!("onesided: a rank exited without finalizing");
            // SAFETY: null flushes every C stream, which `_exit` would not do.
            unsafe {
                libc::fflush(ptr::null_mut());
                libc::_exit(1);
            }
        }
    }
}
