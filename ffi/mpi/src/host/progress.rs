//! Progress in both directions: the shim drives the host, and the host drives the runtimes.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::sys::*;
use super::{HANDLES, Handle, ask, host};
use crate::failure::Result;

/// Drives the runtimes, and tells whether they had work.
static DRIVE: OnceLock<fn() -> bool> = OnceLock::new();

/// A request that stays open. Testing it turns the host's progress loop once, and unlike a probe
/// it needs no communicator, of which a sessions program may have none.
static OPEN_REQUEST: Mutex<Option<usize>> = Mutex::new(None);

/// Whether the host's loop is to go on calling the runtimes.
static HOOKED: AtomicBool = AtomicBool::new(false);

/// Lets the host's pending messages move. Only for threads that are inside an MPI call.
pub fn poll() {
    // Whoever holds the lock is polling already.
    if let Some(Some(bits)) = OPEN_REQUEST.try_lock().as_deref() {
        // SAFETY: the request is live, and the lock keeps other threads off it.
        unsafe {
            host!(PMPI_Test(&mut MPI_Request::from_bits(*bits), &mut 0, HANDLES.status_ignore))
        };
    }
}

/// Joins the two loops, unless they are joined.
pub fn couple(drive: fn() -> bool) -> Result {
    unsafe extern "C" fn query(_: *mut c_void, _: *mut MPI_Status) -> c_int {
        MPI_SUCCESS
    }
    unsafe extern "C" fn free(_: *mut c_void) -> c_int {
        MPI_SUCCESS
    }
    unsafe extern "C" fn cancel(_: *mut c_void, _: c_int) -> c_int {
        MPI_SUCCESS
    }
    DRIVE.get_or_init(|| drive);
    let mut open = OPEN_REQUEST.lock();
    if open.is_none() {
        let state = std::ptr::null_mut();
        // SAFETY: the callbacks do nothing.
        let request = ask(|out| unsafe {
            host!(PMPI_Grequest_start(Some(query), Some(free), Some(cancel), state, out))
        })?;
        *open = Some(request.bits());
        HOOKED.store(true, Relaxed);
        hook::install();
    }
    Ok(())
}

/// Takes the runtimes out of the host's loop, which MPICH needs before it finalizes.
pub fn unhook() {
    if HOOKED.swap(false, Relaxed) {
        hook::remove();
    }
}

/// As [`uncouple`], for a host that is ending: its loop drives the runtimes for as long as it lasts.
pub fn abandon() {
    HOOKED.store(false, Relaxed);
    uncouple();
}

/// Undoes [`couple`].
pub fn uncouple() {
    unhook();
    if let Some(bits) = OPEN_REQUEST.lock().take() {
        let mut request = MPI_Request::from_bits(bits);
        // SAFETY: the request is ours, and nothing else refers to it now.
        unsafe {
            host!(PMPI_Grequest_complete(request));
            host!(PMPI_Request_free(&mut request));
        }
    }
}

#[cfg(open_mpi)]
mod hook {
    use std::ffi::{CStr, c_int};

    type Callback = extern "C" fn() -> c_int;

    extern "C" fn drive() -> c_int {
        super::DRIVE.wait()().into()
    }

    /// These functions are not in `mpi.h`. Without them, the progress thread serves alone.
    fn call(name: &CStr) {
        // SAFETY: both functions take one such callback.
        unsafe {
            let symbol = crate::host::library::find(name);
            let function: Option<unsafe extern "C" fn(Callback) -> c_int> =
                std::mem::transmute(symbol);
            function.map(|function| function(drive));
        }
    }

    pub fn install() {
        call(c"opal_progress_register");
    }

    pub fn remove() {
        call(c"opal_progress_unregister");
    }
}

#[cfg(mpich)]
mod hook {
    use super::*;

    /// `MPIX_ASYNC_NOPROGRESS`, `MPIX_ASYNC_DONE` and `MPIX_STREAM_NULL`.
    const NO_PROGRESS: c_int = 0;
    const DONE: c_int = 1;
    const NO_STREAM: c_int = 0x3c00_0000;

    extern "C" fn drive(_: *mut c_void) -> c_int {
        if !HOOKED.load(Relaxed) {
            return DONE;
        }
        super::DRIVE.wait()();
        NO_PROGRESS
    }

    /// Intel MPI and MPICH before 4.3 have no hook, so there the progress thread serves alone.
    pub fn install() {
        if !crate::host::library::find(c"PMPIX_Async_start").is_null() {
            // SAFETY: `drive` needs no state.
            unsafe { host!(PMPIX_Async_start(drive, std::ptr::null_mut(), NO_STREAM)) };
        }
    }

    /// The task ends itself when it next runs.
    pub fn remove() {
        poll();
    }
}

/// The standard ABI has no hook, so the progress thread serves alone.
#[cfg(standard_abi)]
mod hook {
    pub fn install() {}
    pub fn remove() {}
}
