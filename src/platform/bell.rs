//! Sleeping until a thread or a neighbour wakes this process, or the network has work.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::socket::Poller;
use crate::error::{Result, error};
use crate::memory::{Doorbell, Uninherited};
use crate::ucx::Worker;

pub(crate) struct Bell {
    /// What the threads of this process ring, which is cheaper than its doorbell.
    counter: Uninherited<OwnedFd>,
    doorbell: Arc<Doorbell>,
    /// The network's workers, and an agent's sockets.
    others: Vec<Arc<dyn AsFd + Send + Sync>>,
}

impl Bell {
    pub fn new(doorbell: Arc<Doorbell>, network: &Worker) -> Result<Self> {
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| error!(Resource, "cannot create an event descriptor: {cause}"))?;
        let others = network.handles().map(|handle| handle.clone() as _).collect();
        Ok(Self { counter: Uninherited::new(counter), doorbell, others })
    }

    /// Also ends a sleep while `poller` has edges.
    pub fn watching(mut self, poller: Arc<Poller>) -> Self {
        self.others.push(poller);
        self
    }

    #[cold]
    pub fn ring(&self) {
        // A full counter has rung already, and a forked child has no thread to wake.
        let _ = self.counter.get().map(|counter| rustix::io::write(counter, &1u64.to_ne_bytes()));
    }

    /// Returns on a ring of this bell or the doorbell, on work for an armed network, on a signal,
    /// or after `limit`.
    pub fn listen(&self, limit: Duration) {
        let others = self.others.iter().map(|other| other.as_fd());
        let sources = [self.counter.as_fd(), self.doorbell.as_fd()].into_iter().chain(others);
        let mut watched =
            Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        let _ = poll(&mut watched, limit.try_into().ok().as_ref());
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(&*self.counter, &mut [0; 8]);
        }
        if !watched[1].revents().is_empty() {
            self.doorbell.answer();
        }
    }
}
