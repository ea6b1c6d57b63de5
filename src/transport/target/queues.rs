//! Origins that wait for a lock which they take by the network's atomics.
//!
//! A queue grants nothing. It tells its first origin to poll, so that the others need not. They
//! still try now and then, so one that has stopped delays them but hangs none.

use std::collections::VecDeque;

use crate::network::PeerId;
use crate::protocol::frame::{self, Header, Malformed};
use crate::protocol::lock::Queue;
use crate::transport::link::{Address, Outbox};

#[derive(Default)]
pub(super) struct Queues([VecDeque<Address>; Queue::ALL.len()]);

/// The queues in which an origin stands.
#[derive(Default)]
pub(super) struct Places([bool; Queue::ALL.len()]);

impl Queues {
    pub fn join(
        &mut self,
        queue: Queue,
        (origin, places): (Address, &mut Places),
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        if std::mem::replace(&mut places.0[queue as usize], true) {
            return Err(Malformed);
        }
        let waiting = &mut self.0[queue as usize];
        waiting.push_back(origin);
        if waiting.len() == 1 {
            self.call_first(queue, outbox);
        }
        Ok(())
    }

    pub fn leave(
        &mut self,
        queue: Queue,
        (origin, places): (PeerId, &mut Places),
        outbox: &mut Outbox,
    ) {
        let waiting = &mut self.0[queue as usize];
        if std::mem::take(&mut places.0[queue as usize])
            && let Some(place) = waiting.iter().position(|other| other.peer == origin)
        {
            waiting.remove(place);
            if place == 0 {
                self.call_first(queue, outbox);
            }
        }
    }

    fn call_first(&self, queue: Queue, outbox: &mut Outbox) {
        if let Some(first) = self.0[queue as usize].front() {
            let mut packet = outbox.packet();
            frame::write_turn(&mut packet.bytes, queue);
            outbox.send(first.peer, first.header(Header::REPLY), packet);
        }
    }
}
