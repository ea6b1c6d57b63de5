//! Requests of one-sided operations.
//!
//! Their handles are values that the host never makes, and every call that takes a request is
//! taken over to tell the two kinds apart. An operation that finished at issue gets one fixed
//! handle; any other gets a slot in a table.

mod arrays;
mod single;

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use onesided_c::*;
use parking_lot::Mutex;

use crate::entry::at;
use crate::failure::{Failure, Result, failure, status};
use crate::host::displaced;
use crate::host::handles::{Handle, REQUEST_NULL, STATUS_IGNORE, WIN_NULL};
use crate::host::sys::*;
use crate::runtime;
use crate::window::table::window;

/// One of the shim's requests, by its number.
#[derive(Clone, Copy, PartialEq)]
struct Request(usize);

/// An operation that had not finished at issue. Request `n` is in slot `n - 1`.
struct Pending {
    /// Null once the operation has ended.
    raw: *mut onesided_request,
    failure: Option<Failure>,
    win: MPI_Win,
}

// SAFETY: any thread may use a request or a handle, one thread at a time.
unsafe impl Send for Pending {}

struct Slots {
    all: Vec<Option<Pending>>,
    vacant: Vec<usize>,
}

static SLOTS: Mutex<Slots> = Mutex::new(Slots { all: Vec::new(), vacant: Vec::new() });

impl Request {
    const FINISHED: Self = Self(0);

    /// MPICH's tag for a request of no kind, just above `MPI_REQUEST_NULL`, and the room under it.
    const MPICH_FIRST: usize = 0x2C00_0001;
    const COUNT: usize = 0x03FF_FFFF;
    /// In the standard ABI a host's handle may be an integer or a pointer, and ours are neither.
    const FIRST: usize = Self::MPICH_FIRST | if cfg!(standard_abi) { 0xF0 << 48 } else { 0 };

    /// None for a request of the host. In Open MPI ours are odd, as no pointer to one is.
    #[inline(always)]
    fn of(handle: MPI_Request) -> Option<Self> {
        let bits = handle.bits();
        if cfg!(open_mpi) {
            (bits & 1 == 1).then_some(Self(bits >> 1))
        } else {
            Some(Self(bits.wrapping_sub(Self::FIRST))).filter(|request| request.0 < Self::COUNT)
        }
    }

    #[inline(always)]
    fn handle(self) -> MPI_Request {
        MPI_Request::from_bits(if cfg!(open_mpi) { self.0 << 1 | 1 } else { Self::FIRST + self.0 })
    }

    #[inline(never)]
    fn pending(raw: *mut onesided_request, win: MPI_Win) -> Result<Self> {
        let mut slots = SLOTS.lock();
        let slot = slots.vacant.pop().unwrap_or(slots.all.len());
        if slot + 1 == Self::COUNT {
            drop(slots);
            // Out of handles: the operation ends here instead.
            // SAFETY: the request is live, and ours.
            return status(unsafe { onesided_request_wait(Some(&mut { raw }), null()) })
                .map(|()| Self::FINISHED);
        }
        if slot == slots.all.len() {
            slots.all.push(None);
        }
        slots.all[slot] = Some(Pending { raw, failure: None, win });
        Ok(Self(slot + 1))
    }

    fn with<T>(self, action: impl FnOnce(&mut Pending) -> T) -> Option<T> {
        SLOTS.lock().all.get_mut(self.0.checked_sub(1)?)?.as_mut().map(action)
    }

    /// Whose error handler hears of the request's failure.
    fn win(self) -> MPI_Win {
        self.with(|pending| pending.win).unwrap_or(WIN_NULL)
    }

    /// Runs a test or a wait of the runtime, outside the table's lock, and tells whether the
    /// operation has ended. A failure that ends it is kept for `outcome`; a timeout is returned.
    fn advance(
        self,
        step: impl FnOnce(&mut *mut onesided_request) -> onesided_status,
    ) -> Result<bool> {
        let Some(mut raw) = self.with(|pending| pending.raw).filter(|raw| !raw.is_null()) else {
            return Ok(true);
        };
        let outcome = status(step(&mut raw));
        if !raw.is_null() {
            return outcome.map(|()| false);
        }
        self.with(|pending| (pending.raw, pending.failure) = (raw, outcome.err()));
        Ok(true)
    }

    /// Whether the operation has ended. It drives no progress, so looking at many costs little.
    fn has_ended(self) -> Result<bool> {
        // SAFETY: the request is live, and MPI lets one thread at a time complete it.
        Ok(self == Self::FINISHED || self.advance(|raw| unsafe { look_at_request(raw) })?)
    }

    /// As [`Self::has_ended`], but drives progress once before it says no.
    fn test(self) -> Result<bool> {
        Ok(self.has_ended()? || {
            runtime::poll_all();
            self.has_ended()?
        })
    }

    fn wait(self) -> Result {
        if self != Self::FINISHED {
            // SAFETY: the request is live, and MPI lets one thread at a time complete it.
            self.advance(|raw| unsafe { onesided_request_wait(Some(raw), null()) })?;
        }
        Ok(())
    }

    /// How the operation ended, with the window to blame if badly.
    fn outcome(self, keep: bool) -> std::result::Result<(), (Failure, MPI_Win)> {
        if self == Self::FINISHED {
            return Ok(());
        }
        let mut slots = SLOTS.lock();
        let Some(slot @ Some(_)) = slots.all.get_mut(self.0 - 1) else {
            return Err((failure!(REQUEST, "the request was completed or freed before"), WIN_NULL));
        };
        let failure =
            slot.as_ref().and_then(|pending| Some((pending.failure.clone()?, pending.win)));
        if !keep {
            *slot = None;
            slots.vacant.push(self.0 - 1);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Reports a request that has ended, as `call` does: fills its status, raises its failure, and
    /// frees it unless told to keep it. Gives the request's error code.
    ///
    /// # Safety
    /// `status` is a status, or the constant that stands for none.
    unsafe fn report(self, call: &str, keep: bool, status: *mut MPI_Status) -> std::ffi::c_int {
        if status != STATUS_IGNORE {
            // SAFETY: waiting on no request only writes an empty status.
            unsafe { displaced!(PMPI_Wait(&mut { REQUEST_NULL }, status)) };
        }
        match self.outcome(keep) {
            Ok(()) => MPI_SUCCESS,
            Err((failure, win)) => failure.raise(call, crate::failure::Blame::Window(win)),
        }
    }

    /// Drives the runtimes and the host until `done` says so.
    fn wait_until(self, mut done: &mut dyn FnMut() -> bool) -> Result {
        unsafe extern "C" fn ask(done: *mut c_void) -> bool {
            runtime::progress_if_several();
            // SAFETY: the context below.
            unsafe { (*done.cast::<&mut dyn FnMut() -> bool>())() }
        }
        let (world, what) = (&window(self.win())?.team.world, c"one of several requests");
        // SAFETY: `ask` takes this context, which outlives the call.
        status(unsafe {
            onesided_wait_until(
                Some(world),
                what.as_ptr(),
                Some(ask),
                (&raw mut done).cast(),
                null(),
            )
        })
    }
}

impl Drop for Pending {
    /// An operation that is still in flight goes on until its epoch ends.
    fn drop(&mut self) {
        // SAFETY: null, or a request that only this slot knows.
        unsafe { onesided_request_free(self.raw) };
    }
}

/// Starts an operation, and stores the handle of its request.
///
/// # Safety
/// `request` is null or a place for a handle.
#[inline(always)]
pub unsafe fn tracked(
    win: MPI_Win,
    request: *mut MPI_Request,
    start: impl FnOnce(&mut *mut onesided_request) -> Result,
) -> Result {
    // SAFETY: the caller's promise.
    let (request, mut raw) = (unsafe { at!(request) }, null_mut());
    *request = REQUEST_NULL;
    start(&mut raw)?;
    *request =
        if onesided_request_is_done(raw) { Request::FINISHED } else { Request::pending(raw, win)? }
            .handle();
    Ok(())
}
