//! One posting of a transfer: an operation for each remote region, and then its notification.
//!
//! The regions' channels keep no order among themselves, so the notification leaves only when all the
//! operations have ended. Whoever drives progress hears of that, so the program need make no call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::contact::Contact;
use super::source::Source;
use crate::error::{Error, ErrorKind, Result};
use crate::platform::{self, Mutex};
use crate::protocol::Ticket;
use crate::protocol::ledger::Depth;
use crate::transport::{Engine, OpenRegion};
use crate::wait::{Sleeper, Sleepers};

/// What all the postings of a transfer have in common.
pub(crate) struct Ends {
    pub contact: Arc<Contact>,
    /// The local regions that it touches.
    pub sources: Vec<Arc<Source>>,
    pub writes: bool,
}

/// Those that are under way. No other lock is taken under its own.
#[derive(Default)]
pub(crate) struct Flights {
    by_id: Mutex<FxHashMap<u64, Arc<Flight>>>,
    last_id: AtomicU64,
}

pub(crate) struct Flight {
    id: u64,
    ends: Arc<Ends>,
    /// Whether anybody but its own caller would miss it.
    is_owed: bool,
    start: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The operations that are not known to have ended. Only the last is watched.
    parts: Vec<Part>,
    /// Until it is in the outbox, and then its number there.
    payload: Option<Vec<u8>>,
    notification: Option<u64>,
    has_moved_all: bool,
    /// Whether a write was cut off, so that its owner may yet apply what had left.
    may_still_land: bool,
    failure: Option<Error>,
    is_untold: bool,
    post_time: Duration,
    /// Set when it is over.
    finish_time: Option<Duration>,
    sleepers: Sleepers,
}

struct Part {
    region: OpenRegion,
    ticket: Ticket,
    is_watched: bool,
}

impl Flights {
    /// Starts the operations, which are issued as `operations` yields them. After an error none was.
    pub fn launch<'a>(
        &self,
        (ends, payload): (&Arc<Ends>, Option<Vec<u8>>),
        operations: impl Iterator<Item = (&'a OpenRegion, Result<Option<Ticket>>)>,
        transport: &Engine,
    ) -> Result<Arc<Flight>> {
        let flight = Arc::new(Flight {
            id: self.last_id.fetch_add(1, Relaxed),
            ends: ends.clone(),
            is_owed: ends.writes || payload.is_some(),
            start: platform::now(),
            state: Mutex::new(State { payload, ..State::default() }),
        });
        let mut state = flight.state.lock();
        // A close or a revocation either finds it listed, or is seen by the checks.
        self.list(&flight);
        let checked = ends.contact.check();
        checked
            .and_then(|()| ends.sources.iter().try_for_each(|source| source.check()))
            .inspect_err(|_| self.strike(&flight))?;
        for (region, issued) in operations {
            match issued {
                Ok(None) => {}
                // Asking has the route do what it takes for the operation to end.
                Ok(Some(ticket)) => match transport.outcome(region, ticket, flight.depth()) {
                    Some(outcome) => flight.note_end(&mut state, outcome),
                    None => {
                        state.parts.push(Part { region: region.clone(), ticket, is_watched: false })
                    }
                },
                Err(error) => state.note(Err(error)),
            }
        }
        state.post_time = platform::now() - flight.start;
        self.advance(&flight, &mut state, transport);
        drop(state);
        Ok(flight)
    }

    fn list(&self, flight: &Arc<Flight>) {
        flight.ends.contact.flights.fetch_add(1, SeqCst);
        flight.ends.contact.owed_flights.fetch_add(flight.is_owed.into(), SeqCst);
        self.by_id.lock().insert(flight.id, flight.clone());
    }

    fn strike(&self, flight: &Flight) {
        let _dropped_unlocked = { self.by_id.lock().remove(&flight.id) };
        flight.ends.contact.owed_flights.fetch_sub(flight.is_owed.into(), SeqCst);
        flight.ends.contact.flights.fetch_sub(1, SeqCst);
    }

    /// For the news that something has ended for which a flight was waiting.
    pub(super) fn hear(&self, id: u64, transport: &Engine) {
        let flight = { self.by_id.lock().get(&id).cloned() };
        flight.iter().for_each(|flight| _ = self.is_over(flight, transport));
    }

    pub fn is_over(&self, flight: &Flight, transport: &Engine) -> bool {
        self.advance(flight, &mut flight.state.lock(), transport)
    }

    /// Takes every step that needs no wait. True if the flight is over.
    fn advance(&self, flight: &Flight, state: &mut State, transport: &Engine) -> bool {
        if state.finish_time.is_some() {
            return true;
        }
        if !flight.collect_parts(state, transport) {
            return false;
        }
        let contact = &flight.ends.contact;
        state.has_moved_all |= state.failure.is_none();
        if let Some(payload) = state.payload.take().filter(|_| state.has_moved_all) {
            let pushed = contact.outbox.lock().push(payload, Some(flight.id), transport);
            state.notification = pushed.as_ref().ok().copied();
            state.note(pushed.map(drop));
        }
        if let Some(number) = state.notification {
            let Some(outcome) = contact.outbox.lock().outcome(number) else { return false };
            state.note(outcome);
        }
        state.is_untold = flight.is_owed && state.failure.iter().any(|it| contact.note_loss(it));
        state.finish_time = Some(platform::now() - flight.start);
        state.sleepers.wake(transport);
        self.strike(flight);
        true
    }

    /// Fails a flight with `error`, unless all its data has moved. True if its local blocks are free.
    pub fn stop(&self, flight: &Flight, error: Error, transport: &Engine) -> bool {
        self.stop_locked(flight, &mut flight.state.lock(), error, transport)
    }

    fn stop_locked(
        &self,
        flight: &Flight,
        state: &mut State,
        error: Error,
        transport: &Engine,
    ) -> bool {
        if self.advance(flight, state, transport) || state.has_moved_all {
            return true;
        }
        state.note(Err(error));
        let mut is_free = true;
        state.parts.retain(|Part { region, ticket, .. }| {
            let is_stopped = transport.with_used_channel(region, |it| it.stop(*ticket));
            is_free &= is_stopped != Some(false);
            // What has left of a write still has to land.
            flight.ends.writes || is_stopped == Some(false)
        });
        if flight.ends.writes {
            let lines = state.parts.chunk_by(|one, next| one.region.peer.id == next.region.peer.id);
            lines.for_each(|parts| transport.end_loans(&parts[0].region.peer));
        }
        self.advance(flight, state, transport) || is_free
    }

    /// Keeps flights away from a region that is being revoked. True once none touches it.
    pub(super) fn recall(&self, source: &Arc<Source>, transport: &Engine) -> bool {
        source.is_revoked.store(true, SeqCst);
        let uses = |it: &&Arc<Flight>| it.ends.sources.iter().any(|it| Arc::ptr_eq(it, source));
        let users = Vec::from_iter(self.by_id.lock().values().filter(uses).cloned());
        let holds_on = |flight: &&Arc<Flight>| match (flight.state.try_lock(), source.check()) {
            (Some(mut state), Err(error)) => {
                !self.stop_locked(flight, &mut state, error, transport)
            }
            // Its caller may be copying.
            _ => true,
        };
        users.iter().filter(holds_on).count() == 0
    }
}

impl Flight {
    fn depth(&self) -> Depth {
        if self.ends.writes { Depth::Remote } else { Depth::Local }
    }

    /// True if all operations have ended. If not, there will be news.
    fn collect_parts(&self, state: &mut State, transport: &Engine) -> bool {
        while let Some(Part { region, ticket, is_watched }) = state.parts.last_mut() {
            if let Some(outcome) = transport.outcome(region, *ticket, self.depth()) {
                self.note_end(state, outcome);
                state.parts.pop();
            } else if std::mem::replace(is_watched, true)
                || transport
                    .with_used_channel(region, |it| it.watch(*ticket, self.depth(), self.id))
                    .is_some()
            {
                return false;
            }
        }
        true
    }

    fn note_end(&self, state: &mut State, outcome: Result<()>) {
        // Only the owner's own refusals show that it applies nothing more.
        let is_cut_off =
            |error: &Error| !matches!(error.kind(), ErrorKind::Revoked | ErrorKind::Range);
        state.may_still_land |= self.ends.writes && outcome.as_ref().is_err_and(is_cut_off);
        state.note(outcome);
    }

    pub fn may_still_land(&self) -> bool {
        self.state.lock().may_still_land
    }

    /// `Some` once it is over, for a caller that reports any failure.
    pub fn tell(&self) -> Option<Result<()>> {
        let mut state = self.state.lock();
        state.finish_time?;
        if std::mem::take(&mut state.is_untold) {
            self.ends.contact.tell_one();
        }
        Some(state.failure.clone().map_or(Ok(()), Err))
    }

    pub fn has_moved_all(&self) -> bool {
        self.state.lock().has_moved_all
    }

    /// How long it took to post, and to end.
    pub fn times(&self) -> (Duration, Option<Duration>) {
        let state = self.state.lock();
        (state.post_time, state.finish_time)
    }

    /// Has a future woken when it is over. False if it is already.
    pub fn wake_when_over(&self, sleeper: &Sleeper) -> bool {
        let mut state = self.state.lock();
        state.sleepers.add(sleeper);
        state.finish_time.is_none()
    }
}

impl State {
    /// The first failure is the likeliest cause of the rest.
    fn note(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }
}
