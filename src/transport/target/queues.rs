//! Origins that wait for a lock which they take by the network's atomics.
//!
//! A queue grants nothing. It tells its first origin to poll, so that the others need not. They
//! still try now and then, so one that has stopped delays them but hangs none.

use std::collections::VecDeque;

use crate::network::PeerId;
use crate::protocol::frame::Malformed;
use crate::protocol::lock::Queue;
use crate::transport::link::{Address, Link};

#[derive(Default)]
pub(in crate::transport) struct Queues([VecDeque<(PeerId, Address)>; Queue::ALL.len()]);

/// The queues in which an origin stands.
#[derive(Default)]
pub(super) struct Places([bool; Queue::ALL.len()]);

impl Queues {
    pub(super) fn join(
        &mut self,
        queue: Queue,
        (origin, places): ((PeerId, Address), &mut Places),
        link: &mut Link,
    ) -> Result<(), Malformed> {
        if std::mem::replace(&mut places.0[queue as usize], true) {
            return Err(Malformed);
        }
        let waiting = &mut self.0[queue as usize];
        waiting.push_back(origin);
        if waiting.len() == 1 {
            self.call_first(queue, link);
        }
        Ok(())
    }

    pub(super) fn leave(
        &mut self,
        queue: Queue,
        (origin, places): (PeerId, &mut Places),
        link: &mut Link,
    ) {
        let waiting = &mut self.0[queue as usize];
        if std::mem::take(&mut places.0[queue as usize])
            && let Some(place) = waiting.iter().position(|(other, _)| *other == origin)
        {
            waiting.remove(place);
            if place == 0 {
                self.call_first(queue, link);
            }
        }
    }

    fn call_first(&self, queue: Queue, link: &mut Link) {
        link.calls.extend(self.0[queue as usize].front().map(|&(first, at)| (first, at, queue)));
        link.is_stirred = true;
    }
}
