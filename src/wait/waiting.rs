//! Waiting: spinning, yielding and sleeping, with an eye on the clock and on dead ranks.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::awaited::{Awaited, Wait};
use super::core::Core;
use super::runtime::{LONGEST_SLEEP, Runtime, backoff};
use super::stall::Stalling;
use crate::config::WaitMode;
use crate::error::{Result, error};
use crate::health::{FINALIZE, Grace, is_part_of_finalize, longest_sleep};
use crate::platform;
use crate::profile::Span;

/// Most waits end within this many rounds, and so never read the clock.
const EAGER_ROUNDS: u32 = 64;
const WAITS_PER_HOOK: u8 = 64;
/// An adaptive wait spins for the first of these times, yields until the second, and then sleeps.
pub(super) const SPIN: Duration = Duration::from_micros(50);
pub(super) const YIELD: Duration = Duration::from_micros(300);
const SLOW_YIELD: Duration = Duration::from_micros(700);
const HOOK_PERIOD: Duration = Duration::from_micros(20);
pub(super) const FAILURE_PERIOD: Duration = Duration::from_millis(10);
pub(super) const PING_PERIOD: Duration = Duration::from_millis(250);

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
        let _span = self.time_wait(awaited.rank);
        let round = || {
            self.progress();
            done()
        };
        self.wait_eagerly(wait, round).map_or_else(|| self.wait_patiently(awaited, wait, done), Ok)
    }

    /// As [`Self::wait`], for a condition on the core.
    #[inline]
    pub fn wait_on_core<T>(
        &self,
        awaited: Awaited,
        wait: Wait,
        mut done: impl FnMut(&mut Core) -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = self.inspect(&mut done) {
            self.count_wait();
            return Ok(value);
        }
        let _span = self.time_wait(awaited.rank);
        self.wait_eagerly(wait, || self.progress_and_inspect(&mut done))
            .map_or_else(|| self.wait_patiently(awaited, wait, || self.inspect(&mut done)), Ok)
    }

    #[inline(always)]
    fn time_wait(&self, rank: Option<usize>) -> Option<Span<'_>> {
        self.profile.as_ref()?.wait_for(rank?)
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
    pub(super) fn wait_eagerly<T>(
        &self,
        wait: Wait,
        mut round: impl FnMut() -> Option<T>,
    ) -> Option<T> {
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
        let outcome = self.wait_long(&awaited, mode, timeout, &mut || {
            value = value.take().or_else(&mut done);
            value.is_some()
        });
        outcome.map_err(|error| error.during(awaited))?;
        Ok(value.expect("a wait ends with its value"))
    }

    fn wait_long(
        &self,
        awaited: &Awaited,
        mode: WaitMode,
        timeout: Option<Duration>,
        done: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let start = platform::now();
        let (mut last_work, mut stalling) = (start, Stalling::new(start, timeout));
        let (mut hook_due, mut check_due, mut ping_due) = (HOOK_PERIOD, HOOK_PERIOD, PING_PERIOD);
        // A collective call asks the rank that it waits for which call that is in.
        let asking_period = timeout.map_or(PING_PERIOD, |timeout| PING_PERIOD.min(timeout / 4));
        let (mut question_due, mut their_call) = (asking_period, String::new());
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
                if let Err(failure) = self.check_ranks(awaited, Grace::since(start), ping) {
                    return if done() { Ok(()) } else { Err(failure) };
                }
                self.look_into(&mut stalling, awaited, waited);
            }
            if let Some(rank) =
                awaited.rank.filter(|_| awaited.collective && waited >= question_due)
            {
                question_due = waited + asking_period;
                // The answer came after all that the rank had sent, a whole period ago.
                if their_call == FINALIZE && !is_part_of_finalize(awaited.operation) && !done() {
                    let error = error!(Protocol, "rank {rank} has called finalize instead");
                    return Err(error.about(rank));
                }
                if awaited.operation != FINALIZE {
                    their_call = self.with_core(|Core { transport, health, .. }| {
                        health.stalls.survey.ask_for_call(rank, start, transport)
                    });
                }
            }
            let left = timeout.map_or(LONGEST_SLEEP, |timeout| timeout.saturating_sub(waited));
            if left.is_zero() && !done() {
                return Err(self.timed_out(&stalling, awaited, waited, &their_call));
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
                    let limit = if awaited.collective { limit.min(asking_period) } else { limit };
                    let limit = timeout.map_or(limit, |timeout| limit.min(longest_sleep(timeout)));
                    self.sleeps.fetch_add(1, Relaxed);
                    self.sleep(limit, idle, || {
                        // A death that is known already will not ring again.
                        let is_dead =
                            |rank| self.inspect(|core| core.health.death_of(rank).is_some());
                        if awaited.rank.is_some_and(is_dead) {
                            check_due = Duration::ZERO;
                        }
                        check_due.is_zero() || done()
                    });
                }
            }
        }
    }

    /// Yields, unless that lately cost a whole time slice. A thread that computes on this core
    /// keeps it after a yield, whereas a sleeper is let in as soon as it is woken.
    pub(super) fn try_yield(&self, now: Instant) -> bool {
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

    /// The death of the awaited rank ends a wait at once, and that of any member after its grace.
    pub(super) fn check_ranks(
        &self,
        awaited: &Awaited,
        mut grace: Grace,
        ping: bool,
    ) -> Result<()> {
        self.with_core(|Core { transport, health, .. }| {
            if let Some(rank) = awaited.rank.filter(|_| ping) {
                self.ping(rank, transport);
            }
            let named = awaited.rank.and_then(|rank| health.death_of(rank));
            let member = health.first_death(awaited.members);
            let failure = member.filter(|_| named.is_some() || grace.is_over()).or(named);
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

    pub(super) fn offer_hook_a_turn(&self, now: Instant) {
        if let Some(hook) = self.idle_hook.get().filter(|_| self.hook_turns.take(now)) {
            (hook.call)();
        }
    }
}
