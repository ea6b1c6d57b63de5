//! The local completion of one operation.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::window::Window;
use crate::agent::Import;
use crate::error::{Error, Result, ensure};
use crate::health::Grace;
use crate::profile::{CallKind, Span};
use crate::protocol::{Action, Ticket};
use crate::transport::{Channel, OpenRegion};
use crate::wait::{Awaited, Client, Polling, Runtime, Wait};

/// Finishes when the operation's buffers are free again. Dropping it cancels nothing.
#[must_use]
pub struct Request(Option<Pending>);

struct Pending {
    target: Aim,
    ticket: Ticket,
    action: Action,
    /// Where it begins in the target's memory, for the watchdog.
    offset: Option<isize>,
    /// Begins when a poll finds the request unfinished, and some rank of its window dead.
    grace: Grace,
    polling: Polling,
}

/// What an operation was aimed at.
#[derive(Clone)]
enum Aim {
    Rank(Window, u32),
    Handle(Arc<Import>),
}

impl Aim {
    #[inline]
    fn runtime(&self) -> &Runtime<dyn Client> {
        match self {
            Self::Rank(window, _) => &*window.runtime,
            Self::Handle(import) => &*import.agent().runtime,
        }
    }

    #[inline]
    fn region(&self) -> &OpenRegion {
        match self {
            Self::Rank(window, rank) => &window.parts[*rank as usize].region,
            Self::Handle(import) => &import.region,
        }
    }

    #[inline]
    fn awaited<'a>(&'a self, operation: &'a str) -> Awaited<'a> {
        let awaited = match self {
            Self::Rank(window, rank) => window.awaited(operation, Some(*rank as usize)),
            Self::Handle(import) => import.awaited(operation),
        };
        Awaited { peer: Some(&self.region().peer), ..awaited }
    }

    /// `Some` once the buffers are released.
    #[inline]
    fn outcome(&self, ticket: Ticket, action: Action) -> Option<Result<()>> {
        let region = self.region();
        self.runtime().transport.outcome(region, ticket, region.completion_of(action))
    }

    /// Fails in a forked child, where nothing of its parent's ever finishes.
    #[inline]
    fn check_process(&self) -> Result<()> {
        let is_own = self.runtime().process.is_current();
        ensure!(is_own, Resource, "a forked child has no part in its parent's requests");
        Ok(())
    }

    /// Times a wait for this operation `alone`, or for any of several.
    #[inline]
    fn span(&self, alone: bool) -> Option<Span<'_>> {
        match self {
            Self::Rank(window, rank) => {
                window.span(CallKind::WaitRequest, alone.then_some(*rank as usize))
            }
            Self::Handle(import) => import.span(CallKind::WaitRequest),
        }
    }

    /// Only a window's work can be stuck behind a third process that has died.
    fn first_death(&self) -> Option<Error> {
        let Self::Rank(window, _) = self else { return None };
        window.first_death()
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
        let (offset, grace, polling) = Default::default();
        Self { target, ticket, action, offset, grace, polling }
    }

    /// `Some` once the buffers are released.
    fn outcome(&self) -> Option<Result<()>> {
        self.target.outcome(self.ticket, self.action)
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
    pub(super) fn new(on: &Window, rank: usize, ticket: Option<Ticket>, action: Action) -> Self {
        Self(ticket.map(|ticket| Pending::new(Aim::Rank(on.clone(), rank as u32), ticket, action)))
    }

    #[inline(always)]
    pub(super) fn at(mut self, offset: isize) -> Self {
        self.0.iter_mut().for_each(|pending| pending.offset = Some(offset));
        self
    }

    pub(super) fn on_handle(import: &Arc<Import>, ticket: Option<Ticket>, action: Action) -> Self {
        Self(ticket.map(|ticket| Pending::new(Aim::Handle(import.clone()), ticket, action)))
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
        pending.target.check_process()?;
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
        pending.target.check_process()?;
        let span = pending.target.span(true);
        let awaited = pending.target.awaited(pending.action.name());
        let waited = pending.target.runtime().wait(awaited, wait, || pending.outcome());
        drop(span);
        self.end_wait(waited)
    }

    /// As a future's `poll`, which waits and times out as the settings say.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let Some(pending) = &mut self.0 else { return Poll::Ready(Ok(())) };
        let Pending { target, ticket, action, polling, .. } = pending;
        target.check_process()?;
        let waiter = (target.awaited(action.name()), context.waker());
        let request = (target.region(), *ticket, target.region().completion_of(*action));
        target.runtime().poll_request(polling, waiter, request).map(|end| self.end_wait(end))
    }

    /// Gives up the outcome. `keeper` keeps the buffers valid, and is dropped once they are free, by
    /// any thread. A flush or a close still reports a loss.
    pub fn detach(self, keeper: Box<dyn Send>) {
        self.keep(keeper);
    }

    /// Drops `keeper` once the buffers are free, whatever becomes of the request.
    pub(super) fn keep(&self, keeper: Box<dyn Send>) {
        let Some(Pending { ref target, ticket, .. }) = self.0 else { return };
        if target.check_process().is_ok() {
            let (runtime, mut keeper) = (target.runtime(), Some(keeper));
            let keep = |it: &mut Channel| keeper.take().map(|keeper| it.keep(ticket, keeper));
            runtime.with_used_channel(target.region(), keep);
            runtime.free_buffers();
        }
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
        target.check_process()?;
        let _span = target.span(false);
        // The requests may belong to several runtimes, of which only one can ring the bell.
        let awaited =
            Awaited { silent: true, rank: None, peer: None, ..target.awaited("wait_any") };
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
        if let Err(error) = pending.target.check_process() {
            return Some(Err(error));
        }
        let outcome = pending.outcome();
        if let Aim::Rank(window, rank) = &pending.target
            && window.observed
        {
            let place = (*rank as usize, pending.offset);
            window.note_test((pending.action, pending.ticket), place, outcome.is_some());
        }
        pending.target.runtime().leave(&pending.target.region().peer);
        if let Some(death) = outcome.is_none().then(|| pending.target.first_death()).flatten() {
            pending.doubt(&death);
        }
        outcome.map(|outcome| self.finish(outcome))
    }

    fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(pending) = self.0.take() else { return outcome };
        outcome.map_err(|error| pending.target.blame(pending.action.name(), error))
    }
}
