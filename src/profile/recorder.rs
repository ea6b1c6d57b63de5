//! One rank's profile, which any thread may add to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::call::CallKind;
use super::file::ProfileFile;
use super::format::{Record, Tally};
use super::sites::Sites;
use super::sums::Sums;
use super::timeline::{self, Entry, Timeline};
use super::usual::Usual;
use super::window::{Link, Totals, WindowProfile, named};
use crate::config::{Route, Settings};
use crate::error::Result;
use crate::platform::{self, Mutex, QuickMutex};
use crate::protocol::Action;
use crate::transport::{Engine, RemoteRegion};

const EVENTS_PER_LINE: usize = 256;
/// The timeline is most of a file, so those that are written while the job runs have less of it.
const EVENTS_WHILE_RUNNING: usize = 256;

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
    spans: QuickMutex<Spans>,
    timeline: Timeline,
    sites: Sites,
}

/// What is known of the calls that are no operations, and of the waits.
#[derive(Clone, Default)]
struct Spans {
    open: Slab<Open>,
    /// Those on no window.
    calls: FxHashMap<CallKind, Tally>,
    waits: FxHashMap<usize, Tally>,
    usual: Usual,
}

/// A span that has not ended.
#[derive(Clone, Copy)]
struct Open {
    began: Instant,
    thread: u32,
    of: Subject,
}

#[derive(Clone, Copy)]
enum Subject {
    Call { call: CallKind, window: Option<u64>, rank: Option<usize> },
    WaitFor(usize),
}

/// Records the time until it is dropped.
pub(crate) struct Span<'a> {
    profile: &'a Profile,
    window: Option<&'a WindowProfile>,
    key: usize,
}

impl Profile {
    /// `None` unless the settings ask for a profile or for statistics. `job` names the file, and
    /// `place` is the rank and the job's size, which an agent does not have.
    pub fn new(
        settings: &Settings,
        job: u64,
        place: Option<(usize, usize)>,
    ) -> Result<Option<Box<Self>>> {
        let create = |folder| ProfileFile::create(folder, job, place, settings);
        let file = settings.profile.as_deref().map(create).transpose()?;
        let (windows, sums, spans, timeline, sites) = Default::default();
        let (start, is_timed, file) = (platform::now(), file.is_some(), Mutex::new(file));
        let profile = Self { start, is_timed, file, windows, sums, spans, timeline, sites };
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

    /// Notes that the window is made where the calling thread is.
    pub fn locate(&self, window: &WindowProfile) {
        if self.is_timed {
            window.set_made_at(self.sites.look());
        }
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
        self.begin(Subject::Call { call, window: window.map(|window| window.id), rank }, window)
    }

    /// Times a wait for `rank`, which is part of some call.
    #[cold]
    pub fn wait_for(&self, rank: usize) -> Option<Span<'_>> {
        self.begin(Subject::WaitFor(rank), None)
    }

    fn begin<'a>(&'a self, of: Subject, window: Option<&'a WindowProfile>) -> Option<Span<'a>> {
        let open = Open { began: self.now()?, thread: timeline::thread(), of };
        Some(Span { profile: self, window, key: self.spans.lock().open.insert(open) })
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
        self.timeline.offer(time, || {
            let (start, thread) = (between(self.start, began), timeline::thread());
            let (window, rank, bytes) = (Some(window.id), Some(rank), Some(bytes));
            Entry { call: call.name(), start, time, thread, window, rank, bytes }
        });
        self.sites.offer(call, time);
    }

    /// Sums up the windows that were never freed. Without the transport, some lock waits are left out.
    pub fn close_all(&self, transport: Option<&Engine>) {
        let live = Vec::from_iter(self.windows.lock().0.keys().copied());
        live.into_iter().for_each(|id| self.close(id, transport));
    }

    /// Writes the figures so far, in case the process is ended, unless the last have been written.
    pub fn save(&self, transport: &Engine) {
        let (mut records, unfinished) = self.records(Some(transport), EVENTS_WHILE_RUNNING);
        records.push(Record::Unfinished(unfinished));
        self.file.lock().iter_mut().for_each(|file| file.save(&records));
    }

    /// Writes the last figures, unless that has been done.
    pub fn write(&self) {
        let Some(file) = self.file.lock().take() else { return };
        let (mut records, _) = self.records(None, usize::MAX);
        records.push(Record::End);
        file.finish(&records);
    }

    /// All figures, the most telling first, and the calls that have not returned.
    fn records(
        &self,
        transport: Option<&Engine>,
        most_events: usize,
    ) -> (Vec<Record<&'static str>>, Vec<Entry>) {
        // Nothing of ours is held while the transport is asked, or an abort could wait for ever.
        let (live, mut sums) = {
            let windows = self.windows.lock();
            (Vec::from_iter(windows.0.values().cloned()), self.sums.lock().clone())
        };
        let mut live = FxHashMap::from_iter(live.iter().map(|it| (it.id, it.sum_up(transport))));
        let (events, shortest_event) = self.timeline.longest(most_events);
        let (mut spans, now) = (self.spans.lock().clone(), platform::now());
        let mut unfinished = Vec::new();
        for open in std::mem::take(&mut spans.open).drain() {
            let time = between(open.began, now);
            spans.count(open.of, time);
            if let Some(entry) = self.entry(open, time) {
                if let Some((window, _)) = entry.window.and_then(|id| live.get_mut(&id)) {
                    window.calls.entry(entry.call.into()).or_default().add(Tally::once(time));
                }
                unfinished.push(entry);
            }
        }
        live.into_values().for_each(|window| sums.add(window));
        let mut waits = Vec::from_iter(spans.waits);
        waits.sort_unstable_by_key(|(rank, _)| *rank);
        let mut records = vec![
            Record::Run { time: between(self.start, now), shortest_event },
            Record::Overhead { clock: cost_of_the_clock(), stacks: self.sites.cost.load(Relaxed) },
            Record::Calls(named(spans.calls)),
            Record::Waits(waits),
            Record::Usual(spans.usual.times()),
        ];
        // The list of binaries only grows, so it is read after all that refers to it.
        let sites = self.sites.all();
        records.push(Record::Binaries(self.sites.binaries.all()));
        records.extend(sums.into_records().chain([Record::Sites(sites)]));
        records.extend(events.chunks(EVENTS_PER_LINE).map(|events| Record::Events(events.into())));
        (records, unfinished)
    }

    /// `None` for a wait, which is only part of a call.
    fn entry(&self, Open { began, thread, of }: Open, time: u64) -> Option<Entry> {
        let Subject::Call { call, window, rank } = of else { return None };
        let start = between(self.start, began);
        Some(Entry { call: call.name(), start, time, thread, window, rank, bytes: None })
    }
}

impl Spans {
    /// A window counts its own calls.
    fn count(&mut self, of: Subject, time: u64) {
        let tally = match of {
            Subject::WaitFor(rank) => self.waits.entry(rank).or_default(),
            Subject::Call { call, window: None, .. } => self.calls.entry(call).or_default(),
            Subject::Call { .. } => return,
        };
        tally.add(Tally::once(time));
    }
}

impl Drop for Span<'_> {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        let (profile, now) = (self.profile, platform::now());
        let mut spans = profile.spans.lock();
        let open = spans.open.remove(self.key);
        let time = between(open.began, now);
        spans.count(open.of, time);
        let Subject::Call { call, .. } = open.of else { return };
        spans.usual.add(call, time);
        drop(spans);
        self.window.inspect(|window| window.count_call(call, time));
        profile.timeline.offer(time, || profile.entry(open, time).expect("it is a call"));
        profile.sites.offer(call, time);
    }
}

/// The least of a few trials, since any may be interrupted.
fn cost_of_the_clock() -> u64 {
    const LOOKS: u64 = 32;
    let trial = |_| {
        let began = platform::now();
        (0..LOOKS).fold(0, |_, _| between(began, platform::now())) / LOOKS
    };
    (0..4).map(trial).min().unwrap_or(0)
}

#[inline]
fn between(start: Instant, end: Instant) -> u64 {
    (end - start).as_nanos() as u64
}
