//! Finds out what holds this rank up when it is in no wait: polls in vain, or another library.

use std::time::{Duration, Instant};

use super::foreign::{ForeignCall, Sighting};
use super::polls::Polls;
use super::status::Stall;

/// Looks are 200 ms apart, so a shorter gap between polls does not show.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Lookout {
    /// A rank that has not polled for this long has given up.
    pause: Duration,
    foreign: Vec<Sighting>,
    /// When the rank last made headway.
    pub headway: Option<Instant>,
}

impl Lookout {
    pub fn new(limit: Duration) -> Self {
        Self { pause: SHORTEST_PAUSE.max(limit / 2), foreign: Vec::new(), headway: None }
    }

    pub fn watch(&mut self, calls: &[&'static ForeignCall]) {
        self.foreign = calls.iter().copied().map(Sighting::new).collect();
    }

    /// Each foreign call that has not returned, and the most telling poll, with their beginnings.
    pub fn look(&mut self, polls: &Polls, now: Instant) -> Vec<(Stall, Instant)> {
        let foreign = self.foreign.iter_mut().map(|sighting| sighting.look(now, self.pause));
        let mut found = Vec::new();
        for (has_headway, stall) in [polls.look(now, self.pause)].into_iter().chain(foreign) {
            self.headway = has_headway.then_some(now).or(self.headway);
            found.extend(stall);
        }
        let (polls, mut calls): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(it, _)| it.is_poll);
        let poll = polls.into_iter().next();
        calls.extend(poll.map(|(stall, first)| (stall, first.max(self.headway.unwrap_or(first)))));
        // What has been seen only once may be over in a moment.
        calls.retain(|(_, start)| *start < now);
        calls
    }
}
