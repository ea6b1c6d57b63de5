//! What every route does for its channel.

use super::posts::Finished;
use super::sender::Sender;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Lock;
use crate::protocol::{Control, Ticket};
use crate::transport::lock_attempt::LockWaits;
use crate::transport::operation::{ListOperation, Operation, PlainOperation};
use crate::transport::schedule::Need;

/// Hears that the target refused an access at an address, and of the request that it was for.
pub(super) type OnRefusal<'a> = &'a mut dyn FnMut(usize, Option<Ticket>);

/// Carries one origin's work to one region, and numbers it with tickets.
///
/// After [`Self::abandon`], only [`Self::holds_buffers`] and [`Self::finish_post`] are called.
pub(in crate::transport) trait Driver {
    fn last(&self) -> Ticket;

    /// False while the caller should drive progress rather than issue more.
    fn has_room(&self) -> bool;

    fn need(&self, sender: &Sender) -> Need;

    /// Returns the ticket, unless the operation is locally complete already.
    fn issue(
        &mut self,
        operation: &Operation,
        requested: bool,
        sender: &mut Sender,
    ) -> Option<Ticket>;

    /// Copies a small operation into a message, if the route can do that now.
    fn gather(&mut self, _: &PlainOperation, _: &mut Sender) -> bool {
        false
    }

    /// Copies a list into messages, if the route can do that now.
    fn gather_list(&mut self, _: &ListOperation, _: &mut Sender) -> Option<Ticket> {
        None
    }

    /// Whether the operation may go straight to the target's memory, and would overtake nothing.
    fn clear_way(&mut self, _: &Operation, _: &mut Sender) -> bool {
        false
    }

    fn control(&mut self, control: Control, sender: &mut Sender) -> Ticket;

    /// Takes every step that needs no wait. True if it took any.
    fn step(&mut self, sender: &mut Sender) -> bool;

    /// Does what it takes for the work up to `ticket` to reach `depth`, and says whether it has.
    fn flush(&mut self, ticket: Ticket, depth: Depth, sender: &mut Sender) -> bool;

    /// As a local [`Self::flush`] that need not wait for earlier tickets.
    #[inline]
    fn flush_request(&mut self, ticket: Ticket, sender: &mut Sender) -> bool {
        self.flush(ticket, Depth::Local, sender)
    }

    /// Whether some answer in a frame has yet to fill its buffer.
    fn is_fetching(&self) -> bool {
        false
    }

    /// Whether a flush to `depth` would have nothing to wait for.
    fn is_settled(&self, depth: Depth, sender: &Sender) -> bool;

    /// Whether a buffer of the program's may still be read or written.
    fn holds_buffers(&self, _peer_is_gone: bool, sender: &Sender) -> bool {
        !self.is_settled(Depth::Local, sender)
    }

    /// How many tickets are not known to have taken effect.
    fn unfinished(&self) -> u64;

    /// The lock that this route itself is taking, and whether it holds that.
    fn lock(&self) -> Option<(Lock, bool)> {
        None
    }

    /// What it has waited for such locks.
    fn lock_waits(&self) -> LockWaits {
        LockWaits::default()
    }

    /// Takes in a reply.
    fn receive(&mut self, _: Header, _: Reader, _: OnRefusal) -> Result<(), Malformed> {
        Err(Malformed)
    }

    /// Records that the network has finished one of this route's posts.
    fn finish_post(&mut self, _: Finished) {}

    /// Gives up all unfinished work, and returns the last ticket that was locally complete.
    fn abandon(&mut self, sender: &mut Sender) -> Ticket;
}
