//! Sleeping until a thread or a neighbour wakes this rank, or UCX has an event.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::error::{Result, error};
use crate::memory::{Doorbell, Uninherited};

/// What the threads of this process ring, which is cheaper than its [`Doorbell`].
pub(crate) struct Bell(Uninherited<OwnedFd>);

impl Bell {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(|counter| Self(Uninherited::new(counter)))
            .map_err(|cause| error!(Resource, "cannot create an event descriptor: {cause}"))
    }

    #[cold]
    pub fn ring(&self) {
        // A full counter has rung already, and a forked child has no thread to wake.
        let _ = self.0.get().map(|counter| rustix::io::write(counter, &1u64.to_ne_bytes()));
    }

    /// Returns on a ring of either bell, an event on `other`, a signal, or after `limit`.
    pub fn listen(&self, doorbell: &Doorbell, other: BorrowedFd, limit: Duration) {
        let mut watched = [self.0.as_fd(), doorbell.as_fd(), other]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let _ = poll(&mut watched, limit.try_into().ok().as_ref());
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(&*self.0, &mut [0; 8]);
        }
        if !watched[1].revents().is_empty() {
            doorbell.answer();
        }
    }
}
