//! Closing an epoch whatever its closure did, and resuming a close that had to be left.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use super::release::{await_release, is_refusal};
use crate::Result;
use crate::error::ensure;
use crate::platform::Mutex;
use crate::raw::{self, Assert, Wait};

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

    /// Never ends a later epoch. A second unlock would, if another thread has locked since. No
    /// other kind of epoch opens while the close of its like is owed.
    fn resume(self, window: &raw::Window) -> Result<()> {
        match self {
            Self::Unlock(_) | Self::UnlockAll => window.finish_closes(),
            _ => self.call(window),
        }
    }
}

/// What one epoch of a window leaves for the next.
#[derive(Default)]
pub(super) struct Scopes {
    pub assumed: Assert,
    /// Set before a fence can let peers in, and cleared once they are seen to have left.
    exposed: AtomicBool,
    /// Set from before a start until its close has ended, which may be in a later call.
    started: AtomicBool,
    /// Closes that timed out, or that a panic skipped. Each stays here until it has ended.
    owed: Mutex<VecDeque<Close>>,
    /// Whether `owed` has any, so that opening an epoch takes no mutex.
    in_debt: AtomicBool,
    /// The turn to make the owed closes. Nobody blocks on it.
    repaying: Mutex<()>,
}

impl Scopes {
    /// Opens a fence epoch. After a failure, the other ranks may be in it all the same.
    #[inline]
    pub fn open_fence(&self, window: &raw::Window) -> Result<()> {
        self.settle(window)?;
        self.exposed.store(true, Ordering::Relaxed);
        let assumed = self.assumed & (Assert::NO_STORE | Assert::NO_PUT);
        window.fence(Assert::NO_PRECEDE | assumed).inspect_err(|cause| {
            // The ranks have met, so this one's fences would no longer pair with theirs.
            if is_refusal(cause) {
                self.owe(Close::Fence);
            }
        })
    }

    /// Opens a start epoch, for one of the threads that race for it.
    #[inline]
    pub fn open_start(&self, window: &raw::Window, targets: &[usize]) -> Result<()> {
        self.settle(window)?;
        let taken = self.started.swap(true, Ordering::Acquire);
        ensure!(!taken, Epoch, "start: a start epoch is open; complete it first");
        let opened = window.start(targets, self.assumed & Assert::NO_CHECK);
        opened.inspect_err(|_| self.started.store(false, Ordering::Release))
    }

    /// Fails unless every peer that can reach this rank's memory needs its lock to do so.
    pub fn check_unexposed(&self, window: &raw::Window) -> Result<()> {
        self.settle(window)?;
        ensure!(
            !self.exposed.load(Ordering::Relaxed) && !window.open_epochs().post,
            Epoch,
            "peers may still reach this rank's memory through a fence or post that failed; \
             repeat the fence, or copy the data through `local`"
        );
        Ok(())
    }

    /// Runs the body of an open access epoch, and closes the epoch.
    #[inline]
    pub fn run<R>(
        &self,
        window: &raw::Window,
        close: Close,
        body: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(body));
        let closed = await_release(window, || match close {
            // The panic is on its way to end the job, and must not wait for the other ranks.
            Close::Fence if outcome.is_err() => {
                self.owe(close);
                window.drain(None)
            }
            _ => self.close(window, close),
        });
        conclude(outcome, closed)
    }

    /// Closes a post whose body has ended. It has borrowed no buffers.
    #[inline]
    pub fn end_post<R>(&self, window: &raw::Window, outcome: Outcome<R>) -> Result<R> {
        if outcome.is_err() {
            self.owe(Close::Wait);
            return conclude(outcome, Ok(()));
        }
        conclude(outcome, self.close(window, Close::Wait))
    }

    #[inline]
    pub fn close(&self, window: &raw::Window, close: Close) -> Result<()> {
        let closed = close.call(window);
        if !self.has_ended(close, &closed) {
            self.owe(close);
        }
        closed
    }

    /// Takes note of how a close went. False if it has yet to be resumed.
    #[inline]
    fn has_ended(&self, close: Close, closed: &Result<()>) -> bool {
        match (close, closed) {
            (_, Err(cause)) if cause.is_resumable() => return false,
            (Close::Complete, _) => self.started.store(false, Ordering::Release),
            (Close::Fence, _) if closed.as_ref().err().is_none_or(is_refusal) => {
                self.exposed.store(false, Ordering::Relaxed);
            }
            _ => {}
        }
        true
    }

    /// Makes the closes that earlier epochs still owe.
    #[inline]
    pub fn settle(&self, window: &raw::Window) -> Result<()> {
        if self.in_debt.load(Ordering::Acquire) { self.repay(window) } else { Ok(()) }
    }

    #[cold]
    fn repay(&self, window: &raw::Window) -> Result<()> {
        let mut turn = None;
        window.world().wait_until("closing an earlier epoch", Wait::new(), || {
            turn = self.repaying.try_lock();
            Ok(turn.is_some())
        })?;
        let oldest = || self.owed.lock().front().copied();
        while let Some(close) = oldest() {
            let closed = close.resume(window);
            if self.has_ended(close, &closed) {
                let mut owed = self.owed.lock();
                owed.pop_front();
                self.in_debt.store(!owed.is_empty(), Ordering::Release);
            }
            closed?;
        }
        Ok(())
    }

    #[cold]
    fn owe(&self, close: Close) {
        let mut owed = self.owed.lock();
        owed.push_back(close);
        self.in_debt.store(true, Ordering::Release);
    }
}

/// What a scope's body returned, or its panic.
type Outcome<R> = std::thread::Result<Result<R>>;

/// Ends a scope, given what its body did and how its close went.
#[inline]
pub(super) fn conclude<R>(outcome: Outcome<R>, closed: Result<()>) -> Result<R> {
    let value = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
    closed.map(|()| value)
}
