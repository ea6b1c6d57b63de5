//! The calls of another library in which a rank may be stuck, such as those of the shim's host.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::status::{Need, Stall};

/// One function of another library. Its calls are only counted, and the watchdog reads the counts.
pub struct ForeignCall {
    name: &'static str,
    role: Role,
    begun: AtomicU64,
    ended: AtomicU64,
    /// The tests that found nothing.
    missed: AtomicU64,
}

/// What the end of a [`ForeignCall`] shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The rank has made headway.
    Works,
    /// Nothing, since it may have waited for a poll.
    Waits,
    /// Nothing, and it may have found nothing.
    Tests,
}

impl ForeignCall {
    /// Reports call it `name`.
    pub const fn new(name: &'static str, role: Role) -> Self {
        let [begun, ended, missed] = [const { AtomicU64::new(0) }; 3];
        Self { name, role, begun, ended, missed }
    }

    /// What reports call it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Comes before the call.
    #[inline]
    pub fn begin(&self) {
        self.begun.fetch_add(1, Relaxed);
    }

    /// Comes after the call.
    #[inline]
    pub fn end(&self, found_nothing: bool) {
        if found_nothing { &self.missed } else { &self.ended }.fetch_add(1, Relaxed);
    }
}

/// What the last look found of one function.
pub(super) struct Sighting {
    call: &'static ForeignCall,
    ended: u64,
    missed: u64,
    /// The first and the latest look since which no call has got anywhere.
    run: Option<(Instant, Instant)>,
}

impl Sighting {
    pub fn new(call: &'static ForeignCall) -> Self {
        Self { call, ended: 0, missed: 0, run: None }
    }

    /// As [`Polls::look`](super::Polls::look).
    pub fn look(&mut self, now: Instant, pause: Duration) -> (bool, Option<(Stall, Instant)>) {
        let ForeignCall { name, role, .. } = *self.call;
        let [ended, missed, begun] =
            [&self.call.ended, &self.call.missed, &self.call.begun].map(|it| it.load(Relaxed));
        let has_ended = std::mem::replace(&mut self.ended, ended) != ended;
        let has_missed = std::mem::replace(&mut self.missed, missed) != missed;
        self.run.take_if(|(_, latest)| has_ended || (role == Role::Tests && now - *latest > pause));
        if has_missed || begun > ended + missed {
            self.run = Some((self.run.map_or(now, |(first, _)| first), now));
        }
        let stall = || Stall {
            is_poll: role == Role::Tests,
            ..Stall::new(name, name.into(), 0, Need::Elsewhere)
        };
        (has_ended && role == Role::Works, self.run.map(|(first, _)| (stall(), first)))
    }
}
