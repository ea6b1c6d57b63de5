//! The local completion of one operation.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::window::Window;
use crate::error::{Error, Result};
use crate::health::Grace;
use crate::profile::{CallKind, Span};
use crate::protocol::{Action, Ticket};
use crate::wait::{Awaited, Core, Polling, Runtime, Wait};

/// Finishes when the operation's buffers are free again. Dropping it cancels nothing.
#[must_use]
pub struct Request(Option<Pending>);

struct Pending {
    target: Aim,
    ticket: Ticket,
    action: Action,
    /// Begins when a poll finds the request unfinished, and some rank of its window dead.
    grace: Grace,
    polling: Polling,
}

/// Memory that was opened by a handle, as its requests see it.
pub(super) trait Opened: Send + Sync {
    fn runtime(&self) -> &Arc<Runtime>;
    fn awaited<'a>(&'a self, operation: &'a str) -> Awaited<'a>;
    /// `Some` once the operation has ended.
    fn outcome(&self, ticket: Ticket, action: Action, core: &mut Core) -> Option<Result<()>>;
}

/// What an operation was aimed at.
#[derive(Clone)]
enum Aim {
    Rank(Window, u32),
    Handle(Arc<dyn Opened>),
}

impl Aim {
    #[inline]
    fn runtime(&self) -> &Arc<Runtime> {
        match self {
            Self::Rank(window, _) => &window.runtime,
            Self::Handle(opened) => opened.runtime(),
        }
    }

    #[inline]
    fn awaited<'a>(&'a self, operation: &'a str) -> Awaited<'a> {
        match self {
            Self::Rank(window, rank) => window.awaited(operation, Some(*rank as usize)),
            Self::Handle(opened) => opened.awaited(operation),
        }
    }

    /// `Some` once the buffers are released.
    #[inline]
    fn outcome(&self, ticket: Ticket, action: Action, core: &mut Core) -> Option<Result<()>> {
        match self {
            Self::Rank(window, rank) => window.request_outcome(*rank as usize, ticket, core),
            Self::Handle(opened) => opened.outcome(ticket, action, core),
        }
    }

    /// Times a wait for this operation `alone`, or for any of several.
    #[inline]
    fn span(&self, alone: bool) -> Option<Span<'_>> {
        let Self::Rank(window, rank) = self else { return None };
        window.span(CallKind::WaitRequest, alone.then_some(*rank as usize))
    }

    /// Only a window's work can be stuck behind a third process that has died.
    fn first_death(&self, core: &Core) -> Option<Error> {
        let Self::Rank(window, _) = self else { return None };
        window.first_death(core)
    }

    fn give_up(&self, error: &Error) {
        if let Self::Rank(window, rank) = self {
            window.give_up(*rank as usize, error);
        }
    }

    fn blame(&self, operation: &str, error: Error) -> Error {
        match self {
            Self::Rank(window, _) => window.blame(operation, error),
            Self::Handle(_) => error.during(operation),
        }
    }
}

impl Pending {
    #[inline(always)]
    fn new(target: Aim, ticket: Ticket, action: Action) -> Self {
        Self { target, ticket, action, grace: Grace::default(), polling: Polling::default() }
    }

    /// `Some` once the buffers are released.
    fn outcome(&self, core: &mut Core) -> Option<Result<()>> {
        self.target.outcome(self.ticket, self.action, core)
    }

    /// The operation may be stuck behind a lock that a dead rank held. Like a wait, a series of
    /// polls gives up on it after a while.
    #[cold]
    fn doubt(&mut self, death: &Error) {
        if self.grace.is_over() {
            self.target.give_up(death);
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
        Self(
            ticket
                .map(|ticket| Pending::new(Aim::Rank(window.clone(), rank as u32), ticket, action)),
        )
    }

    pub(super) fn on_handle(opened: Arc<dyn Opened>, ticket: Ticket, action: Action) -> Self {
        Self(Some(Pending::new(Aim::Handle(opened), ticket, action)))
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
        pending.target.runtime().poll();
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
        let span = pending.target.span(true);
        let awaited = pending.target.awaited(pending.action.name());
        let waited =
            pending.target.runtime().wait_on_core(awaited, wait, |core| pending.outcome(core));
        drop(span);
        self.end_wait(waited)
    }

    /// As a future's `poll`, which waits and times out as the settings say.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let Some(pending) = &mut self.0 else { return Poll::Ready(Ok(())) };
        let Pending { target, ticket, action, polling, .. } = pending;
        let (awaited, waker) = (target.awaited(action.name()), context.waker());
        let outcome = |core: &mut Core| target.outcome(*ticket, *action, core);
        target.runtime().poll_future(polling, awaited, waker, outcome).map(|end| self.end_wait(end))
    }

    /// The outer error is the wait's, and the inner one the operation's.
    #[inline]
    fn end_wait(&mut self, waited: Result<Result<()>>) -> Result<()> {
        let error = match waited {
            Ok(outcome) => return self.finish(outcome),
            Err(error) => error,
        };
        if let Some(pending) = self.0.as_ref().filter(|_| !error.is_resumable()) {
            pending.target.give_up(&error);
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
        let target = first.target.clone();
        let _span = target.span(false);
        // The requests may belong to several runtimes, of which only one can ring the bell.
        let awaited = Awaited { silent: true, rank: None, ..target.awaited("wait_any") };
        target.runtime().wait(awaited, wait, || {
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
        let outcome = pending.target.runtime().with_core(|core| {
            let outcome = pending.outcome(core);
            if outcome.is_none() {
                death = pending.target.first_death(core);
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
        outcome.map_err(|error| pending.target.blame(pending.action.name(), error))
    }
}
