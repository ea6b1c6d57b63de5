//! The transport as threads share it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::*, fence};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::core::Core;
use super::handover::{Alarm, Handover};
use super::thread::ProgressThread;
use crate::config::Settings;
use crate::health::Health;
use crate::network::Network;
use crate::platform::{self, Bell, Mutex, QuickGuard, QuickMutex};
use crate::profile::Profile;
use crate::ranks::{Ranks, Topic};
use crate::transport::{Engine, LossClock, Rest};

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

/// One process's part in a job. Any thread may call it, and none holds its lock while it waits.
pub(crate) struct Runtime {
    pub settings: Settings,
    pub ranks: Ranks,
    /// How often the program's threads have gone to sleep.
    pub sleeps: AtomicU64,
    /// There if the settings ask for statistics or a profile.
    pub profile: Option<Box<Profile>>,
    pub loss_clock: LossClock,
    /// Gives windows the numbers by which errors name them.
    pub windows_created: AtomicU32,
    pub idle_hook: OnceLock<IdleHook>,
    /// Whether this host has more ranks than processors, so that spinning only keeps others out.
    pub(super) crowded: bool,
    pub(super) thread: ProgressThread,
    /// Set when a thread of the program leaves work behind.
    pub(super) issued: AtomicBool,
    pub(super) yields_to_skip: AtomicU8,
    core: QuickMutex<Core>,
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
    pub fn new(settings: Settings, ranks: Ranks, transport: Engine, bell: Bell) -> Self {
        let abilities = transport.network().abilities();
        let health = Health::new(&ranks.host, ranks.sites.len(), settings.watchdog);
        Self {
            watches_neighbours: settings.shm || abilities.shared_queue,
            settings,
            crowded: ranks.host.population() > platform::processors(),
            ranks,
            sleeps: AtomicU64::new(0),
            profile: None,
            loss_clock: transport.loss_clock(),
            windows_created: AtomicU32::new(0),
            idle_hook: OnceLock::new(),
            thread: ProgressThread::default(),
            issued: AtomicBool::new(false),
            yields_to_skip: AtomicU8::new(0),
            needs_heartbeat: abilities.native_rma,
            core: QuickMutex::new(Core::new(transport, health)),
            handover: Handover::default(),
            bell,
            watch_turns: Turns::new(WATCH_PERIOD),
            hook_turns: Turns::new(POLL_HOOK_PERIOD),
            waits: AtomicU8::new(0),
        }
    }

    /// Lends the core to `work`, sends what that queued, and sees to it that the rest gets done.
    #[inline(always)]
    pub fn with_core<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let mut core = self.core.lock();
        let outcome = work(&mut core);
        core.transport.pump();
        let active = core.transport.is_active();
        self.hand_back(core);
        if active {
            self.issued.store(true, Relaxed);
            self.wake();
        }
        outcome
    }

    /// As [`Self::with_core`], for work that may end the waits of other threads.
    pub fn change_core<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let mut core = self.core.lock();
        let outcome = work(&mut core);
        core.take_news();
        core.transport.pump();
        self.announce(core);
        outcome
    }

    /// As [`Self::with_core`], for the transport alone.
    #[inline(always)]
    pub fn with_transport<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        self.with_core(
            #[inline(always)]
            |core| work(&mut core.transport),
        )
    }

    /// As [`Self::with_core`], for a thread that stays to drive what it starts.
    #[inline(always)]
    pub(super) fn inspect<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let mut core = self.core.lock();
        let outcome = work(&mut core);
        core.transport.pump();
        self.hand_back(core);
        outcome
    }

    /// A message that left outside a round of progress may have been all that a future awaited.
    #[inline(always)]
    fn hand_back(&self, mut core: QuickGuard<Core>) {
        if !core.wakers.is_empty() && core.transport.take_moved() {
            self.announce(core);
        }
    }

    /// Drives one round for the program, unless another thread is at it. True if anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        let Some(core) = self.core.try_lock() else {
            self.thread.stand_aside(false);
            // The holder may be the progress thread, which this thread has pushed off their core.
            platform::yield_now();
            return false;
        };
        let advanced = self.round(core);
        self.thread.stand_aside(advanced);
        advanced
    }

    /// [`Self::progress`] and then [`Self::inspect`], under one taking of the lock.
    #[inline(always)]
    pub(super) fn progress_and_inspect<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let mut core = self.core.lock();
        let advanced = core.progress();
        let outcome = work(&mut core);
        core.transport.pump();
        if advanced {
            self.announce(core)
        } else {
            self.hand_back(core)
        }
        self.thread.stand_aside(advanced);
        outcome
    }

    #[inline]
    pub(super) fn serve(&self) -> bool {
        self.core.try_lock().is_some_and(|core| self.round(core))
    }

    #[inline]
    fn round(&self, mut core: QuickGuard<Core>) -> bool {
        let advanced = core.progress();
        if advanced {
            self.announce(core);
        }
        advanced
    }

    /// Tells sleeping threads and futures that something has changed.
    #[inline(always)]
    fn announce(&self, mut core: QuickGuard<Core>) {
        let wakers = (!core.wakers.is_empty()).then(|| {
            self.thread.has_futures.store(false, Relaxed);
            core.wakers.take()
        });
        drop(core);
        self.wake();
        if let Some(wakers) = wakers {
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    /// Wakes the futures if one has to look at the clock.
    pub(super) fn wake_due_futures(&self) {
        let core = self.thread.has_futures.load(Relaxed).then(|| self.core.lock());
        let is_due = |due| due <= platform::now();
        if let Some(core) = core.filter(|core| core.wakers.due().is_some_and(is_due)) {
            self.announce(core);
        }
    }

    #[inline]
    pub(super) fn wake(&self) {
        if self.ranks.host.process.needs_waking() {
            self.bell.ring();
        }
    }

    /// Looks for ranks that have died, and for what they left jammed, unless that was done lately.
    pub(super) fn watch(&self, now: Instant) {
        if !self.watch_turns.take(now) {
            return;
        }
        if self.needs_heartbeat {
            self.inspect(|Core { transport, health, .. }| {
                health.watched_rank().into_iter().for_each(|rank| self.ping(rank, transport))
            });
        }
        let watched = self.ranks.host.neighbours.iter().filter(|_| self.watches_neighbours);
        let gone: Vec<_> = watched.filter(|(_, neighbour)| !neighbour.is_alive()).collect();
        let mut guard = self.core.lock();
        let core = &mut *guard;
        gone.iter().for_each(|(rank, _)| core.health.note_exit(*rank, &mut core.transport));
        core.take_news();
        if core.health.look_for_jam(&mut core.transport) || !gone.is_empty() {
            core.take_news();
            self.announce(guard);
        }
    }

    /// Sends a message that means nothing, so that the network notices if the rank is dead.
    pub(super) fn ping(&self, rank: usize, transport: &mut Engine) {
        if !self.ranks.host.distance(rank).is_near() {
            Topic::Ping.send_unless_backed_up(transport, rank);
        }
    }

    /// Sleeps until something may have changed, for at most `limit`. While work is in flight, some
    /// of which rings no bell, the sleep is a fraction of the time `idle` that has gone by in vain.
    pub(super) fn sleep(&self, limit: Duration, idle: Duration, mut is_over: impl FnMut() -> bool) {
        self.wake_due_futures();
        self.handover.sleep(self, || {
            let mut core = self.core.lock();
            let longest = match core.progress_before_sleep() {
                Rest::None => {
                    core.take_news();
                    self.announce(core);
                    return None;
                }
                Rest::Brief => backoff(idle),
                Rest::Until(end) => end.saturating_duration_since(platform::now()),
                Rest::UntilWoken => limit,
            };
            let due = core.wakers.due().map(|due| due.saturating_duration_since(platform::now()));
            drop(core);
            let longest = due.map_or(longest, |due| longest.min(due));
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
        self.ranks.host.process.set_asleep(asleep);
        fence(SeqCst);
    }

    fn listen(&self, limit: Duration) {
        self.bell.listen(limit);
    }
}
