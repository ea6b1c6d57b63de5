//! The runtimes of this process: one over `MPI_COMM_WORLD`, and one for each communicator that
//! reaches beyond it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use onesided_c::*;
use parking_lot::RwLock;

use crate::failure::{Blame, Result, made, status};
use crate::host::handles::{BYTE, Handle};
use crate::host::progress;
use crate::host::sys::*;

/// How long the host's messages may stand still while the shim sleeps in a wait.
const HOST_POLL_PERIOD: Duration = Duration::from_micros(100);

/// In the order of their starts, which all processes agree on.
static RUNNING: RwLock<Vec<(u64, Box<onesided_world>)>> = RwLock::new(Vec::new());

/// Dropping it stops the runtime, which is collective.
pub struct Runtime(u64);

impl Runtime {
    /// Starts a runtime among the members of a communicator, and gives the group of them all.
    pub fn start(comm: MPI_Comm, rank: usize, size: usize) -> Result<(Self, Box<onesided_world>)> {
        unsafe extern "C" fn allgather(
            comm: *mut c_void,
            mine: *const c_void,
            all: *mut c_void,
            len: usize,
        ) -> c_int {
            let Ok(len) = c_int::try_from(len) else { return MPI_ERR_COUNT };
            // SAFETY: the runtime passes buffers of these lengths, and the context given below.
            unsafe {
                PMPI_Allgather(mine, len, BYTE, all, len, BYTE, MPI_Comm::from_bits(comm.bits()))
            }
        }
        unsafe extern "C" fn idle(_: *mut c_void) -> bool {
            progress::poll();
            true
        }
        static STARTED: AtomicU64 = AtomicU64::new(0);

        let (context, period) =
            (Handle::from_bits(comm.bits()), HOST_POLL_PERIOD.as_nanos() as u64);
        let everyone: Vec<_> = (0..size).collect();
        // SAFETY: each callback gets the context that it expects, and `everyone` has `size` ranks.
        let (root, group) = unsafe {
            let root =
                made(|out| onesided_init_with(None, rank, size, Some(allgather), context, out))?;
            status(onesided_set_idle_hook(Some(&root), period, Some(idle), null_mut()))?;
            let group =
                made(|out| onesided_subgroup(Some(&root), everyone.as_ptr(), size, 0, out))?;
            (root, group)
        };
        let id = STARTED.fetch_add(1, Relaxed);
        RUNNING.write().push((id, root));
        Ok((Self(id), group))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let mine = RUNNING.write().extract_if(.., |(id, _)| *id == self.0).next();
        mine.into_iter().for_each(stop);
    }
}

fn stop((_, root): (u64, Box<onesided_world>)) {
    // SAFETY: the handle is ours, and out of everyone's reach.
    if let Err(failure) = status(unsafe { onesided_finalize(Box::into_raw(root)) }) {
        failure.raise("stopping the runtime", Blame::Nobody);
    }
}

/// Stops the runtimes that windows or communicators, never freed, still hold.
pub fn stop_all() {
    let all = std::mem::take(&mut *RUNNING.write());
    all.into_iter().for_each(stop);
}

/// Does for every runtime what one test of a request does.
pub fn poll_all() {
    RUNNING.read().iter().for_each(|(_, root)| root.raw().poll());
}

/// A wait drives one runtime, but the requests that it waits for may belong to several.
pub fn progress_if_several() {
    if let running @ [_, _, ..] = &RUNNING.read()[..] {
        running.iter().for_each(|(_, root)| _ = root.raw().progress());
    }
}

/// Drives every runtime for the host's loop, and tells whether any had work.
///
/// One request is mostly followed by another, and a turn of the host's loop costs more than one of
/// ours, so this stays a little longer after any work.
#[cfg(any(open_mpi, async_hook))]
pub fn progress_all() -> bool {
    const IDLE_ROUNDS: usize = 32;
    const MOST_ROUNDS: usize = 512;
    let Some(running) = RUNNING.try_read() else { return false };
    let round = || {
        running.iter().fold(false, |any, (_, root)| {
            let mut progressed = false;
            onesided_progress(Some(root), Some(&mut progressed));
            any | progressed
        })
    };
    if !round() {
        return false;
    }
    let mut idle = 0;
    for _ in 0..MOST_ROUNDS {
        if round() {
            idle = 0;
        } else if idle < IDLE_ROUNDS {
            idle += 1;
            std::hint::spin_loop();
        } else {
            break;
        }
    }
    true
}
