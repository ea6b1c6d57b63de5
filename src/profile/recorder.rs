//! One rank's profile, which any thread may add to.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::call::CallKind;
use super::file::ProfileFile;
use super::format::{Record, Tally};
use super::sums::Sums;
use super::timeline::{Entry, Timeline};
use super::window::{Link, Totals, WindowProfile, named};
use crate::config::{Route, Settings};
use crate::error::Result;
use crate::platform::{self, Mutex, QuickMutex};
use crate::protocol::Action;
use crate::transport::{Engine, RemoteRegion};

const EVENTS_PER_LINE: usize = 256;

/// Its locks are taken after the runtime's.
pub(crate) struct Profile {
    start: Instant,
    /// Whether it is for a file, and not for statistics alone.
    is_timed: bool,
    /// `None` once it has been written.
    file: Mutex<Option<ProfileFile>>,
    /// The windows that live, and the totals of those that are gone.
    windows: Mutex<(FxHashMap<u64, Arc<WindowProfile>>, Totals)>,
    sums: Mutex<Sums>,
    /// Those on no window.
    calls: QuickMutex<[Tally; CallKind::ALL.len()]>,
    waits: QuickMutex<FxHashMap<usize, Tally>>,
    timeline: Timeline,
}

/// Records the time until it is dropped.
pub(crate) struct Span<'a> {
    profile: &'a Profile,
    began: Instant,
    of: Subject<'a>,
}

enum Subject<'a> {
    CallKind(CallKind, Option<&'a WindowProfile>, Option<usize>),
    WaitFor(usize),
}

impl Profile {
    /// `None` unless the settings ask for a profile or for statistics. `job` names the file.
    pub fn new(settings: &Settings, job: u64, rank: (usize, usize)) -> Result<Option<Box<Self>>> {
        let create = |folder| ProfileFile::create(folder, job, rank, settings);
        let file = settings.profile.as_deref().map(create).transpose()?;
        let (windows, sums, waits, timeline) = Default::default();
        let (start, is_timed, file) = (platform::now(), file.is_some(), Mutex::new(file));
        let calls = QuickMutex::new([Tally::default(); _]);
        let profile = Self { start, is_timed, file, windows, sums, calls, waits, timeline };
        Ok((is_timed || settings.stats).then(|| Box::new(profile)))
    }

    pub fn open_window(
        &self,
        id: u64,
        kind: &'static str,
        own: Arc<RemoteRegion>,
    ) -> Arc<WindowProfile> {
        let window = Arc::new(WindowProfile::new(id, kind, own));
        self.windows.lock().0.insert(id, window.clone());
        window
    }

    /// To be called before the transport lets go of the window.
    pub fn close_window(&self, window: &WindowProfile, transport: &Engine) {
        self.close(window.id, Some(transport));
    }

    fn close(&self, id: u64, transport: Option<&Engine>) {
        let (live, gone) = &mut *self.windows.lock();
        if let Some(window) = live.remove(&id) {
            window.add_to(gone);
            self.sums.lock().add(window.sum_up(transport));
        }
    }

    pub fn totals(&self) -> Totals {
        let (live, gone) = &*self.windows.lock();
        let mut totals = *gone;
        live.values().for_each(|window| window.add_to(&mut totals));
        totals
    }

    /// The time, if calls are timed.
    #[inline]
    pub fn now(&self) -> Option<Instant> {
        self.is_timed.then(platform::now)
    }

    /// Times a call, on a window and a rank of the job if it has them.
    #[cold]
    pub fn call<'a>(
        &'a self,
        call: CallKind,
        window: Option<&'a WindowProfile>,
        rank: Option<usize>,
    ) -> Option<Span<'a>> {
        Some(Span { profile: self, began: self.now()?, of: Subject::CallKind(call, window, rank) })
    }

    /// Times a wait for `rank`, which is part of some call.
    #[cold]
    pub fn wait_for(&self, rank: usize) -> Option<Span<'_>> {
        Some(Span { profile: self, began: self.now()?, of: Subject::WaitFor(rank) })
    }

    /// Records an operation whose call ends now.
    #[inline]
    pub fn operation(
        &self,
        (window, began): (&WindowProfile, Option<Instant>),
        (action, rank, route, bytes): (Action, usize, Route, usize),
        link: impl FnOnce() -> Link,
    ) {
        let (call, bytes) = (CallKind::of(action), bytes as u64);
        let time = began.map_or(0, |began| between(began, platform::now()));
        window.count_operation((call, time), (rank, route, bytes), link);
        let Some(began) = began else { return };
        self.timeline.offer(time, |thread| {
            let (start, window) = (between(self.start, began), Some(window.id));
            let (call, rank, bytes) = (call.name(), Some(rank), Some(bytes));
            Entry { call, start, time, thread, window, rank, bytes }
        });
    }

    /// Sums up the windows that were never freed. Without the transport, some lock waits are left out.
    pub fn close_all(&self, transport: Option<&Engine>) {
        let live = Vec::from_iter(self.windows.lock().0.keys().copied());
        live.into_iter().for_each(|id| self.close(id, transport));
    }

    /// Writes the file, unless that has been done.
    pub fn write(&self) {
        let Some(file) = self.file.lock().take() else { return };
        let (time, shortest_event) =
            (between(self.start, platform::now()), self.timeline.shortest());
        let mut waits = Vec::from_iter(std::mem::take(&mut *self.waits.lock()));
        waits.sort_unstable_by_key(|(rank, _)| *rank);
        let calls = named(&*self.calls.lock());
        let totals =
            [Record::Run { time, shortest_event }, Record::Calls(calls), Record::Waits(waits)];
        let (sums, events) = (std::mem::take(&mut *self.sums.lock()), self.timeline.take());
        let events = events.chunks(EVENTS_PER_LINE).map(|events| Record::Events(events.into()));
        file.finish(
            totals.into_iter().chain(sums.into_records()).chain(events).chain([Record::End]),
        );
    }
}

impl Drop for Span<'_> {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        let (profile, time) = (self.profile, between(self.began, platform::now()));
        match self.of {
            Subject::WaitFor(rank) => {
                profile.waits.lock().entry(rank).or_default().add(Tally::once(time))
            }
            Subject::CallKind(call, window, rank) => {
                match window {
                    Some(window) => window.count_call(call, time),
                    None => profile.calls.lock()[call as usize].add(Tally::once(time)),
                }
                profile.timeline.offer(time, |thread| {
                    let (start, window) =
                        (between(profile.start, self.began), window.map(|window| window.id));
                    Entry { call: call.name(), start, time, thread, window, rank, bytes: None }
                });
            }
        }
    }
}

#[inline]
fn between(start: Instant, end: Instant) -> u64 {
    (end - start).as_nanos() as u64
}
