//! The shim starts with MPI, by `MPI_Init` or a first session, and stops with the last of them.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::entry::entry;
use crate::failure::{Blame, Result};
use crate::host::handles::{COMM_SELF, COMM_WORLD};
use crate::host::sys::*;
use crate::host::{ask, check, displaced, identity, never_copy, progress, unmappings};
use crate::tolerance::Bend;
use crate::window::table;
use crate::{datatype, op, runtime, team};

/// `MPI_Init` and the open sessions.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// Held while `USERS` changes, as threads may open and close sessions at once.
static TRANSITION: Mutex<()> = Mutex::new(());

/// Whether the host may be called.
pub fn is_running() -> bool {
    USERS.load(Relaxed) > 0
}

/// Runs one of the host's initialising calls, and readies the shim.
fn enter(initialise: impl FnOnce() -> c_int) -> Result {
    static VERIFIED: Once = Once::new();
    VERIFIED.call_once(identity::verify);
    check(initialise())?;

    let _transition = TRANSITION.lock();
    if USERS.fetch_add(1, Relaxed) == 0 {
        unmappings::share();
        op::prepare();
        datatype::prepare()?;
        team::prepare()?;
        progress::couple()?;
    }
    Ok(())
}

fn leave() {
    let _transition = TRANSITION.lock();
    if USERS.load(Relaxed) == 1 {
        end_epochs();
        runtime::stop_all();
        progress::uncouple();
    }
    USERS.fetch_sub(1, Relaxed);
}

/// Another rank may be waiting for a lock, or for operations, in a window that is never freed.
fn end_epochs() {
    for win in table::handles() {
        let Some(window) = table::find(win).filter(|window| window.has_open_epoch()) else {
            continue;
        };
        if window.has_default_handler() {
            Bend::FinalizeInEpoch.warn();
        }
        if let Err(failure) = window.end_epochs() {
            failure.raise("MPI_Finalize", Blame::Window(win));
        }
    }
}

/// Libraries use and free their windows in the attribute callbacks of `MPI_Finalize`, so the
/// runtime outlives them all: those of `MPI_COMM_SELF`, and then those of `MPI_COMM_WORLD`.
///
/// Attributes go from the last to the first, so one that is set here goes last. Open MPI is past
/// its own end by the callbacks of `MPI_COMM_WORLD`, so there the shim lets go of the host before
/// them, and stops once `MPI_Finalize` is back.
fn enter_world(initialise: impl FnOnce() -> c_int) -> Result {
    unsafe extern "C" fn last_call(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        if !identity::is_open_mpi() {
            team::end_job();
            leave();
        } else if USERS.load(Relaxed) == 1 {
            progress::abandon();
        }
        MPI_SUCCESS
    }
    enter(initialise)?;
    team::start_job()?;
    let comm = if identity::is_open_mpi() { COMM_SELF } else { COMM_WORLD };
    // SAFETY: the callback needs neither a value nor state.
    unsafe {
        let mut keyval =
            ask(|out| PMPI_Comm_create_keyval(Some(never_copy), Some(last_call), out, null_mut()))?;
        check(PMPI_Comm_set_attr(comm, keyval, null_mut()))?;
        check(PMPI_Comm_free_keyval(&mut keyval))
    }
}

entry! {
    #[blame(Nobody)]
    fn MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char) {
        enter_world(|| displaced!(PMPI_Init(argc, argv)))
    }

    #[blame(Nobody)]
    fn MPI_Init_thread(
        argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int,
    ) {
        enter_world(|| displaced!(PMPI_Init_thread(argc, argv, required, provided)))
    }

    #[blame(Nobody)]
    fn MPI_Finalize() {
        if !identity::is_open_mpi() && USERS.load(Relaxed) == 1 {
            progress::unhook();
        }
        check(displaced!(PMPI_Finalize()))?;
        if identity::is_open_mpi() {
            leave();
            team::end_job();
        }
        Ok(())
    }

    #[cfg(sessions)]
    #[blame(Nobody)]
    fn MPI_Session_init(info: MPI_Info, handler: MPI_Errhandler, session: *mut MPI_Session) {
        enter(|| displaced!(PMPI_Session_init(info, handler, session)))
    }

    #[cfg(sessions)]
    #[blame(Nobody)]
    fn MPI_Session_finalize(session: *mut MPI_Session) {
        if session.as_ref().is_some_and(|&session| session != crate::host::handles::SESSION_NULL) {
            leave();
        }
        check(displaced!(PMPI_Session_finalize(session)))
    }
}
