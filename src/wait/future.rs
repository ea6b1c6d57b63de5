//! Waiting as a future.
//!
//! Where a wait would spin or yield, a future asks to be polled again at once. Where a wait would
//! sleep, it hands over to the progress thread, which wakes it when its own operation has ended.

use std::sync::{Arc, Weak};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::alarms::Alarm;
use super::awaited::{Awaited, Wait};
use super::client::{Client, LongWait};
use super::runtime::Runtime;
use crate::error::Result;
use crate::platform::{self, QuickMutex};
use crate::protocol::Ticket;
use crate::protocol::ledger::Depth;
use crate::transport::{Channel, Engine, OpenRegion};

/// As good as never, yet safe to add to the time.
const LATEST_ALARM: Duration = Duration::from_secs(24 * 3600);

/// What a future remembers from one poll to the next.
#[derive(Default)]
pub(crate) struct Polling(Option<Box<(LongWait, Option<Alarm>)>>);

/// The alarm shares the program's waker with whatever is awaited. It may own the future, so the first to wake
/// it lets go of it for both.
pub(crate) struct Once(QuickMutex<Option<Waker>>);

impl Wake for Once {
    fn wake(self: Arc<Self>) {
        let waker = self.0.lock().take();
        waker.into_iter().for_each(Waker::wake);
    }
}

/// A future that has handed over to the progress thread.
pub(crate) type Sleeper = Arc<Once>;

/// The futures that await one thing. Only their alarms keep them, so one that is dropped leaves.
#[derive(Default)]
pub(crate) struct Sleepers(Vec<Weak<Once>>);

impl Sleepers {
    pub fn add(&mut self, sleeper: &Sleeper) {
        self.0.retain(|earlier| earlier.strong_count() > 0);
        self.0.push(Arc::downgrade(sleeper));
    }

    /// Any lock may be held.
    pub fn wake(&mut self, transport: &Engine) {
        for sleeper in self.0.drain(..).filter_map(|sleeper| sleeper.upgrade()) {
            transport.bulletin.wakers.push(sleeper.into());
        }
    }
}

impl<C: Client + ?Sized> Runtime<C> {
    /// One poll of a future for a request. The outer error is the wait's, after which polling it
    /// again is a new wait.
    #[inline]
    pub fn poll_request(
        &self,
        polling: &mut Polling,
        waiter: (Awaited, &Waker),
        (target, ticket, depth): (&OpenRegion, Ticket, Depth),
    ) -> Poll<Result<Result<()>>> {
        let keep = |sleeper: &Sleeper| {
            let keep = |it: &mut Channel| it.wake_after(ticket, depth, sleeper.clone().into());
            self.transport.with_used_channel(target, keep).is_some()
        };
        self.poll_until(polling, waiter, || self.transport.outcome(target, ticket, depth), keep)
    }

    /// One poll of a future that ends when `done` yields a value. `keep` sees to it that a sleeper is
    /// woken by then, unless it returns false.
    #[inline]
    pub fn poll_until<T>(
        &self,
        polling: &mut Polling,
        (awaited, waker): (Awaited, &Waker),
        mut done: impl FnMut() -> Option<T>,
        keep: impl FnOnce(&Sleeper) -> bool,
    ) -> Poll<Result<T>> {
        // Most answers come sooner than an executor would get back here.
        if polling.0.is_none()
            && let Some(outcome) =
                done().or_else(|| self.wait_eagerly(&awaited, Wait::new(), &mut done))
        {
            return Poll::Ready(Ok(outcome));
        }
        let (generation, timeout) = (self.alarms.generation(), self.settings.timeout);
        let begin = || Box::new((LongWait::new(platform::now(), timeout), None));
        let (wait, alarm) = &mut **polling.0.get_or_insert_with(begin);
        let mut outcome = None;
        let stepped = self.step(wait, &awaited, &mut || {
            outcome = outcome.take().or_else(&mut done);
            outcome.is_some()
        });
        if let Some(end) = stepped.map(|()| outcome).transpose() {
            polling.0 = None;
            return Poll::Ready(end.map_err(|error| error.during(awaited)));
        }
        let now = wait.start + wait.waited;
        self.offer_hook_a_turn(now);
        if !self.stays_awake(self.settings.wait, wait) {
            if self.has_thread() {
                let sleeper = Arc::new(Once(QuickMutex::new(Some(waker.clone()))));
                let patience = self.client.next_review(wait, &awaited).min(wait.left());
                *alarm =
                    Some(self.alarms.set(now + patience.min(LATEST_ALARM), sleeper.clone().into()));
                let is_kept = keep(&sleeper);
                self.call_thread();
                if is_kept && self.alarms.generation() == generation {
                    return Poll::Pending;
                }
            }
            // Nothing but these polls drives progress.
            platform::yield_now();
        }
        waker.wake_by_ref();
        Poll::Pending
    }
}
