//! Sleeping until a thread or a neighbour wakes this process, or the network has work.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::error::{Result, error};
use crate::memory::{Doorbell, Uninherited};
use crate::ucx::{Worker, WorkerHandle};

pub(crate) struct Bell {
    /// What the threads of this process ring, which is cheaper than its doorbell.
    counter: Uninherited<OwnedFd>,
    doorbell: Arc<Doorbell>,
    worker: Arc<WorkerHandle>,
    /// An agent's sockets.
    sockets: Option<Arc<Uninherited<OwnedFd>>>,
}

impl Bell {
    pub fn new(doorbell: Arc<Doorbell>, network: &Worker) -> Result<Self> {
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| error!(Resource, "cannot create an event descriptor: {cause}"))?;
        let (counter, worker) = (Uninherited::new(counter), network.handle().clone());
        Ok(Self { counter, doorbell, worker, sockets: None })
    }

    /// Also ends a sleep when `sockets` is readable.
    pub fn watching(self, sockets: Arc<Uninherited<OwnedFd>>) -> Self {
        Self { sockets: Some(sockets), ..self }
    }

    #[cold]
    pub fn ring(&self) {
        // A full counter has rung already, and a forked child has no thread to wake.
        let _ = self.counter.get().map(|counter| rustix::io::write(counter, &1u64.to_ne_bytes()));
    }

    /// Returns on a ring of this bell or the doorbell, on work for an armed network, on a signal,
    /// or after `limit`.
    pub fn listen(&self, limit: Duration) {
        let sockets = self.sockets.as_ref().map_or(self.counter.as_fd(), |sockets| sockets.as_fd());
        let mut watched =
            [self.counter.as_fd(), self.doorbell.as_fd(), self.worker.as_fd(), sockets]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let _ = poll(
            &mut watched[..3 + usize::from(self.sockets.is_some())],
            limit.try_into().ok().as_ref(),
        );
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(&*self.counter, &mut [0; 8]);
        }
        if !watched[1].revents().is_empty() {
            self.doorbell.answer();
        }
    }
}
