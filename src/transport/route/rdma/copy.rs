//! Puts and gets that the network does by itself.

use super::Rdma;
use super::completer::Waiter;
use super::task::{POSTS, Task};
use crate::protocol::Action;
use crate::protocol::ledger::Depth;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, RemoteAddress, Work};

impl Rdma {
    /// Posts blocks of a put or a get. Returns the task if some are left.
    pub(super) fn copy(
        &mut self,
        base: &RemoteAddress,
        mut task: Task,
        link: &mut Link,
    ) -> Option<Task> {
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
                self.port.post(work, Done::Data(ticket), link);
            }
        }
        if transfer.remaining() > 0 {
            self.can_go_on = self.port.in_flight() < POSTS;
            return Some(task);
        }
        if transfer.action == Action::Put {
            self.ledger.hold(ticket, Depth::Remote);
            self.completer.add(Waiter::Visible(ticket), link);
        }
        if task.requested {
            self.ledger.hold(ticket, Depth::Local);
            self.completer.add(Waiter::Request(ticket), link);
        }
        self.ledger.release(ticket, Depth::Local);
        None
    }
}
