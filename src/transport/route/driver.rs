//! What every route does for its channel.

use std::ops::RangeInclusive;

use super::bypass::{LongCopy, Share};
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Lock;
use crate::protocol::{Control, Ticket};
use crate::transport::link::Link;
use crate::transport::link::posts::Finished;
use crate::transport::lock_attempt::LockWaits;
use crate::transport::operation::{ListOperation, Operation, PlainOperation};
use crate::transport::schedule::Need;

/// Hears that the target refused an access at an address: for a request that fetches, or else for
/// one of these tickets.
pub(super) type OnRefusal<'a> = &'a mut dyn FnMut(usize, Option<Ticket>, RangeInclusive<Ticket>);

/// Carries one origin's work to one region, and numbers it with tickets.
///
/// After [`Self::abandon`], only [`Self::holds_buffers`] and [`Self::finish_post`] are called.
pub(in crate::transport) trait Driver {
    fn last(&self) -> Ticket;

    /// False while the caller should drive progress rather than issue more.
    fn has_room(&self) -> bool;

    fn need(&self, link: &Link) -> Need;

    /// Returns the ticket, unless the operation is locally complete already.
    fn issue(&mut self, operation: &Operation, requested: bool, link: &mut Link) -> Option<Ticket>;

    /// Copies a small operation into a message, if the route can do that now.
    fn gather(&mut self, _: &PlainOperation, _: &mut Link) -> bool {
        false
    }

    /// Copies a list into messages, if the route can do that now.
    fn gather_list(&mut self, _: &ListOperation, _: &mut Link) -> Option<Ticket> {
        None
    }

    /// Whether the operation may go straight to the target's memory, and would overtake nothing.
    /// With `only_alone`, it may not if it seems to be one of a burst, which a frame serves better.
    fn clear_way(&mut self, _: &Operation, _only_alone: bool, _: &mut Link) -> bool {
        false
    }

    /// Queues a copy around the frames, whose [shares](Self::take_share) progress does.
    fn issue_copy(&mut self, _: LongCopy, _: &mut Link) -> Ticket {
        unreachable!("only frames can be bypassed")
    }

    fn take_share(&mut self) -> Option<Box<Share>> {
        None
    }

    fn return_share(&mut self, _is_copied: bool, _: &mut Link) {}

    /// See [`Channel::stop`](crate::transport::Channel::stop). The ticket still ends in its turn.
    fn stop(&mut self, _: Ticket, _: &mut Link) -> bool {
        false
    }

    fn control(&mut self, control: Control, link: &mut Link) -> Ticket;

    /// Takes every step that needs no wait. True if it took any.
    fn step(&mut self, link: &mut Link) -> bool;

    /// Goes on with what had stopped for the link's turn, but lets nothing leave that is gathering.
    fn resume(&mut self, _: &mut Link) {}

    /// Does what it takes for the work up to `ticket` to reach `depth`, and says whether it has.
    fn flush(&mut self, ticket: Ticket, depth: Depth, link: &mut Link) -> bool;

    /// Whether some answer in a frame has yet to fill its buffer.
    fn is_fetching(&self) -> bool {
        false
    }

    /// Whether the work up to `ticket` has reached `depth`.
    fn has_reached(&self, ticket: Ticket, depth: Depth, link: &Link) -> bool;

    /// Whether a flush to `depth` would have nothing to wait for.
    fn is_settled(&self, depth: Depth, link: &Link) -> bool {
        self.has_reached(self.last(), depth, link)
    }

    /// Whether one request is locally complete, if that can be so before an earlier one is.
    fn is_released_early(&self, _: Ticket) -> Option<bool> {
        None
    }

    /// Whether a buffer of the program's may still be read or written.
    fn holds_buffers(&self, link: &Link) -> bool {
        !self.is_settled(Depth::Local, link)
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

    /// Gives up all unfinished work, and returns by depth the last ticket that had reached it.
    fn abandon(&mut self, link: &mut Link) -> [Ticket; 2];
}
