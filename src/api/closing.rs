//! Closing an epoch whatever its closure did, and resuming a close that had to be left.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::release::{is_unsettled, require_release};
use crate::raw::{self, Assert};
use crate::sync::is_resumable;
use crate::{Error, Result};

/// The call that ends an epoch.
#[derive(Clone, Copy)]
pub(super) enum Close {
    Unlock(usize),
    UnlockAll,
    Complete,
    Fence,
    Wait,
}

impl Close {
    /// Whether the call waits for other ranks to end epochs that reach this one.
    fn ends_exposure(self) -> bool {
        matches!(self, Self::Fence | Self::Wait)
    }

    #[inline]
    fn call(self, window: &raw::Window) -> Result<()> {
        match self {
            Self::Unlock(rank) => window.unlock(rank),
            Self::UnlockAll => window.unlock_all(),
            Self::Complete => window.complete(),
            Self::Fence => window.fence(Assert::NO_SUCCEED),
            Self::Wait => window.wait(),
        }
    }
}

/// What one epoch of a window leaves for the next.
#[derive(Default)]
pub(super) struct Scopes {
    pub assumed: Assert,
    /// Peers may have been let in, with no close on its way to show that they have left.
    pub exposed: AtomicBool,
    /// Closes that timed out, or that a panic skipped.
    owed: Mutex<Vec<Close>>,
    /// Whether `owed` has any, so that opening an epoch takes no mutex.
    in_debt: AtomicBool,
}

impl Scopes {
    /// Runs the body of an open epoch, and closes the epoch.
    #[inline]
    pub fn run<R>(
        &self,
        window: &raw::Window,
        close: Close,
        body: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.close(window, close, panic::catch_unwind(AssertUnwindSafe(body)))
    }

    #[inline]
    pub fn close<R>(
        &self,
        window: &raw::Window,
        close: Close,
        outcome: std::thread::Result<Result<R>>,
    ) -> Result<R> {
        let closed = if outcome.is_err() && close.ends_exposure() {
            // The panic is on its way to end the job, and must not wait for the other ranks.
            self.owe(close);
            window.drain(None)
        } else {
            close.call(window).inspect_err(|cause| self.note_failure(close, cause))
        };
        conclude(window, outcome, closed)
    }

    /// Makes the closes that earlier epochs still owe.
    #[inline]
    pub fn settle(&self, window: &raw::Window) -> Result<()> {
        if self.in_debt.load(Ordering::Relaxed) { self.repay(window) } else { Ok(()) }
    }

    #[cold]
    fn repay(&self, window: &raw::Window) -> Result<()> {
        while let Some(close) = self.oldest_owed() {
            close.call(window).inspect_err(|cause| self.note_failure(close, cause))?;
        }
        Ok(())
    }

    fn oldest_owed(&self) -> Option<Close> {
        let mut owed = self.owed.lock();
        self.in_debt.store(owed.len() > 1, Ordering::Relaxed);
        (!owed.is_empty()).then(|| owed.remove(0))
    }

    #[cold]
    fn owe(&self, close: Close) {
        let mut owed = self.owed.lock();
        owed.push(close);
        self.in_debt.store(true, Ordering::Relaxed);
    }

    #[cold]
    fn note_failure(&self, close: Close, cause: &Error) {
        if is_resumable(cause) {
            self.owe(close);
        } else if close.ends_exposure() {
            self.note_exposure(cause);
        }
    }

    #[cold]
    pub fn note_exposure(&self, cause: &Error) {
        self.exposed.fetch_or(is_unsettled(cause), Ordering::Relaxed);
    }
}

/// Ends a scope, given what its body did and how the wait for its buffers went.
#[inline]
pub(super) fn conclude<R>(
    window: &raw::Window,
    outcome: std::thread::Result<Result<R>>,
    drained: Result<()>,
) -> Result<R> {
    if let Err(cause) = &drained {
        require_release(window, cause);
    }
    let value = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
    drained.map(|()| value)
}
