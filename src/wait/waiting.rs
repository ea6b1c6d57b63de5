//! Waiting: spinning, yielding and sleeping, with an eye on the clock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::awaited::{Awaited, Wait};
use super::client::{Client, LongWait};
use super::runtime::{Runtime, backoff};
use crate::config::WaitMode;
use crate::error::{Error, Result, error};
use crate::platform;

/// Most waits end within this many rounds, and so never read the clock.
const EAGER_ROUNDS: u32 = 64;
const IDLE_ROUNDS_PER_LOOK: u32 = 8;
const WAITS_PER_LOOK: u8 = 64;
/// An adaptive wait spins for the first of these times, yields until the second, and then sleeps.
const SPIN: Duration = Duration::from_micros(50);
const YIELD: Duration = Duration::from_micros(300);
const SLOW_YIELD: Duration = Duration::from_micros(700);
const HOOK_PERIOD: Duration = Duration::from_micros(20);
const REVIEW_PERIOD: Duration = Duration::from_millis(10);

impl<C: Client + ?Sized> Runtime<C> {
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
        let _span =
            self.profile.as_ref().zip(awaited.rank).and_then(|(it, rank)| it.wait_for(rank));
        self.wait_eagerly(&awaited, wait, &mut done)
            .map_or_else(|| self.wait_patiently(awaited, wait, done), Ok)
    }

    pub fn timeout_of(&self, wait: Wait) -> Option<Duration> {
        wait.timeout.or(self.settings.timeout)
    }

    /// A loop of waits that all end early must not starve the hook's library, or hide a death.
    #[inline(always)]
    fn count_wait(&self) {
        let waits = self.waits.load(Relaxed).wrapping_add(1);
        self.waits.store(waits, Relaxed);
        if waits.is_multiple_of(WAITS_PER_LOOK) {
            self.look_around();
        }
    }

    #[inline(always)]
    pub(super) fn wait_eagerly<T>(
        &self,
        awaited: &Awaited,
        wait: Wait,
        done: &mut impl FnMut() -> Option<T>,
    ) -> Option<T> {
        self.count_wait();
        let mode = wait.mode.unwrap_or(self.settings.wait);
        let eager = mode == WaitMode::Spin || (mode == WaitMode::Adaptive && !self.crowded);
        for round in 0..if eager { EAGER_ROUNDS } else { 1 } {
            // Asking about a peer takes its lock, and mostly only progress changes the answer.
            let may_be_done = self.progress_for(awaited.peer) || awaited.peer.is_none();
            if (may_be_done || round % IDLE_ROUNDS_PER_LOOK == 0)
                && let Some(value) = done()
            {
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
        let mut value = None;
        let outcome = self.wait_long(&awaited, wait, &mut || {
            value = value.take().or_else(&mut done);
            value.is_some()
        });
        outcome.map_err(|error| error.during(awaited))?;
        Ok(value.expect("a wait ends with its value"))
    }

    fn wait_long(
        &self,
        awaited: &Awaited,
        how: Wait,
        done: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (mode, hook) = (how.mode.unwrap_or(self.settings.wait), self.idle_hook.get());
        let mut wait = LongWait::new(platform::now(), self.timeout_of(how));
        let (mut hook_due, mut is_done) = (HOOK_PERIOD, false);
        loop {
            let silent_since = wait.last_work;
            self.step(&mut wait, awaited, &mut || {
                is_done = done();
                is_done
            })?;
            if is_done {
                awaited.peer.inspect(|peer| peer.note_silence(platform::now() - silent_since));
                return Ok(());
            }
            if let Some(hook) = hook.filter(|_| wait.waited >= hook_due) {
                hook_due = wait.waited + HOOK_PERIOD;
                if !(hook.call)() {
                    return Err(error!(Interrupted, "interrupted"));
                }
            }
            if self.stays_awake(mode, &wait) {
                continue;
            }
            let idle = wait.start + wait.waited - wait.last_work;
            self.sleeps.fetch_add(1, Relaxed);
            let waiters = self.transport.process.waiters();
            waiters.fetch_add(1, SeqCst);
            self.sleep(idle, || {
                // A death that is known already will not ring again.
                let review = self.client.next_review(&wait, awaited);
                wait.review_due = wait.review_due.min(wait.waited.saturating_add(review));
                let limits = [hook.map(|hook| hook.period), awaited.silent.then(|| backoff(idle))];
                let limit = limits.into_iter().flatten().fold(wait.left().min(review), Ord::min);
                if done() { Duration::ZERO } else { limit }
            });
            waiters.fetch_sub(1, SeqCst);
        }
    }

    /// One round of a long wait, of a thread or a future. It stops as soon as `done` is true.
    pub(super) fn step(
        &self,
        wait: &mut LongWait,
        awaited: &Awaited,
        done: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let advanced = self.progress_for(awaited.peer);
        if done() {
            return Ok(());
        }
        let now = platform::now();
        wait.waited = now - wait.start;
        if advanced {
            wait.last_work = now;
        }
        let mut outcome = Ok(());
        if wait.waited >= wait.review_due.max(HOOK_PERIOD) {
            wait.review_due = wait.waited + REVIEW_PERIOD;
            self.watch(now);
            outcome = self.client.review(wait, awaited, &self.transport);
            self.send_queued();
        }
        if outcome.is_ok() && wait.left().is_zero() {
            outcome = Err(self.timed_out(wait, awaited));
        }
        // The last words of a dead rank may have been what was awaited.
        outcome.or_else(|error| if done() { Ok(()) } else { Err(error) })
    }

    /// Spins or yields, unless it is time to sleep.
    pub(super) fn stays_awake(&self, mode: WaitMode, wait: &LongWait) -> bool {
        let now = wait.start + wait.waited;
        let idle = now - wait.last_work;
        match mode {
            _ if idle.is_zero() => {}
            WaitMode::Spin => platform::spin(),
            WaitMode::Adaptive if idle < SPIN && !self.crowded => {}
            WaitMode::Adaptive if idle < YIELD && self.try_yield(now) => {}
            _ => return false,
        }
        true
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

    fn timed_out(&self, wait: &LongWait, awaited: &Awaited) -> Error {
        let (culprit, why) = self.client.explain(wait);
        let (culprit, waited) = (culprit.or(awaited.rank), wait.waited);
        let whom = culprit.map_or_else(|| awaited.others.into(), |rank| format!("rank {rank}"));
        let error = error!(Timeout, "timed out after {waited:.1?} waiting for {whom}{why}");
        culprit.into_iter().fold(error.advising_repeat(), Error::about)
    }

    /// For calls that a program may repeat in a loop instead of waiting: does now and then what a
    /// wait would do.
    pub fn poll(&self) {
        let advanced = self.progress();
        self.look_around();
        if self.crowded && !advanced {
            platform::yield_now();
        }
    }

    #[inline(never)]
    fn look_around(&self) {
        let now = platform::now();
        self.offer_hook_a_turn(now);
        self.watch(now);
    }

    pub(super) fn offer_hook_a_turn(&self, now: Instant) {
        if let Some(hook) = self.idle_hook.get().filter(|_| self.hook_calls.take(now)) {
            (hook.call)();
        }
    }
}
