//! The engine as threads share it.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*, fence};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Engine;
use super::handover::{Alarm, Handover};
use super::thread::ProgressThread;
use crate::config::Settings;
use crate::link::Host;
use crate::network::Network as _;
use crate::platform::{self, Bell, Mutex, QuickGuard, QuickMutex};

/// How often the processes on this host are checked, by a rank that waits or polls.
const WATCH_PERIOD: Duration = Duration::from_millis(200);
/// How often a program that polls has the idle hook called.
const POLL_HOOK_PERIOD: Duration = Duration::from_micros(100);
/// No sleep is longer, in case a wake-up could not be delivered.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// No sleep is longer while something is awaited that rings no bell.
pub(super) const LONGEST_POLL: Duration = Duration::from_millis(1);

/// Lets a waiting thread drive other libraries, or notice an interrupt.
pub(crate) struct IdleHook {
    pub period: Duration,
    /// False ends the wait.
    pub call: Box<dyn Fn() -> bool + Send + Sync>,
}

/// A chore that some one thread does once in a period.
pub(super) struct Turns {
    period: Duration,
    due: Mutex<Instant>,
}

impl Turns {
    fn new(period: Duration) -> Self {
        Self { period, due: Mutex::new(platform::now() + period) }
    }

    pub fn take(&self, now: Instant) -> bool {
        self.due
            .try_lock()
            .filter(|due| now >= **due)
            .map(|mut due| *due = now + self.period)
            .is_some()
    }
}

pub(crate) struct Runtime {
    pub settings: Settings,
    pub host: Arc<Host>,
    pub idle_hook: OnceLock<IdleHook>,
    /// Whether this host has more ranks than processors, so that spinning only keeps others out.
    pub(super) crowded: bool,
    pub(super) thread: ProgressThread,
    /// Set when a thread of the program leaves work behind.
    pub(super) issued: AtomicBool,
    pub(super) yields_to_skip: AtomicU8,
    engine: QuickMutex<Engine>,
    handover: Handover,
    bell: Bell,
    /// A dead rank's TCP connections are reset, but an RDMA network tells only those who send to it.
    needs_heartbeat: bool,
    /// Shared memory tells nobody of a death, be it ours or UCX's.
    watches_neighbours: bool,
    watch_turns: Turns,
    pub(super) hook_turns: Turns,
    /// Counts waits, loosely and modulo 256.
    pub(super) waits: AtomicU8,
}

impl Runtime {
    pub fn new(settings: Settings, host: Arc<Host>, engine: Engine, bell: Bell) -> Self {
        let abilities = engine.worker().abilities();
        Self {
            watches_neighbours: settings.shm || abilities.shared_queue,
            settings,
            crowded: host.population() > platform::processors(),
            host,
            idle_hook: OnceLock::new(),
            thread: ProgressThread::default(),
            issued: AtomicBool::new(false),
            yields_to_skip: AtomicU8::new(0),
            needs_heartbeat: abilities.native_rma,
            engine: QuickMutex::new(engine),
            handover: Handover::default(),
            bell,
            watch_turns: Turns::new(WATCH_PERIOD),
            hook_turns: Turns::new(POLL_HOOK_PERIOD),
            waits: AtomicU8::new(0),
        }
    }

    /// Lends the engine to `work`, sends what that queued, and sees to it that the rest gets done.
    #[inline(always)]
    pub fn with_engine<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let mut engine = self.engine.lock();
        let outcome = work(&mut engine);
        engine.network.outbox.pump();
        let active = engine.is_active();
        self.hand_back(engine);
        if active {
            self.issued.store(true, Relaxed);
            self.wake();
        }
        outcome
    }

    /// As [`Self::with_engine`], for a thread that stays to drive what it starts.
    #[inline(always)]
    pub(super) fn inspect<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let mut engine = self.engine.lock();
        let outcome = work(&mut engine);
        engine.network.outbox.pump();
        self.hand_back(engine);
        outcome
    }

    /// A message that left outside a round of progress may have been all that a future awaited.
    #[inline(always)]
    fn hand_back(&self, mut engine: QuickGuard<Engine>) {
        if !engine.wakers.is_empty() && std::mem::take(&mut engine.network.outbox.moved) {
            self.announce(engine);
        }
    }

    /// Drives one round for the program, unless another thread is at it. True if anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        let Some(engine) = self.engine.try_lock() else {
            self.thread.stand_aside(false);
            // The holder may be the progress thread, which this thread has pushed off their core.
            platform::yield_now();
            return false;
        };
        let advanced = self.round(engine);
        self.thread.stand_aside(advanced);
        advanced
    }

    /// [`Self::progress`] and then [`Self::inspect`], under one taking of the lock.
    #[inline(always)]
    pub(super) fn progress_and_inspect<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let mut engine = self.engine.lock();
        let advanced = engine.progress();
        let outcome = work(&mut engine);
        engine.network.outbox.pump();
        if advanced {
            self.announce(engine)
        } else {
            self.hand_back(engine)
        }
        self.thread.stand_aside(advanced);
        outcome
    }

    #[inline]
    pub(super) fn serve(&self) -> bool {
        self.engine.try_lock().is_some_and(|engine| self.round(engine))
    }

    #[inline]
    fn round(&self, mut engine: QuickGuard<Engine>) -> bool {
        let advanced = engine.progress();
        if advanced {
            self.announce(engine);
        }
        advanced
    }

    /// Tells sleeping threads and futures that something has changed.
    #[inline(always)]
    fn announce(&self, mut engine: QuickGuard<Engine>) {
        let wakers = (!engine.wakers.is_empty()).then(|| std::mem::take(&mut engine.wakers));
        drop(engine);
        self.wake();
        if let Some(wakers) = wakers {
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    #[inline]
    pub(super) fn wake(&self) {
        if self.host.me().needs_waking() {
            self.bell.ring();
        }
    }

    /// Looks for ranks that have died, and for what they left jammed, unless that was done lately.
    pub(super) fn watch(&self, now: Instant) {
        if !self.watch_turns.take(now) {
            return;
        }
        if self.needs_heartbeat {
            self.inspect(Engine::heartbeat);
        }
        if self.watches_neighbours {
            let others = self.host.all_neighbours().filter(|(rank, _)| *rank != self.host.rank);
            for (rank, _) in others.filter(|(_, neighbour)| !neighbour.is_alive()) {
                let mut engine = self.engine.lock();
                engine.bury(rank);
                self.announce(engine);
            }
        }
        let mut engine = self.engine.lock();
        if engine.may_be_jammed() {
            engine.look_for_jam();
            self.announce(engine);
        }
    }

    /// Sleeps until something may have changed, for at most `limit`. While work is in flight, some
    /// of which rings no bell, the sleep is a fraction of the time `idle` that has gone by in vain.
    pub(super) fn sleep(&self, limit: Duration, idle: Duration, mut is_over: impl FnMut() -> bool) {
        self.handover.sleep(self, || {
            let mut engine = self.engine.lock();
            let quiet = engine.worker().arm();
            if engine.progress_all() {
                self.announce(engine);
                return None;
            }
            let longest = match engine.pause_end() {
                Some(end) if quiet => end.saturating_duration_since(platform::now()),
                _ if engine.is_active() || !quiet => backoff(idle),
                _ => limit,
            };
            drop(engine);
            (!is_over()).then_some(limit.min(longest))
        });
    }
}

/// Polling at this pace delays a wait by an eighth at most.
pub(super) fn backoff(idle: Duration) -> Duration {
    (idle / 8).clamp(Duration::from_micros(5), LONGEST_POLL)
}

impl Alarm for Runtime {
    fn set_asleep(&self, asleep: bool) {
        self.host.me().set_asleep(asleep);
        fence(SeqCst);
    }

    fn listen(&self, limit: Duration) {
        self.bell.listen(limit);
    }
}
