//! Closing an epoch whatever its closure did, and resuming a close that had to be left.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use super::release::{Loans, await_release, briefly, is_refusal};
use crate::error::ensure;
use crate::platform::Mutex;
use crate::raw::{self, Assert, Close, Wait};
use crate::{Error, Result};

/// What one epoch of a window leaves for the next.
#[derive(Default)]
pub(super) struct Scopes {
    pub assumed: Assert,
    /// Set before a fence can let peers in, and cleared once they are seen to have left.
    exposed: AtomicBool,
    /// Set from before a start until its close has ended, which may be in a later call.
    started: AtomicBool,
    /// Closes that timed out, or that a panic put off. Each stays here until it has ended.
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
        loans: &Loans,
        body: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(body));
        // After a mere error the other ranks of a fence or a start still count on this one.
        let is_hurried = outcome.is_err() || (close.is_passive() && gave_up(&outcome));
        let closed = await_release(window, loans, || match is_hurried {
            true => self.close_in_a_hurry(window, close, loans),
            false => self.close(window, close),
        });
        conclude(outcome, closed)
    }

    /// Waits for a stalled peer only if that has borrowed buffers. The rest of the close is owed.
    #[cold]
    fn close_in_a_hurry(&self, window: &raw::Window, close: Close, loans: &Loans) -> Result<()> {
        let closed = self.close_with(window, close, &briefly(window));
        let only = if let Close::Unlock(rank) = close { Some(rank) } else { None };
        if loans.any() { window.drain(only) } else { closed }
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
        self.close_with(window, close, &const { Wait::new() })
    }

    #[inline]
    fn close_with(&self, window: &raw::Window, close: Close, wait: &Wait) -> Result<()> {
        let closed = close.call(window, wait);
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

/// Whether a body has panicked, or has passed on a wait's timeout or interrupt.
#[inline]
pub(super) fn gave_up<R>(outcome: &Outcome<R>) -> bool {
    !matches!(outcome, Ok(result) if !result.as_ref().is_err_and(Error::is_cut_short))
}

/// Ends a scope, given what its body did and how its close went.
#[inline]
pub(super) fn conclude<R>(outcome: Outcome<R>, closed: Result<()>) -> Result<R> {
    let value = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
    closed.map(|()| value)
}
