//! The local completion of one operation.

use std::task::{Context, Poll};

use super::window::Window;
use crate::error::{Error, Result};
use crate::health::Grace;
use crate::profile::Call;
use crate::protocol::{Action, Ticket};
use crate::wait::{Awaited, Core, Polling, Wait};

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
    polling: Polling,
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
            polling: Polling::default(),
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
        self.check().transpose().map(|done| done.is_some())
    }

    /// Waits until the request has finished.
    #[inline]
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        if self.is_done() { Ok(()) } else { self.wait_pending(wait) }
    }

    fn wait_pending(&mut self, wait: Wait) -> Result<()> {
        let Some(pending) = &self.0 else { return Ok(()) };
        let (window, rank) = (&pending.window, pending.rank as usize);
        let span = window.span(Call::WaitRequest, Some(rank));
        let awaited = window.awaited(pending.action.name(), Some(rank));
        let waited = window.runtime.wait_on_core(awaited, wait, |core| pending.outcome(core));
        drop(span);
        self.end_wait(waited)
    }

    /// As a future's `poll`, which waits and times out as the settings say.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let Some(pending) = &mut self.0 else { return Poll::Ready(Ok(())) };
        let Pending { window, ticket, rank, action, polling, .. } = pending;
        let (rank, waker) = (*rank as usize, context.waker());
        let awaited = window.awaited(action.name(), Some(rank));
        let outcome = |core: &mut Core| window.request_outcome(rank, *ticket, core);
        window.runtime.poll_future(polling, awaited, waker, outcome).map(|end| self.end_wait(end))
    }

    /// The outer error is the wait's, and the inner one the operation's.
    #[inline]
    fn end_wait(&mut self, waited: Result<Result<()>>) -> Result<()> {
        let error = match waited {
            Ok(outcome) => return self.finish(outcome),
            Err(error) => error,
        };
        if let Some(pending) = self.0.as_ref().filter(|_| !error.is_resumable()) {
            pending.window.give_up(pending.rank as usize, &error);
            self.check();
        }
        Err(error)
    }

    /// Waits until one request has finished, and returns the first such. `None` if there are none.
    pub fn wait_any(requests: &mut [&mut Self], wait: Wait) -> Result<Option<usize>> {
        let done = requests.iter().position(|request| request.is_done());
        let Some(Self(Some(first))) = requests.first().filter(|_| done.is_none()) else {
            return Ok(done);
        };
        let (window, rank) = (first.window.clone(), first.rank as usize);
        let _span = window.span(Call::WaitRequest, None);
        // The requests may belong to several runtimes, of which only one can ring the bell.
        let awaited =
            Awaited { silent: true, rank: None, ..window.awaited("wait_any", Some(rank)) };
        window.runtime.wait(awaited, wait, || {
            requests
                .iter_mut()
                .enumerate()
                .find_map(|(index, request)| Some(request.check()?.map(|()| Some(index))))
        })?
    }

    /// `Some` if the request has finished.
    fn check(&mut self) -> Option<Result<()>> {
        let Some(pending) = &mut self.0 else { return Some(Ok(())) };
        let mut death = None;
        let outcome = pending.window.runtime.with_core(|core| {
            let outcome = pending.outcome(core);
            if outcome.is_none() {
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
