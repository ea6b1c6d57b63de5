//! One rank's profile, which any thread may add to.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::call::Call;
use super::file::ProfileFile;
use super::format::{Record, Tally};
use super::sums::Sums;
use super::timeline::{Entry, Timeline};
use super::window::{Link, WindowProfile, named};
use crate::platform::{self, Mutex, QuickMutex};
use crate::protocol::Action;
use crate::transport::{Engine, RemoteRegion};

const EVENTS_PER_LINE: usize = 256;

/// Its locks are taken after the runtime's.
pub(crate) struct Profile {
    start: Instant,
    /// `None` once it has been written.
    file: Mutex<Option<ProfileFile>>,
    live: Mutex<FxHashMap<u64, Arc<WindowProfile>>>,
    sums: Mutex<Sums>,
    /// Those on no window.
    calls: QuickMutex<[Tally; Call::ALL.len()]>,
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
    Call(Call, Option<&'a WindowProfile>, Option<usize>),
    WaitFor(usize),
}

impl Profile {
    pub fn new(file: ProfileFile) -> Self {
        let (live, sums, waits, timeline) = Default::default();
        let (start, calls) = (file.start, QuickMutex::new([Tally::default(); _]));
        Self { start, file: Mutex::new(Some(file)), live, sums, calls, waits, timeline }
    }

    pub fn open_window(
        &self,
        id: u64,
        kind: &'static str,
        own: Arc<RemoteRegion>,
    ) -> Arc<WindowProfile> {
        let window = Arc::new(WindowProfile::new(id, kind, own));
        self.live.lock().insert(id, window.clone());
        window
    }

    /// To be called before the transport lets go of the window.
    pub fn close_window(&self, window: &WindowProfile, transport: &mut Engine) {
        if self.live.lock().remove(&window.id).is_some() {
            self.sums.lock().add(window.sum_up(Some(transport)));
        }
    }

    /// Times a call, on a window and a rank of the job if it has them.
    #[cold]
    pub fn call<'a>(
        &'a self,
        call: Call,
        window: Option<&'a WindowProfile>,
        rank: Option<usize>,
    ) -> Span<'a> {
        Span { profile: self, began: platform::now(), of: Subject::Call(call, window, rank) }
    }

    /// Times a wait for `rank`, which is part of some call.
    #[cold]
    pub fn wait_for(&self, rank: usize) -> Span<'_> {
        Span { profile: self, began: platform::now(), of: Subject::WaitFor(rank) }
    }

    /// Records an operation whose call ends now.
    #[inline]
    pub fn operation(
        &self,
        (window, began): (&WindowProfile, Instant),
        (action, rank, bytes): (Action, usize, usize),
        link: impl FnOnce() -> Link,
    ) {
        let (call, time, bytes) = (Call::of(action), between(began, platform::now()), bytes as u64);
        window.count_operation((call, time), (rank, bytes), link);
        self.timeline.offer(time, || {
            let (start, window) = (between(self.start, began), Some(window.id));
            Entry { call, start, time, window, rank: Some(rank), bytes: Some(bytes) }
        });
    }

    /// Sums up the windows that were never freed. Without the transport, some lock waits are left out.
    pub fn close_all(&self, mut transport: Option<&mut Engine>) {
        let live = std::mem::take(&mut *self.live.lock());
        live.values()
            .for_each(|window| self.sums.lock().add(window.sum_up(transport.as_deref_mut())));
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
            Subject::Call(call, window, rank) => {
                match window {
                    Some(window) => window.count_call(call, time),
                    None => profile.calls.lock()[call as usize].add(Tally::once(time)),
                }
                profile.timeline.offer(time, || {
                    let (start, window) =
                        (between(profile.start, self.began), window.map(|window| window.id));
                    Entry { call, start, time, window, rank, bytes: None }
                });
            }
        }
    }
}

#[inline]
fn between(start: Instant, end: Instant) -> u64 {
    (end - start).as_nanos() as u64
}
