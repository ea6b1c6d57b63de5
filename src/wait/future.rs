//! Waiting as a future.
//!
//! Where a wait would spin or yield, a future asks to be polled again at once. Where a wait would
//! sleep, it hands over to the progress thread, which wakes it.

use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::awaited::{Awaited, Wait};
use super::core::Core;
use super::runtime::Runtime;
use super::stall::Stalling;
use super::waiting::{FAILURE_PERIOD, PING_PERIOD, SPIN, YIELD};
use super::wakers::Slot;
use crate::config::WaitMode;
use crate::error::Result;
use crate::health::{Grace, longest_sleep};
use crate::platform;

/// What a future remembers from one poll to the next.
#[derive(Default)]
pub(crate) struct Polling(Option<Box<Waiting>>);

struct Waiting {
    start: Instant,
    last_work: Instant,
    check_due: Duration,
    ping_due: Duration,
    /// Where its waker is kept, from when it hands over until it is polled after a wake-up.
    slot: Option<Slot>,
    stalling: Stalling,
}

impl Runtime {
    /// One poll of a future that does what [`Self::wait_on_core`] does. After an error, polling it
    /// again is a new wait.
    #[inline]
    pub fn poll_future<T>(
        &self,
        polling: &mut Polling,
        awaited: Awaited,
        waker: &Waker,
        mut done: impl FnMut(&mut Core) -> Option<T>,
    ) -> Poll<Result<T>> {
        // Most answers come sooner than an executor would get back here.
        if polling.0.is_none()
            && let Some(value) = self
                .inspect(&mut done)
                .or_else(|| self.wait_eagerly(Wait::new(), || self.progress_and_inspect(&mut done)))
        {
            return Poll::Ready(Ok(value));
        }
        let waiting = polling.0.get_or_insert_with(|| {
            let now = platform::now();
            let (check_due, ping_due) = (Duration::ZERO, PING_PERIOD);
            let stalling = Stalling::new(now, self.settings.timeout);
            Box::new(Waiting {
                start: now,
                last_work: now,
                check_due,
                ping_due,
                slot: None,
                stalling,
            })
        });
        let outcome = self.poll_patiently(waiting, &awaited, waker, done).transpose();
        polling.0.take_if(|_| outcome.is_some());
        outcome.map_or(Poll::Pending, |outcome| {
            Poll::Ready(outcome.map_err(|error| error.during(awaited)))
        })
    }

    fn poll_patiently<T>(
        &self,
        waiting: &mut Waiting,
        awaited: &Awaited,
        waker: &Waker,
        mut done: impl FnMut(&mut Core) -> Option<T>,
    ) -> Result<Option<T>> {
        let advanced = self.progress();
        let (value, was_woken) = self.inspect(|core| {
            (done(core), waiting.slot.take_if(|slot| !core.wakers.holds(*slot)).is_some())
        });
        if value.is_some() {
            return Ok(value);
        }
        let now = platform::now();
        let waited = now - waiting.start;
        if advanced || was_woken {
            waiting.last_work = now;
        }
        self.offer_hook_a_turn(now);
        if waited >= waiting.check_due {
            waiting.check_due = waited + FAILURE_PERIOD;
            self.watch(now);
            let ping = waited >= waiting.ping_due;
            if ping {
                waiting.ping_due = waited + PING_PERIOD;
            }
            // The last words of a dead rank may have been what was awaited.
            if let Err(failure) = self.check_ranks(awaited, Grace::since(waiting.start), ping) {
                return self.inspect(done).ok_or(failure).map(Some);
            }
            self.look_into(&mut waiting.stalling, awaited, waited);
        }
        let left = self.settings.timeout.map_or(PING_PERIOD, |limit| limit.saturating_sub(waited));
        if left.is_zero() {
            return Err(self.timed_out(&waiting.stalling, awaited, waited, ""));
        }

        let idle = now - waiting.last_work;
        let stays_awake = match self.settings.wait {
            _ if advanced => true,
            WaitMode::Spin => true,
            WaitMode::Adaptive if idle < SPIN && !self.crowded => true,
            WaitMode::Adaptive if idle < YIELD && self.try_yield(now) => true,
            _ if self.has_thread() => false,
            // Nothing but these polls drives progress.
            _ => {
                platform::yield_now();
                true
            }
        };
        if stays_awake {
            waker.wake_by_ref();
            return Ok(None);
        }
        let value = self.inspect(|core| {
            let value = done(core);
            if value.is_none() {
                let longest = self.settings.timeout.map_or(PING_PERIOD, longest_sleep);
                let due = now + left.min(longest).min(PING_PERIOD);
                waiting.slot = Some(core.wakers.keep(waker, waiting.slot, due));
                self.thread.has_futures.store(true, Relaxed);
            }
            value
        });
        self.thread.take_over();
        // A thread that sleeps has to learn when it is due.
        self.wake();
        Ok(value)
    }
}
