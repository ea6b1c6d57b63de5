//! The local completion of one operation.

use std::task::{Context, Poll};

use super::window::Window;
use crate::error::{Error, Result};
use crate::health::Grace;
use crate::protocol::{Action, Ticket};
use crate::wait::{Awaited, Core, Wait};

/// Finishes when the operation's buffers are free again. Dropping it cancels nothing.
#[must_use]
pub struct Request(Option<Pending>);

struct Pending {
    window: Window,
    ticket: Ticket,
    rank: u32,
    action: Action,
    /// Begins when a poll finds the request unfinished, and some rank of its window dead.
    grace: Grace,
}

impl Pending {
    /// `Some` once the buffers are released.
    fn outcome(&self, core: &mut Core) -> Option<Result<()>> {
        self.window.request_outcome(self.rank as usize, self.ticket, core)
    }

    /// The operation may be stuck behind a lock that a dead rank held. Like a wait, a series of
    /// polls gives up on it after a while.
    #[cold]
    fn doubt(&mut self, death: &Error) {
        if self.grace.is_over() {
            self.window.give_up(self.rank as usize, death);
        }
    }
}

impl Request {
    /// A request that has finished.
    pub const DONE: Self = Self(None);

    #[inline(always)]
    pub(super) fn new(
        window: &Window,
        rank: usize,
        ticket: Option<Ticket>,
        action: Action,
    ) -> Self {
        Self(ticket.map(|ticket| Pending {
            window: window.clone(),
            ticket,
            rank: rank as u32,
            action,
            grace: Grace::default(),
        }))
    }

    /// Whether the buffers are known to be released. Drives no progress.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    /// Drives progress once, and says whether the request has finished.
    #[inline]
    pub fn test(&mut self) -> Result<bool> {
        let Some(pending) = &self.0 else { return Ok(true) };
        pending.window.runtime.poll();
        self.is_finished()
    }

    /// As [`Self::test`], but drives no progress: one [`World::poll`](super::World::poll) serves
    /// any number of requests.
    #[inline]
    pub fn is_finished(&mut self) -> Result<bool> {
        self.check(|_| {}).transpose().map(|done| done.is_some())
    }

    /// Waits until the request has finished.
    #[inline]
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        if self.is_done() { Ok(()) } else { self.wait_pending(wait) }
    }

    fn wait_pending(&mut self, wait: Wait) -> Result<()> {
        let Some(pending) = &self.0 else { return Ok(()) };
        let (window, rank) = (&pending.window, pending.rank as usize);
        let awaited = window.awaited(pending.action.name(), Some(rank));
        match window.runtime.wait_on_core(awaited, wait, |core| pending.outcome(core)) {
            Ok(outcome) => self.finish(outcome),
            Err(error) if error.is_resumable() => Err(error),
            Err(error) => {
                window.give_up(rank, &error);
                self.check(|_| {});
                Err(error)
            }
        }
    }

    /// As a future's `poll`.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let Some(pending) = &self.0 else { return Poll::Ready(Ok(())) };
        let runtime = pending.window.runtime.clone();
        runtime.poll();
        let waker = context.waker();
        let outcome = self.check(|core| {
            if !core.wakers.iter().any(|known| known.will_wake(waker)) {
                core.wakers.push(waker.clone());
            }
        });
        // Without a progress thread, or with a deadline to watch, the executor's polling has to do.
        let is_unattended = |pending: &Pending| pending.grace.has_begun() || !runtime.has_thread();
        if self.0.as_ref().is_some_and(is_unattended) {
            waker.wake_by_ref();
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// Waits until one request has finished, and returns the first such. `None` if there are none.
    pub fn wait_any(requests: &mut [&mut Self], wait: Wait) -> Result<Option<usize>> {
        let done = requests.iter().position(|request| request.is_done());
        let Some(Self(Some(first))) = requests.first().filter(|_| done.is_none()) else {
            return Ok(done);
        };
        let (window, rank) = (first.window.clone(), first.rank as usize);
        // The requests may belong to several runtimes, of which only one can ring the bell.
        let awaited =
            Awaited { silent: true, rank: None, ..window.awaited("wait_any", Some(rank)) };
        window.runtime.wait(awaited, wait, || {
            requests
                .iter_mut()
                .enumerate()
                .find_map(|(index, request)| Some(request.check(|_| {})?.map(|()| Some(index))))
        })?
    }

    /// `Some` if the request has finished. Otherwise runs `still_pending`, before that can change.
    fn check(&mut self, still_pending: impl FnOnce(&mut Core)) -> Option<Result<()>> {
        let Some(pending) = &mut self.0 else { return Some(Ok(())) };
        let mut death = None;
        let outcome = pending.window.runtime.with_core(|core| {
            let outcome = pending.outcome(core);
            if outcome.is_none() {
                still_pending(core);
                death = pending.window.first_death(core);
            }
            outcome
        });
        if let Some(death) = death {
            pending.doubt(&death);
        }
        outcome.map(|outcome| self.finish(outcome))
    }

    fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(pending) = self.0.take() else { return outcome };
        outcome.map_err(|error| pending.window.blame(pending.action.name(), error))
    }
}
