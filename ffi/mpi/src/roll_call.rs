//! Finds out whether every member of a communicator has the shim, without a hang if one has not.
//!
//! A time limit alone would not do, since a member may come to its window hours after the others.
//! But the hosts' own windows begin by making a communicator, and the same step here pairs up with
//! theirs. Once it is over all members have come, and those with the shim answer at once.

use std::ptr::null_mut;
use std::thread;
use std::time::{Duration, Instant};

use crate::blame::abort;
use crate::failure::Result;
use crate::group::Group;
use crate::host::sys::*;
use crate::host::{HANDLES, ask, check, host, rank_in};

/// After it has polled for `PAUSE`, a member sleeps that long between tests, `PAUSES` times. Unlike
/// a deadline, a count does not run out while the job is suspended.
const PAUSE: Duration = Duration::from_millis(1);
const PAUSES: usize = 5000;

/// Each member answers the next. One without the shim is stuck in its host, so the job ends.
pub fn take(comm: MPI_Comm, members: &Group) -> Result {
    let (rank, size) = (rank_in(comm)?, members.size()?);
    if size == 1 {
        return Ok(());
    }
    let (next, previous) = (((rank + 1) % size) as i32, ((rank + size - 1) % size) as i32);
    // SAFETY: the messages are empty, and the handles are live until they are freed here.
    unsafe {
        // Unlike a duplicate, this runs none of the program's attribute callbacks.
        let mut twin = ask(|out| host!(PMPI_Comm_create(comm, members.handle(), out)))?;
        let mut answers = [
            ask(|out| host!(PMPI_Irecv(null_mut(), 0, HANDLES.byte, previous, 0, twin, out)))?,
            ask(|out| host!(PMPI_Isend(null_mut(), 0, HANDLES.byte, next, 0, twin, out)))?,
        ];
        let (began, mut pauses) = (Instant::now(), 0);
        while ask(|done| host!(PMPI_Testall(2, answers.as_mut_ptr(), done, HANDLES.status_ignore)))?
            == 0
        {
            if began.elapsed() < PAUSE {
                thread::yield_now();
            } else if pauses < PAUSES {
                pauses += 1;
                thread::sleep(PAUSE);
            } else {
                let text = format!(
                    "cannot create a window: rank {previous} of its communicator has no shim; \
                     start every process that shares a window with `onesided run`"
                );
                abort(MPI_ERR_OTHER, &text);
            }
        }
        check(host!(PMPI_Comm_free(&mut twin)))
    }
}
