//! Taking the notifications that have come to an agent.

use std::future::poll_fn;

use super::startup::Agent;
use crate::agent::Notification;
use crate::error::Result;
use crate::wait::{Awaited, Polling, Wait};

fn awaited() -> Awaited<'static> {
    Awaited { others: "a peer", ..Awaited::call("wait for notifications") }
}

impl Agent {
    /// Takes the oldest that have come, up to `most`. It does not block.
    pub fn notifications(&self, most: usize) -> Result<Vec<Notification>> {
        self.0.runtime()?.poll();
        Ok(self.take(most))
    }

    /// As [`Self::notifications`], but waits until there is one.
    pub fn wait_notifications(&self, most: usize, wait: Wait) -> Result<Vec<Notification>> {
        let taken = || match self.take(most) {
            none if none.is_empty() => self.0.check_open().err().map(Err),
            some => Some(Ok(some)),
        };
        self.0.runtime()?.wait(awaited(), wait, taken)?.map_err(|error| error.during(awaited()))
    }

    /// Ends when there is one to take. It takes none, so dropping it loses none.
    pub async fn notified(&self) -> Result<()> {
        let (mut polling, inbox) = (Polling::default(), &self.0.runtime.inbox);
        let has_come = || match inbox.lock().is_empty() {
            true => self.0.check_open().err().map(Err),
            false => Some(Ok(())),
        };
        let keep = |sleeper: &_| {
            let mut inbox = inbox.lock();
            inbox.sleepers.add(sleeper);
            inbox.is_empty()
        };
        let polled = poll_fn(|context| {
            self.0.runtime()?.poll_until(&mut polling, (awaited(), context.waker()), has_come, keep)
        });
        polled.await?.map_err(|error| error.during(awaited()))
    }

    fn take(&self, most: usize) -> Vec<Notification> {
        let runtime = &self.0.runtime;
        let taken = runtime.inbox.lock().take(most, &runtime.transport);
        runtime.send_queued();
        taken
    }
}
