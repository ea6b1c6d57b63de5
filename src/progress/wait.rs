//! Waiting: spinning, yielding and sleeping, with an eye on the clock and on dead ranks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::runtime::{LONGEST_SLEEP, backoff};
use super::{Engine, FINALIZE, Runtime};
use crate::config::WaitMode;
use crate::error::{Result, error};
use crate::platform;

/// Most waits end within this many rounds, and so never read the clock.
const EAGER_ROUNDS: u32 = 64;
const WAITS_PER_HOOK: u8 = 64;
/// An adaptive wait spins for the first of these times, yields until the second, and then sleeps.
const SPIN: Duration = Duration::from_micros(50);
const YIELD: Duration = Duration::from_micros(300);
const SLOW_YIELD: Duration = Duration::from_micros(700);
const HOOK_PERIOD: Duration = Duration::from_micros(20);
const FAILURE_PERIOD: Duration = Duration::from_millis(10);
const PING_PERIOD: Duration = Duration::from_millis(250);
/// A wait may depend on any member, such as a lock's holder. After this long, a dead one ends it.
pub(crate) const MEMBER_GRACE: Duration = Duration::from_secs(1);

/// How to wait in one call. What is not set comes from the settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    mode: Option<WaitMode>,
    timeout: Option<Duration>,
}

impl Wait {
    /// Never times out, whatever the settings say.
    pub(crate) const UNLIMITED: Self = Self::new().timeout(Duration::MAX);

    /// As the settings say.
    pub const fn new() -> Self {
        Self { mode: None, timeout: None }
    }

    /// Whether to spin, to sleep, or to do one after the other.
    #[must_use]
    pub const fn mode(self, mode: WaitMode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Fails the wait after this long. That cancels nothing.
    #[must_use]
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// The ranks of a group, as numbered in the job.
#[derive(Clone)]
pub(crate) enum Members {
    All(usize),
    Listed(Arc<[usize]>),
}

impl Members {
    pub const NONE: &Self = &Self::All(0);

    pub fn len(&self) -> usize {
        match self {
            Self::All(size) => *size,
            Self::Listed(ranks) => ranks.len(),
        }
    }

    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::All(_) => index,
            Self::Listed(ranks) => ranks[index],
        }
    }

    pub fn contains(&self, rank: usize) -> bool {
        (0..self.len()).any(|index| self.get(index) == rank)
    }
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) struct Awaited<'a> {
    pub operation: &'a str,
    pub window: Option<u32>,
    /// The rank in the job that must act next, if that is known.
    pub rank: Option<usize>,
    pub members: &'a Members,
    /// Whether the awaited change rings no bell, so that sleeps must be short.
    pub silent: bool,
    /// Whether `rank` has to make a matching call.
    pub collective: bool,
}

impl<'a> Awaited<'a> {
    /// A wait in `operation`, for no rank in particular.
    #[inline(always)]
    pub fn call(operation: &'a str) -> Self {
        let members = Members::NONE;
        Self { operation, window: None, rank: None, members, silent: false, collective: false }
    }
}

/// What a long wait in a collective call has found out about the rank that it waits for.
#[derive(Default)]
struct Inquiry {
    /// This wait's entry among those that other ranks are told of.
    entry: Option<usize>,
    their_call: String,
    due: Duration,
}

impl fmt::Display for Awaited<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.operation)?;
        self.window.map_or(Ok(()), |window| write!(formatter, " on window {window}"))
    }
}

impl Runtime {
    /// Drives progress until `done` yields a value.
    #[inline]
    pub fn wait<T>(
        &self,
        awaited: Awaited,
        wait: Wait,
        mut done: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = done() {
            self.count_wait();
            return Ok(value);
        }
        let round = || {
            self.progress();
            done()
        };
        self.wait_eagerly(wait, round).map_or_else(|| self.wait_patiently(awaited, wait, done), Ok)
    }

    /// As [`Self::wait`], for a condition on the engine.
    #[inline]
    pub fn wait_on_engine<T>(
        &self,
        awaited: Awaited,
        wait: Wait,
        mut done: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = self.inspect(&mut done) {
            self.count_wait();
            return Ok(value);
        }
        self.wait_eagerly(wait, || self.progress_and_inspect(&mut done))
            .map_or_else(|| self.wait_patiently(awaited, wait, || self.inspect(&mut done)), Ok)
    }

    /// A loop of waits that all end early must not starve the hook's library.
    #[inline(always)]
    fn count_wait(&self) {
        let waits = self.waits.load(Relaxed).wrapping_add(1);
        self.waits.store(waits, Relaxed);
        if waits.is_multiple_of(WAITS_PER_HOOK) {
            self.offer_hook_a_turn(platform::now());
        }
    }

    #[inline(always)]
    fn wait_eagerly<T>(&self, wait: Wait, mut round: impl FnMut() -> Option<T>) -> Option<T> {
        self.count_wait();
        let mode = wait.mode.unwrap_or(self.settings.wait);
        let eager = mode == WaitMode::Spin || (mode == WaitMode::Adaptive && !self.crowded);
        for _ in 0..if eager { EAGER_ROUNDS } else { 1 } {
            if let Some(value) = round() {
                return Some(value);
            }
            // Polling without a pause slows the writer of the polled line.
            platform::spin();
        }
        None
    }

    #[inline(never)]
    fn wait_patiently<T>(
        &self,
        awaited: Awaited,
        wait: Wait,
        mut done: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let mode = wait.mode.unwrap_or(self.settings.wait);
        let mut value = None;
        let timeout = wait.timeout.or(self.settings.timeout);
        let period = timeout.map_or(PING_PERIOD, |timeout| PING_PERIOD.min(timeout / 4));
        let mut inquiry = Inquiry { due: period, ..Inquiry::default() };
        let outcome = self.wait_long(&awaited, mode, timeout, (&mut inquiry, period), &mut || {
            value = value.take().or_else(&mut done);
            value.is_some()
        });
        if let Some(entry) = inquiry.entry {
            self.inspect(|engine| engine.inquiries.waiting_in.remove(entry));
        }
        outcome.map_err(|error| error.during(awaited))?;
        Ok(value.expect("a wait ends with its value"))
    }

    fn wait_long(
        &self,
        awaited: &Awaited,
        mode: WaitMode,
        timeout: Option<Duration>,
        (inquiry, inquiry_period): (&mut Inquiry, Duration),
        done: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let start = platform::now();
        let mut last_work = start;
        let (mut hook_due, mut check_due, mut ping_due) = (HOOK_PERIOD, HOOK_PERIOD, PING_PERIOD);
        loop {
            if done() {
                return Ok(());
            }
            let advanced = self.progress();
            if advanced && done() {
                return Ok(());
            }
            let now = platform::now();
            let waited = now - start;
            if advanced {
                last_work = now;
            }
            let hook = self.idle_hook.get();
            if let Some(hook) = hook.filter(|_| waited >= hook_due) {
                hook_due = waited + HOOK_PERIOD;
                if !(hook.call)() {
                    return Err(error!(Interrupted, "interrupted"));
                }
            }
            if waited >= check_due {
                check_due = waited + FAILURE_PERIOD;
                self.watch(now);
                let ping = waited >= ping_due;
                if ping {
                    ping_due = waited + PING_PERIOD;
                }
                // The last words of a dead rank may have been what was awaited.
                if let Err(failure) = self.check_ranks(awaited, waited, ping) {
                    return if done() { Ok(()) } else { Err(failure) };
                }
            }
            if let Some(rank) = awaited.rank.filter(|_| awaited.collective && waited >= inquiry.due)
            {
                inquiry.due = waited + inquiry_period;
                // The answer came after all that the rank had sent, a whole period ago.
                if inquiry.their_call == FINALIZE && awaited.operation != FINALIZE && !done() {
                    let error = error!(Protocol, "rank {rank} has called finalize instead");
                    return Err(error.about(rank));
                }
                self.inquire(awaited, rank, inquiry);
            }
            let left = timeout.map_or(LONGEST_SLEEP, |timeout| timeout.saturating_sub(waited));
            if left.is_zero() && !done() {
                return Err(timed_out(awaited, waited, &inquiry.their_call));
            }

            let idle = now - last_work;
            match mode {
                _ if advanced => {}
                WaitMode::Spin => platform::spin(),
                WaitMode::Adaptive if idle < SPIN && !self.crowded => {}
                WaitMode::Adaptive if idle < YIELD && self.try_yield(now) => {}
                _ => {
                    let longest = if awaited.silent { backoff(idle) } else { LONGEST_SLEEP };
                    let limit = hook.map_or(longest, |hook| longest.min(hook.period)).min(left);
                    let limit = if awaited.collective { limit.min(inquiry_period) } else { limit };
                    self.inspect(|engine| engine.network.outbox.stats.sleeps += 1);
                    self.sleep(limit, idle, &mut *done);
                }
            }
        }
    }

    /// Yields, unless that lately cost a whole time slice. A thread that computes on this core
    /// keeps it after a yield, whereas a sleeper is let in as soon as it is woken.
    fn try_yield(&self, now: Instant) -> bool {
        if let Some(left) = self.yields_to_skip.load(Relaxed).checked_sub(1) {
            self.yields_to_skip.store(left, Relaxed);
            return false;
        }
        platform::yield_now();
        if platform::now() - now > SLOW_YIELD {
            self.yields_to_skip.store(u8::MAX, Relaxed);
        }
        true
    }

    fn inquire(&self, awaited: &Awaited, rank: usize, inquiry: &mut Inquiry) {
        self.with_engine(|engine| {
            let inquiries = &mut engine.inquiries;
            // An answer that is there before the first question belongs to an earlier wait.
            if let Some(call) = inquiries.take_answer(rank).filter(|_| inquiry.entry.is_some()) {
                inquiry.their_call = call;
            }
            inquiry.entry.get_or_insert_with(|| inquiries.waiting_in.insert(awaited.to_string()));
            if awaited.operation != FINALIZE {
                inquiries.ask(rank, &mut engine.network.outbox);
            }
        });
    }

    fn check_ranks(&self, awaited: &Awaited, waited: Duration, ping: bool) -> Result<()> {
        self.with_engine(|engine| {
            if let Some(rank) = awaited.rank.filter(|_| ping) {
                engine.ping(rank);
            }
            let named = awaited.rank.and_then(|rank| engine.failures.of(rank));
            let member = || engine.failures.first(|rank| awaited.members.contains(rank));
            let failure = match named {
                Some(named) => member().or(Some(named)),
                None if waited >= MEMBER_GRACE => member(),
                None => None,
            };
            failure.map_or(Ok(()), |error| Err(error.clone()))
        })
    }

    /// For calls that a program may repeat in a loop instead of waiting: does now and then what a
    /// wait would do.
    pub fn poll(&self) {
        let advanced = self.progress();
        let now = platform::now();
        self.offer_hook_a_turn(now);
        if advanced {
            return;
        }
        self.watch(now);
        if self.crowded {
            platform::yield_now();
        }
    }

    fn offer_hook_a_turn(&self, now: Instant) {
        if let Some(hook) = self.idle_hook.get().filter(|_| self.hook_turns.take(now)) {
            (hook.call)();
        }
    }
}

fn timed_out(awaited: &Awaited, waited: Duration, their_call: &str) -> crate::Error {
    let busy =
        if their_call.is_empty() { String::new() } else { format!(", which is in {their_call}") };
    let whom = awaited.rank.map_or_else(|| "other ranks".into(), |rank| format!("rank {rank}"));
    let error = error!(
        Timeout,
        "timed out after {waited:.1?} waiting for {whom}{busy}; nothing was cancelled, so the call may be repeated"
    );
    awaited.rank.into_iter().fold(error, crate::Error::about)
}
