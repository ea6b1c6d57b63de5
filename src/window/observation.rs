//! Tells the profile what a window does, if the settings ask for one or for statistics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::backing::Backing;
use super::part::Part;
use super::state::WindowState;
use crate::config::Route;
use crate::error::Result;
use crate::health::LONGEST_WORD;
use crate::profile::{CallKind, Link, Span};
use crate::protocol::Action;
use crate::transport::{Access, LockWaits};

impl Backing {
    /// What a profile calls a window over it.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Allocate(_) => "allocated",
            Self::Shared(_) => "shared",
            Self::Dynamic => "dynamic",
            Self::Borrowed { .. } | Self::Addresses(_) | Self::Refuse(_) => "exposed",
        }
    }
}

impl WindowState {
    /// Times a call on `rank`, until the result is dropped.
    #[inline(always)]
    pub(crate) fn span(&self, call: CallKind, rank: Option<usize>) -> Option<Span<'_>> {
        if self.observed { self.begin_span(call, rank) } else { None }
    }

    /// Runs a call that is on no one rank. It is timed, and its errors get its name.
    #[inline(always)]
    pub(super) fn call<R>(&self, call: CallKind, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let _span = self.span(call, None);
        work().map_err(|error| self.blame(call.name(), error))
    }

    /// As [`Self::span`], for a call so quick that carrying one would show.
    #[inline(always)]
    pub(super) fn timed<R>(&self, call: CallKind, rank: usize, work: impl FnOnce() -> R) -> R {
        if self.observed { self.time(call, rank, work) } else { work() }
    }

    #[cold]
    #[inline(never)]
    fn time<R>(&self, call: CallKind, rank: usize, work: impl FnOnce() -> R) -> R {
        let _span = self.begin_span(call, Some(rank));
        work()
    }

    #[cold]
    fn begin_span(&self, call: CallKind, rank: Option<usize>) -> Option<Span<'_>> {
        let (profile, window) = self.runtime.profile.as_ref().zip(self.profile.as_deref())?;
        // Programs make millions of such flushes, each quicker than a look at the clock.
        if call.is_flush() && self.has_nothing_to_flush(rank) {
            window.count_untimed(call);
            return None;
        }
        let rank = rank.filter(|&rank| rank < self.size()).map(|rank| self.members.get(rank));
        profile.call(call, Some(window), rank)
    }

    fn has_nothing_to_flush(&self, rank: Option<usize>) -> bool {
        match rank.and_then(|rank| self.parts.get(rank)) {
            Some(part) => part.region.is_direct() || !part.unflushed.load(Relaxed),
            None => self.unflushed.is_empty(),
        }
    }

    /// The start of an operation's call, if that is of interest.
    #[inline(always)]
    pub(crate) fn begin_operation(&self) -> Option<Instant> {
        if self.observed { self.runtime.profile.as_ref()?.now() } else { None }
    }

    #[inline(always)]
    pub(crate) fn end_operation(
        &self,
        began: Option<Instant>,
        part: &Part,
        action: Action,
        len: usize,
    ) {
        if self.observed {
            self.record_operation(began, part, action, len);
        }
    }

    #[cold]
    fn record_operation(&self, began: Option<Instant>, part: &Part, action: Action, len: usize) {
        // Lists and batches tell the watchdog nothing on their way here.
        if !action.fetches() || len > LONGEST_WORD {
            self.note_headway();
        }
        if let (Some(profile), Some(window)) = (&self.runtime.profile, &self.profile) {
            let (rank, route) = (self.members.get(part.rank), part.region.route_of(action));
            profile.operation((window, began), (action, rank, route, len), || self.link(part));
        }
    }

    /// Notes a lock that is taken, with the `waits` that the transport does not see.
    #[cold]
    pub(super) fn record_lock(&self, rank: usize, waits: LockWaits) {
        if let Some(profile) = &self.profile {
            profile.count_lock(self.members.get(rank), waits, || self.link(&self.parts[rank]));
        }
    }

    fn link(&self, part: &Part) -> Link {
        let distance = self.runtime.ranks.host.distance(self.members.get(part.rank));
        let (terms, is_mapped) = (self.agreed.terms, part.region.route() == Route::Mapped);
        let could_be =
            terms.access_from(distance, true).intersects(Access::COPY | Access::ATTACHED);
        let reason = terms.route(distance, is_mapped).1;
        Link { region: part.region.clone(), reason, mappable: could_be && !is_mapped }
    }
}
