//! The shim is ready from `MPI_Init`, a first session or a first window, until the last of MPI.
//!
//! Getting ready involves no other process, so one that shares no window needs no shim.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::blame::{Blame, Nobody};
use crate::entry::entry;
use crate::failure::{Result, ensure};
use crate::group::HOST_IS_UP;
use crate::host::library::is_open_mpi;
use crate::host::sys::*;
use crate::host::{HANDLES, ask, check, has_world, host, never_copy, progress, unmappings};
use crate::tolerance::Bend;
use crate::window::{OnWindow, table};
use crate::{datatype, op, runtime, team};

/// What keeps the shim ready.
struct Users {
    world: bool,
    sessions: usize,
}

static USERS: Mutex<Users> = Mutex::new(Users { world: false, sessions: 0 });

/// Whether the shim's `MPI_Finalize` has been called, which a program may go round.
static FINALIZING: AtomicBool = AtomicBool::new(false);

impl Users {
    fn any(&self) -> bool {
        self.world || self.sessions > 0
    }

    /// Comes before a user is added.
    fn prepare(&self) -> Result {
        if self.any() {
            return Ok(());
        }
        HOST_IS_UP.store(true, Relaxed);
        unmappings::share();
        op::prepare();
        datatype::prepare()?;
        team::prepare()?;
        progress::couple(runtime::progress_all)
    }
}

/// Comes once `MPI_COMM_WORLD` exists.
fn enter_world(users: &mut Users) -> Result {
    users.prepare()?;
    users.world = true;
    leave_with_the_world()
}

/// Gets ready if the program has initialised MPI past the shim, as through `dlsym`.
pub fn join() -> Result {
    let mut users = USERS.lock();
    if !users.world && has_world() {
        enter_world(&mut users)?;
    } else if !users.any() {
        let may_have_a_session = cfg!(sessions) && !FINALIZING.load(Relaxed);
        ensure!(may_have_a_session, OTHER, "MPI is not initialised, or is finalised");
        users.prepare()?;
        users.sessions = 1;
    } else {
        return Ok(());
    }
    // Such a program may also end MPI past the shim, and MPICH would wait for the hook to go.
    if !is_open_mpi() {
        progress::unhook();
    }
    Ok(())
}

fn leave(remove: fn(&mut Users)) {
    let mut users = USERS.lock();
    let was_ready = users.any();
    remove(&mut users);
    if was_ready && !users.any() {
        end_epochs();
        runtime::stop_all();
        team::forget_all();
        progress::uncouple();
        HOST_IS_UP.store(false, Relaxed);
    }
}

/// Another rank may be waiting for a lock, or for operations, in a window that is never freed.
fn end_epochs() {
    for window in table::all().filter(|window| window.has_open_epoch()) {
        if window.has_default_handler() {
            Bend::FinalizeInEpoch.warn();
        }
        if let Err(failure) = window.end_epochs() {
            failure.raise("MPI_Finalize", OnWindow(window.handle));
        }
    }
}

/// Libraries use and free their windows in the attribute callbacks of `MPI_Finalize`, so the
/// runtimes outlive them all: those of `MPI_COMM_SELF`, and then those of `MPI_COMM_WORLD`.
///
/// Attributes go from the last to the first, so one that is set here goes last. Open MPI is past
/// its own end by the callbacks of `MPI_COMM_WORLD`, so there the shim lets go of the host before
/// them, and stops once `MPI_Finalize` is back.
fn leave_with_the_world() -> Result {
    unsafe extern "C" fn last_call(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        if !is_open_mpi() || !FINALIZING.load(Relaxed) {
            leave(|users| users.world = false);
        } else if USERS.lock().sessions == 0 {
            _ = team::form_the_last().map_err(|failure| failure.raise("MPI_Finalize", Nobody));
            progress::abandon();
            HOST_IS_UP.store(false, Relaxed);
        }
        MPI_SUCCESS
    }
    let comm = if is_open_mpi() { HANDLES.comm_self } else { HANDLES.comm_world };
    // SAFETY: the callback needs neither a value nor state.
    unsafe {
        let mut keyval = ask(|out| {
            host!(PMPI_Comm_create_keyval(Some(never_copy), Some(last_call), out, null_mut()))
        })?;
        check(host!(PMPI_Comm_set_attr(comm, keyval, null_mut())))?;
        check(host!(PMPI_Comm_free_keyval(&mut keyval)))
    }
}

entry! {
    #[blame(Nobody)]
    fn MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char) {
        check(host!(PMPI_Init(argc, argv))).and_then(|()| enter_world(&mut USERS.lock()))
    }

    #[blame(Nobody)]
    fn MPI_Init_thread(
        argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int,
    ) {
        check(host!(PMPI_Init_thread(argc, argv, required, provided))).and_then(|()| enter_world(&mut USERS.lock()))
    }

    #[blame(Nobody)]
    fn MPI_Finalize() {
        FINALIZING.store(true, Relaxed);
        if !is_open_mpi() && USERS.lock().sessions == 0 {
            progress::unhook();
        }
        check(host!(PMPI_Finalize()))?;
        leave(|users| users.world = false);
        Ok(())
    }

    #[cfg(sessions)]
    #[blame(Nobody)]
    fn MPI_Session_init(info: MPI_Info, handler: MPI_Errhandler, session: *mut MPI_Session) {
        check(host!(PMPI_Session_init(info, handler, session)))?;
        let mut users = USERS.lock();
        users.prepare()?;
        users.sessions += 1;
        Ok(())
    }

    #[cfg(sessions)]
    #[blame(Nobody)]
    fn MPI_Session_finalize(session: *mut MPI_Session) {
        if session.as_ref().is_some_and(|&session| session != HANDLES.session_null) {
            leave(|users| users.sessions = users.sessions.saturating_sub(1));
        }
        check(host!(PMPI_Session_finalize(session)))
    }
}
