//! Puts and gets that the network does by itself.

use super::Rdma;
use super::completer::Waiter;
use super::task::{POSTS, Task};
use crate::error::Result;
use crate::protocol::Action;
use crate::protocol::ledger::Depth;
use crate::transport::route::posts::{Done, RemoteAddress, Work};
use crate::transport::route::sender::Sender;

impl Rdma {
    /// Posts blocks of a put or a get. Returns the task if some are left.
    pub(super) fn copy(
        &mut self,
        base: &RemoteAddress,
        mut task: Task,
        sender: &mut Sender,
    ) -> Result<Option<Task>> {
        let (ticket, transfer) = (task.ticket, &mut *task.transfer);
        for _ in 0..transfer.post_size {
            let has_room = self.port.in_flight() < POSTS;
            let Some((offset, len)) = has_room.then(|| transfer.next_block(usize::MAX)).flatten()
            else {
                break;
            };
            let mut posted = 0;
            while posted < len {
                let (at, left) = (base.add(offset + posted), len - posted);
                let next = match &mut transfer.result {
                    Some(result) => {
                        result.lend_block(left).map(|into| (into.len(), Work::Get(into, at)))
                    }
                    None => transfer
                        .origin
                        .lend_block(left)
                        .map(|from| (from.len(), Work::Put(from, at))),
                };
                let (part, work) = next.expect("the buffer is as long as the target");
                posted += part;
                self.ledger.hold(ticket, Depth::Local);
                self.port.post(work, Done::Data(ticket), sender)?;
            }
        }
        if transfer.remaining() > 0 {
            self.can_go_on = self.port.in_flight() < POSTS;
            return Ok(Some(task));
        }
        if transfer.action == Action::Put {
            self.ledger.hold(ticket, Depth::Remote);
            self.completer.add(Waiter::Visible(ticket), sender);
        }
        if task.requested {
            self.ledger.hold(ticket, Depth::Local);
            self.completer.add(Waiter::Request(ticket), sender);
        }
        self.ledger.release(ticket, Depth::Local);
        Ok(None)
    }
}
