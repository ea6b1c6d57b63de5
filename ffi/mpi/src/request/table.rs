//! The handles of requests.
//!
//! They are values that the host never makes, and every call that takes a request is
//! taken over to tell the two kinds apart. An operation that finished at issue gets one fixed
//! handle; any other gets a slot in a table.

use onesided::raw::{self, Wait};
use parking_lot::Mutex;
use slab::Slab;

use crate::entry::at;
use crate::failure::{Failure, Result, failure};
use crate::host::sys::*;
use crate::host::{HANDLES, Handle, host};
use crate::runtime;
use crate::window::{OnWindow, window};

/// The runtime's request for an operation, unless that has ended.
pub type Started = Option<Box<raw::Request>>;

/// One of the shim's requests, by its number.
#[derive(Clone, Copy, PartialEq)]
pub struct Request(pub usize);

/// An operation that had not finished at issue. Request `n` is in slot `n - 1`.
struct Pending {
    raw: Started,
    failure: Option<Failure>,
    win: MPI_Win,
}

// SAFETY: any thread may use a request or a handle, one thread at a time.
unsafe impl Send for Pending {}

impl Pending {
    /// Takes the outcome of a test or a wait, and tells whether the operation has ended. A failure
    /// that ends it is kept, and a timeout is returned.
    fn note(&mut self, outcome: onesided::Result<()>) -> Result<bool> {
        if self.raw.take_if(|raw| raw.is_done()).is_none() {
            return Ok(outcome.map(|()| false)?);
        }
        self.failure = outcome.err().map(Failure::from);
        Ok(true)
    }
}

static SLOTS: Mutex<Slab<Pending>> = Mutex::new(Slab::new());

impl Request {
    pub const FINISHED: Self = Self(0);

    /// MPICH's tag for a request of no kind, just above `MPI_REQUEST_NULL`, and the room under it.
    pub const MPICH_FIRST: usize = 0x2C00_0001;
    pub const COUNT: usize = 0x03FF_FFFF;
    /// In the standard ABI a host's handle may be an integer or a pointer, and ours are neither.
    const FIRST: usize = Self::MPICH_FIRST | if cfg!(standard_abi) { 0xF0 << 48 } else { 0 };

    /// None for a request of the host. In Open MPI ours are odd, as no pointer to one is.
    #[inline(always)]
    pub fn of(handle: MPI_Request) -> Option<Self> {
        let bits = handle.bits();
        if cfg!(open_mpi) {
            (bits & 1 == 1).then_some(Self(bits >> 1))
        } else {
            Some(Self(bits.wrapping_sub(Self::FIRST))).filter(|request| request.0 < Self::COUNT)
        }
    }

    #[inline(always)]
    pub fn handle(self) -> MPI_Request {
        MPI_Request::from_bits(if cfg!(open_mpi) { self.0 << 1 | 1 } else { Self::FIRST + self.0 })
    }

    #[inline(never)]
    fn pending(mut raw: Box<raw::Request>, win: MPI_Win) -> Result<Self> {
        let mut slots = SLOTS.lock();
        if slots.vacant_key() + 1 == Self::COUNT {
            drop(slots);
            // Out of handles: the operation ends here instead.
            return Ok(raw.wait(Wait::new()).map(|()| Self::FINISHED)?);
        }
        Ok(Self(slots.insert(Pending { raw: Some(raw), failure: None, win }) + 1))
    }

    fn with<T>(self, action: impl FnOnce(&mut Pending) -> T) -> Option<T> {
        let slot = self.0.checked_sub(1)?;
        SLOTS.lock().get_mut(slot).map(action)
    }

    /// Whose error handler hears of the request's failure.
    pub fn win(self) -> MPI_Win {
        self.with(|pending| pending.win).unwrap_or(HANDLES.win_null)
    }

    /// Whether the operation has ended. It drives no progress, so looking at many costs little.
    pub fn has_ended(self) -> Result<bool> {
        let look = |pending: &mut Pending| {
            let outcome = pending.raw.as_mut()?.is_finished();
            Some(pending.note(outcome.map(drop)))
        };
        self.with(look).flatten().unwrap_or(Ok(true))
    }

    /// As [`Self::has_ended`], but drives progress once before it says no.
    pub fn test(self) -> Result<bool> {
        Ok(self.has_ended()? || {
            runtime::poll_all();
            self.has_ended()?
        })
    }

    /// It waits outside the table's lock. MPI lets one thread at a time complete a request.
    pub fn wait(self) -> Result {
        let Some(mut raw) = self.with(|pending| pending.raw.take()).flatten() else {
            return Ok(());
        };
        let outcome = raw.wait(Wait::new());
        let note = |pending: &mut Pending| {
            pending.raw = Some(raw);
            pending.note(outcome)
        };
        self.with(note).transpose().map(drop)
    }

    /// How the operation ended, with the window to blame if badly.
    fn outcome(self, keep: bool) -> std::result::Result<(), (Failure, MPI_Win)> {
        if self == Self::FINISHED {
            return Ok(());
        }
        let mut slots = SLOTS.lock();
        let Some(pending) = slots.get(self.0 - 1) else {
            let stale = failure!(REQUEST, "the request was completed or freed before");
            return Err((stale, HANDLES.win_null));
        };
        let failure = pending.failure.clone().map(|failure| (failure, pending.win));
        if !keep {
            slots.remove(self.0 - 1);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Reports a request that has ended, as `call` does: fills its status, raises its failure, and
    /// frees it unless told to keep it. Gives the request's error code.
    ///
    /// # Safety
    /// `status` is a status, or the constant that stands for none.
    pub unsafe fn report(self, call: &str, keep: bool, status: *mut MPI_Status) -> std::ffi::c_int {
        if status != HANDLES.status_ignore {
            // SAFETY: waiting on no request only writes an empty status.
            unsafe { host!(PMPI_Wait(&mut { HANDLES.request_null }, status)) };
        }
        match self.outcome(keep) {
            Ok(()) => MPI_SUCCESS,
            Err((failure, win)) => failure.raise(call, OnWindow(win)),
        }
    }

    /// Drives the runtimes and the host until `done` says so.
    pub fn wait_until(self, done: &mut dyn FnMut() -> bool) -> Result {
        let ask = || {
            runtime::progress_if_several();
            Ok(done())
        };
        let world = &window(self.win())?.team.world;
        Ok(world.wait_until("one of several requests", Wait::new(), ask)?)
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
    start: impl FnOnce(&mut Started) -> Result,
) -> Result {
    // SAFETY: the caller's promise.
    let (request, mut raw) = (unsafe { at!(request) }, None);
    let started = start(&mut raw)
        .and_then(|()| raw.map_or(Ok(Request::FINISHED), |raw| Request::pending(raw, win)));
    *request = started.as_ref().map_or_else(|_| HANDLES.request_null, |started| started.handle());
    started.map(drop)
}
