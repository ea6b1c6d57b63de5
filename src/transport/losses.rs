//! Operations that a target refused or that died with it, and who has been told.
//!
//! No call can use up a loss. Each thread hears of it at its next flush, each scope that was open
//! at the time hears at its end, and a request hears of its own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::platform::{self, ThreadId};
use crate::protocol::Ticket;
use crate::protocol::ledger::Depth;

/// A moment, as far as losses go.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Mark(u64);

/// Counts the losses of a whole engine, so that a look for new ones takes no lock.
#[derive(Clone, Default)]
pub(crate) struct LossClock(Arc<AtomicU64>);

impl LossClock {
    #[inline(always)]
    pub fn now(&self) -> Mark {
        Mark(self.0.load(Relaxed))
    }

    #[inline(always)]
    pub fn has_ticked(&self) -> bool {
        self.now() != Mark(0)
    }
}

#[derive(Default)]
pub(crate) struct Losses {
    /// The latest of operations without a request.
    plain: Option<Loss>,
    /// The latest of those with one, until that request has been told.
    requested: Option<(Ticket, Loss)>,
    of_requests: BTreeMap<Ticket, Error>,
    /// A refusal names no write, so it stands against all that were under way. By the last of
    /// those, the first.
    of_writes: BTreeMap<Ticket, (Ticket, Error)>,
    pub(super) cut: Option<Cut>,
}

/// Why a channel takes no more work.
pub(super) struct Cut {
    pub error: Error,
    /// By depth, the last ticket that had reached it.
    pub reached: [Ticket; 2],
    pub was_busy: bool,
    /// Whether it lost a write, a notification or a dropped request, and no call has said so yet.
    pub is_untold: bool,
}

struct Loss {
    error: Error,
    mark: Mark,
    told: Vec<ThreadId>,
}

impl Losses {
    #[cold]
    pub(super) fn record(&mut self, error: Error, request: Option<Ticket>, clock: &LossClock) {
        let mark = Mark(clock.0.fetch_add(1, Relaxed) + 1);
        let loss = |error| Loss { error, mark, told: Vec::new() };
        if let Some(request) = request {
            self.of_requests.entry(request).or_insert_with(|| error.clone());
            self.requested = Some((request, loss(error)));
        } else {
            // The first loss is the likeliest cause of the rest.
            let untold = self.plain.take().filter(|earlier| earlier.told.is_empty());
            self.plain = Some(loss(untold.map_or(error, |earlier| earlier.error)));
        }
    }

    #[cold]
    pub(super) fn doubt_writes(&mut self, tickets: RangeInclusive<Ticket>, error: Error) {
        self.of_writes.entry(*tickets.end()).or_insert((*tickets.start(), error));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.plain.is_none() && self.requested.is_none()
    }

    /// For a flush: fails if there is a loss that this thread has not heard of.
    #[inline]
    pub fn tell(&mut self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { self.tell_each() }
    }

    #[cold]
    fn tell_each(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for loss in self.iter() {
            let thread = platform::thread_id();
            if !loss.told.contains(&thread) {
                loss.told.push(thread);
                outcome = outcome.and(Err(loss.error.clone()));
            }
        }
        outcome
    }

    /// For a scope: fails if there has been a loss since it began.
    pub fn check_since(&mut self, mark: Mark) -> Result<()> {
        self.iter().find(|loss| loss.mark > mark).map_or(Ok(()), |loss| Err(loss.error.clone()))
    }

    /// For a finished request: fails if it was lost.
    #[inline]
    pub(super) fn tell_request(&mut self, request: Ticket, depth: Depth) -> Result<()> {
        if let Some(cut) = self.cut.as_mut().filter(|cut| request > cut.reached[depth as usize]) {
            cut.is_untold = false;
            return Err(cut.error.clone());
        }
        if depth == Depth::Remote
            && let Some((_, (first, error))) = self.of_writes.range(request..).next()
            && *first <= request
        {
            return Err(error.clone());
        }
        if self.of_requests.is_empty() {
            return Ok(());
        }
        self.requested.take_if(|(latest, _)| *latest == request);
        self.of_requests.remove(&request).map_or(Ok(()), Err)
    }

    /// For a flush outside any epoch: as [`Self::tell`], and fails for good once work was cut off.
    pub fn tell_all(&mut self) -> Result<()> {
        let told = self.tell();
        let Some(cut) = self.cut.as_mut().filter(|cut| cut.was_busy) else { return told };
        cut.is_untold = false;
        Err(cut.error.clone())
    }

    /// For a close: the loss that no request or flush has reported.
    pub fn untold(&self) -> Option<Error> {
        let refusal = self.plain.as_ref().filter(|loss| loss.told.is_empty());
        match self.cut.as_ref().filter(|cut| cut.was_busy) {
            Some(cut) => cut.is_untold.then(|| cut.error.clone()),
            None => refusal.map(|loss| loss.error.clone()),
        }
    }

    /// At the end of an epoch. Requests may outlive it, so they will still be told.
    pub fn forget(&mut self) {
        (self.plain, self.requested) = (None, None);
    }

    fn iter(&mut self) -> impl Iterator<Item = &mut Loss> {
        self.plain.iter_mut().chain(self.requested.iter_mut().map(|(_, loss)| loss))
    }
}
