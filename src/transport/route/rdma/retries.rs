//! When to try a lock again.
//!
//! Every attempt is a message to the target, so an origin that keeps being refused joins a queue
//! there, and polls only once it is the first. Its messages then do not grow with its rivals.

use std::time::{Duration, Instant};

use crate::platform;
use crate::protocol::Control;
use crate::protocol::lock::Queue;
use crate::transport::link::Link;
use crate::transport::route::driver::Driver;
use crate::transport::route::framed::Frames;

/// Most locks are free again this soon, and a queue takes the target's CPU.
const REFUSALS_BEFORE_QUEUEING: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// In a queue, an origin still tries after this long, as its first or its target may have stopped.
const PAUSE_IN_QUEUE: (Duration, Duration) =
    (Duration::from_millis(10), Duration::from_millis(250));

#[derive(Default)]
pub(super) struct Retries {
    refusals: u32,
    /// The first refusal, or else the call to the front of the queue.
    since: Option<Instant>,
    until: Option<Instant>,
    queue: Option<Queue>,
    is_first: bool,
}

impl Retries {
    /// `queue` is where an origin in this one's state waits.
    pub fn note_refusal(&mut self, queue: Queue, frames: &mut Frames, link: &mut Link) {
        self.refusals += 1;
        if self.refusals >= REFUSALS_BEFORE_QUEUEING && self.queue != Some(queue) {
            self.leave_queue(frames, link);
            frames.take_turn(queue);
            frames.control(Control::JoinQueue(queue), link);
            self.queue = Some(queue);
        }
        let now = platform::now();
        let waited = now - *self.since.get_or_insert(now);
        let pause = match self.queue.is_some() && !self.is_first {
            true => waited.clamp(PAUSE_IN_QUEUE.0, PAUSE_IN_QUEUE.1),
            false => LONGEST_PAUSE.min(waited / 2),
        };
        self.until = Some(now + pause);
    }

    /// Whether the next attempt is due.
    pub fn is_due(&mut self, frames: &mut Frames) -> bool {
        if self.queue.is_some_and(|queue| frames.take_turn(queue)) {
            (self.is_first, self.since, self.until) = (true, None, None);
        }
        self.until.is_none_or(|until| platform::now() >= until)
    }

    pub fn pause_end(&self) -> Option<Instant> {
        self.until
    }

    pub fn is_first_in(&self, queue: Queue) -> bool {
        self.is_first && self.queue == Some(queue)
    }

    /// The lock is held, so the next origin may poll.
    pub fn finish(&mut self, frames: &mut Frames, link: &mut Link) {
        self.leave_queue(frames, link);
        *self = Self::default();
    }

    fn leave_queue(&mut self, frames: &mut Frames, link: &mut Link) {
        self.is_first = false;
        if let Some(queue) = self.queue.take() {
            frames.control(Control::LeaveQueue(queue), link);
        }
    }
}
