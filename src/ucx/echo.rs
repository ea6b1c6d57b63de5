//! Messages to a worker's own queue in shared memory.

use std::ptr;

use super::{Endpoint, Needs, Posted, Survey, Transports, Worker};
use crate::Result;

/// A worker's messages to itself bypass its queues, so a second worker sends these.
pub(crate) struct EchoSender {
    worker: Worker,
    endpoint: Endpoint,
}

impl EchoSender {
    /// `queue` is one of the target's [`Worker::shared_queues`]. Errors name the target as `rank`.
    pub fn new(target: &Worker, queue: &'static str, rank: usize) -> Result<Self> {
        let worker = Worker::new(&Survey::default(), Needs::messages(Transports::Only(queue)))?;
        Ok(Self { endpoint: worker.connect(target.address(), rank)?, worker })
    }

    /// The target gets an [`Event::Echo`](super::Event::Echo), after all that is in the queue.
    pub fn send(&self) -> Result<()> {
        // SAFETY: the message has neither header nor payload.
        match unsafe { self.endpoint.send(&[], ptr::null(), 0, 0) } {
            Posted::Failed(cause) => Err(cause),
            Posted::Done | Posted::Pending => Ok(()),
        }
    }

    /// Sends the echoes that found the queue full. True if anything happened.
    pub fn progress(&self) -> bool {
        self.worker.progress(&mut |_, _| {})
    }
}
