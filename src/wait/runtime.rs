//! The transport with its client, as threads drive them.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*, fence};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::alarms::Alarms;
use super::client::Client;
use super::handover::{Alarm, Handover};
use super::thread::ProgressThread;
use crate::config::Settings;
use crate::memory::Process;
use crate::platform::{self, Bell, Mutex, QuickMutex};
use crate::profile::Profile;
use crate::transport::{Engine, Peer, Rest};

/// How often the client does its chores, such as looking for deaths.
pub(super) const WATCH_PERIOD: Duration = Duration::from_millis(200);
/// How often a program that polls has the idle hook called.
const POLL_HOOK_PERIOD: Duration = Duration::from_micros(100);
/// No sleep is longer, in case a wake-up could not be delivered.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// No sleep is longer while something is awaited that rings no bell.
const LONGEST_POLL: Duration = Duration::from_millis(1);
/// So that a flood of news cannot keep the runtime from its peers.
const NEWS_PER_ROUND: usize = 64;

/// Lets a waiting thread drive other libraries, or notice an interrupt.
pub(crate) struct IdleHook {
    pub period: Duration,
    /// False ends the wait.
    pub call: Box<dyn Fn() -> bool + Send + Sync>,
}

/// Something that one thread does once in a period.
pub(super) struct Chore {
    period: Duration,
    due: Mutex<Instant>,
}

impl Chore {
    fn new(period: Duration) -> Self {
        Self { period, due: Mutex::new(platform::now() + period) }
    }

    /// Whether it falls to the caller.
    pub fn take(&self, now: Instant) -> bool {
        let due = self.due.try_lock().filter(|due| now >= **due);
        due.map(|mut due| *due = now + self.period).is_some()
    }
}

/// One rank or one agent. Any thread may call it, and none holds a lock of it while it waits.
pub(crate) struct Runtime<C: ?Sized> {
    pub settings: Settings,
    pub transport: Engine,
    /// How often the program's threads have gone to sleep.
    pub sleeps: AtomicU64,
    /// There if the settings ask for statistics or a profile.
    pub profile: Option<Box<Profile>>,
    pub idle_hook: OnceLock<IdleHook>,
    /// A forked child has none of its threads or connections, and any lock may be taken for good.
    pub process: Process,
    /// Whether this host has more ranks than processors, so that spinning only keeps others out.
    pub crowded: bool,
    pub(super) thread: ProgressThread,
    /// Set when a thread of the program leaves work behind.
    pub(super) issued: AtomicBool,
    pub(super) yields_to_skip: AtomicU8,
    pub(super) alarms: Arc<Alarms>,
    /// How many threads are dropping what kept a buffer.
    freeing: AtomicU64,
    /// Keeps the news in order.
    news_turn: QuickMutex<()>,
    handover: Handover,
    bell: Bell,
    watching: Chore,
    pub(super) hook_calls: Chore,
    /// Counts waits, loosely and modulo 256.
    pub(super) waits: AtomicU8,
    pub(super) client: C,
}

impl<C: ?Sized> Deref for Runtime<C> {
    type Target = C;

    #[inline(always)]
    fn deref(&self) -> &C {
        &self.client
    }
}

impl<C> Runtime<C> {
    pub fn new(client: C, settings: Settings, transport: Engine, bell: Bell) -> Self {
        let (sleeps, profile, idle_hook, crowded, thread, issued) = Default::default();
        let (yields_to_skip, alarms, freeing, news_turn, handover, waits) = Default::default();
        Self {
            settings,
            transport,
            sleeps,
            profile,
            idle_hook,
            process: Process::current(),
            crowded,
            thread,
            issued,
            yields_to_skip,
            alarms,
            freeing,
            news_turn,
            handover,
            bell,
            watching: Chore::new(WATCH_PERIOD),
            hook_calls: Chore::new(POLL_HOOK_PERIOD),
            waits,
            client,
        }
    }
}

impl<C: Client + ?Sized> Runtime<C> {
    /// Drives one round for the program. True if anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        self.progress_for(None)
    }

    /// While another thread runs a round, this one drives only `peer`.
    #[inline]
    pub(super) fn progress_for(&self, peer: Option<&Arc<Peer>>) -> bool {
        let polled = self.transport.poll().unwrap_or_else(|| {
            match peer.filter(|peer| self.transport.can_poll_alone(peer)) {
                Some(peer) => return self.transport.poll_peer(peer),
                // That may be the progress thread, which this thread has pushed off their core.
                None => platform::yield_now(),
            }
            false
        });
        let advanced = self.follow_up(polled);
        self.thread.stand_aside(advanced, self.alarms.is_any_set());
        if self.needs_thread() {
            self.call_thread();
        }
        advanced
    }

    /// Has the progress thread get to work, whether it naps or sleeps.
    #[cold]
    pub(super) fn call_thread(&self) {
        self.thread.take_over();
        self.wake();
    }

    /// A round for a thread of the runtime's.
    #[inline]
    pub(super) fn serve(&self) -> bool {
        self.follow_up(self.transport.poll().unwrap_or(false))
    }

    /// Hands on the news, and tells the sleepers if anything has changed.
    #[inline(always)]
    pub fn follow_up(&self, has_changed: bool) -> bool {
        let has_changed =
            (self.transport.bulletin.news.is_filled() && self.take_news()) | has_changed;
        if has_changed && self.transport.process.is_asleep() {
            self.wake_if_concerned();
        }
        has_changed
    }

    /// The progress thread sleeps on through a change that leaves it nothing to do.
    #[cold]
    fn wake_if_concerned(&self) {
        if self.transport.process.waiters().load(SeqCst) > 0 || !self.transport.is_at_rest() {
            self.wake();
        }
    }

    #[inline(never)]
    fn take_news(&self) -> bool {
        let Some(_turn) = self.news_turn.try_lock() else { return false };
        let bulletin = &self.transport.bulletin;
        for news in std::iter::from_fn(|| bulletin.news.pop()).take(NEWS_PER_ROUND) {
            if self.client.hear(news, &self.transport) {
                self.ring_alarms(None);
            }
            self.transport.pump();
        }
        true
    }

    /// Whether there is something that only the progress thread does, or that it could speed up.
    #[inline(always)]
    pub(super) fn needs_thread(&self) -> bool {
        self.transport.bulletin.wakers.is_filled() || self.transport.is_copying()
    }

    /// Queues the wakers of the alarms that are due by `now`, or else of all.
    pub(super) fn ring_alarms(&self, now: Option<Instant>) {
        for waker in self.alarms.ring(now) {
            self.transport.bulletin.wakers.push(waker);
        }
    }

    /// Wakes futures and frees buffers. That runs the program's code, so the caller holds no lock.
    pub fn release_waiters(&self) {
        if let Some(due) = self.alarms.first()
            && let now = platform::now()
            && due <= now
        {
            self.ring_alarms(Some(now));
        }
        // One future's panic is no reason to leave the others waiting.
        while let Some(waker) = self.transport.bulletin.wakers.pop() {
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        self.free_buffers();
    }

    /// Frees those of dropped requests that have ended. The caller holds no lock.
    pub fn free_buffers(&self) {
        while self.transport.bulletin.keepers.is_filled() {
            self.freeing.fetch_add(1, SeqCst);
            let _ = catch_unwind(AssertUnwindSafe(|| drop(self.transport.bulletin.keepers.pop())));
            self.freeing.fetch_sub(1, SeqCst);
        }
    }

    /// Also gives other threads a moment to finish with those that they have taken.
    pub fn free_all_buffers(&self) {
        self.free_buffers();
        let mut start = None;
        while self.freeing.load(SeqCst) > 0
            && platform::now() - *start.get_or_insert_with(platform::now) < LONGEST_SLEEP
        {
            platform::yield_now();
        }
    }

    #[inline]
    pub fn wake(&self) {
        if self.transport.process.needs_waking() {
            self.bell.ring();
        }
    }

    /// Has the client do its chores, unless that was done lately.
    pub fn watch(&self, now: Instant) {
        if self.watching.take(now) {
            let has_changed = self.client.watch(now, &self.transport);
            self.send_queued();
            self.follow_up(has_changed);
        }
    }

    /// Sleeps until something may have changed, for at most what `limit` returns, which is called once
    /// no change can go unnoticed. While work is in flight, some of which rings no bell, the sleep is
    /// a fraction of the time `idle` that has gone by in vain.
    pub(super) fn sleep(&self, idle: Duration, limit: impl FnOnce() -> Duration) {
        self.handover.sleep(self, || {
            let longest = match self.transport.poll_before_sleep() {
                Rest::None => Duration::ZERO,
                _ if self.transport.bulletin.news.is_filled() => Duration::ZERO,
                Rest::Brief => backoff(idle),
                Rest::Until(end) => end.saturating_duration_since(platform::now()),
                Rest::UntilWoken => LONGEST_SLEEP,
            };
            if self.follow_up(longest.is_zero()) {
                return None;
            }
            Some(limit().min(longest).min(LONGEST_SLEEP)).filter(|limit| !limit.is_zero())
        });
    }
}

/// Polling at this pace delays a wait by an eighth at most.
pub(super) fn backoff(idle: Duration) -> Duration {
    (idle / 8).clamp(Duration::from_micros(5), LONGEST_POLL)
}

impl<C: ?Sized> Alarm for Runtime<C> {
    fn set_asleep(&self, asleep: bool) {
        self.transport.process.set_asleep(asleep);
        fence(SeqCst);
    }

    fn listen(&self, limit: Duration) {
        self.bell.listen(limit);
    }
}
