//! A dynamic region on this host. What the origin can map is `mapped`, and all else is `framed`.
//!
//! A load or store would overtake frames. So the channel tells the region whether the way is clear,
//! and what finds it blocked follows in a frame. So does whatever cannot be done at once, and so the
//! target refuses each bad address in the usual way.

use std::sync::Arc;

use super::driver::{Driver, OnRefusal};
use super::framed::Frames;
use super::lanes::{Burst, Kind};
use super::mapped;
use crate::data::{Buffer, PAST_THE_CACHES, Shape};
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};
use crate::transport::attached::Attachment;
use crate::transport::link::Link;
use crate::transport::operation::{Operation, PlainOperation};
use crate::transport::remote::{Clearance, RemoteRegion};
use crate::transport::schedule::Need;
use crate::transport::terms::Access;

/// A longer operation does not keep this origin's other threads waiting.
const LONGEST_BRIEF: usize = 8 << 10;

/// Does all of a common operation, or leaves it in a lane if it `may_wait`. False if it is left to the
/// channel, as it is when it `begins_burst`. The target has no single-word hint.
#[inline(always)]
pub(crate) fn apply_plain(
    target: &RemoteRegion,
    operation: &PlainOperation,
    may_wait: bool,
    begins_burst: impl FnOnce() -> bool,
) -> bool {
    let (offset, len) = (operation.offset(), operation.len());
    if !target.allows(Access::DIRECT) {
        return may_wait
            && target.clearance() == Clearance::Burst
            && operation.add_to(target.lanes());
    }
    if len > LONGEST_BRIEF {
        return false;
    }
    let done = target.attached().briefly(
        offset..offset + len,
        #[inline(always)]
        |attachment| {
            // SAFETY: the attachment has these bytes, and stays until this closure ends.
            let apply = || unsafe { operation.apply_through(attachment.mapping()) };
            // In a smaller one, a burst takes to its lane only once it finds the accumulate lock taken.
            let size = attachment.addresses().len();
            if size >= PAST_THE_CACHES
                && may_wait
                && operation.kind().suits_a_lane(size)
                && begins_burst()
            {
                return false;
            }
            if operation.action().element().is_some() {
                return target.control().try_under_stripe(offset, len, apply);
            }
            apply();
            true
        },
    );
    done == Some(true)
}

/// Does as much of any operation as needs no wait. False if some is left for the channel.
pub(in crate::transport) fn apply(operation: &mut Operation) -> bool {
    let target = operation.target();
    let hold = target.allows(Access::DIRECT).then(|| target.attached().hold(operation.bounds()));
    let Some(Some(hold)) = hold else { return false };
    // SAFETY: the attachment has all of its bytes, and the hold outlives the copy.
    let mut near = unsafe { operation.through(hold.attachment.mapping()) };
    let is_done = mapped::apply_allowed(&mut near, operation.action().element().is_some());
    operation.applied = near.applied;
    is_done
}

pub(in crate::transport) struct Dynamic {
    pub(super) frames: Frames,
    target: Arc<RemoteRegion>,
    /// The open lanes, and the start of their one attachment. There are some only while no frame is under way.
    burst: Option<(Burst, usize)>,
    /// Operations in lanes have no tickets. This is the last that one got by going into a frame.
    spilled: Ticket,
    /// A flush that skipped the channel would not hear of a refusal, so after one the way stays blocked.
    was_refused: bool,
}

impl Dynamic {
    pub(super) fn new(frames: Frames, target: Arc<RemoteRegion>) -> Self {
        Self { frames, target, burst: None, spilled: 0, was_refused: false }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.burst.is_none() && self.frames.is_idle()
    }

    fn is_clear(&self) -> bool {
        !self.was_refused && self.frames.is_all_applied()
    }

    /// Ends any burst, and has `work` send something behind it.
    #[inline(always)]
    fn by_frames<R>(
        &mut self,
        link: &mut Link,
        work: impl FnOnce(&mut Frames, &mut Link) -> R,
    ) -> R {
        self.end_burst(link);
        self.target.set_clearance(Clearance::Blocked);
        let outcome = work(&mut self.frames, link);
        if self.target.attached().may_be_reached() {
            self.frames.confirm_all();
        }
        outcome
    }

    #[inline(always)]
    fn unblock(&self) {
        if self.target.attached().may_be_reached() && self.burst.is_none() && self.is_clear() {
            self.target.set_clearance(Clearance::Clear);
        }
    }

    #[inline(always)]
    fn end_burst(&mut self, link: &mut Link) {
        if let Some((burst, _)) = self.burst.take() {
            self.empty_lanes(burst, link);
        }
    }

    /// What the lanes cannot apply at once goes into frames.
    #[inline(never)]
    fn empty_lanes(&mut self, mut burst: Burst, link: &mut Link) {
        let (Self { frames, target, spilled, .. }, Kind(action, len)) = (self, burst.kind);
        if target.lanes().close(&mut burst) {
            return target.set_clearance(Clearance::Clear);
        }
        target.set_clearance(Clearance::Blocked);
        target.lanes().take_each(burst, |offset, operand, result| {
            let origin = Buffer::bytes(operand.start(), operand.len());
            let buffers = (origin, Buffer::bytes(result.start(), result.len()));
            // SAFETY: it was checked before it waited. So short an operand is copied at once.
            let operation = unsafe {
                Operation::new(action, buffers, target, (offset as isize, Shape::bytes(len)))
            };
            frames.issue(&operation, false, link);
        });
        frames.confirm_all();
        *spilled = frames.last();
    }

    fn open_lane(&mut self, kind: Kind, attachment: Attachment) -> bool {
        let addresses = attachment.addresses();
        let (mut burst, start) = self.burst.unwrap_or((Burst::new(kind), addresses.start));
        let is_open = (burst.kind, start) == (kind, addresses.start)
            && self.is_clear()
            && self.target.lanes().open(&mut burst, addresses);
        if is_open {
            self.burst = Some((burst, start));
            self.target.set_clearance(Clearance::Burst);
        }
        is_open
    }
}

impl Driver for Dynamic {
    fn last(&self) -> Ticket {
        self.frames.last()
    }

    fn has_room(&self) -> bool {
        self.frames.has_room()
    }

    fn need(&self, link: &Link) -> Need {
        if self.burst.is_some() { Need::Step } else { self.frames.need(link) }
    }

    #[inline(never)]
    fn issue(&mut self, operation: &Operation, requested: bool, link: &mut Link) -> Option<Ticket> {
        self.by_frames(link, |frames, link| frames.issue(operation, requested, link))
    }

    #[inline(never)]
    fn gather(&mut self, operation: &PlainOperation, link: &mut Link) -> bool {
        let (kind, offset) = (operation.kind(), operation.offset());
        let found = self.target.attached().briefly(offset..offset + operation.len(), |it| it);
        if let Some(attachment) = found {
            if kind.suits_a_lane(attachment.addresses().len())
                && self.open_lane(kind, attachment)
                && operation.add_to(self.target.lanes())
            {
                return true;
            }
            self.end_burst(link);
            if self.target.clearance() == Clearance::Clear {
                return false;
            }
        }
        self.by_frames(link, |frames, link| frames.gather(operation, link))
    }

    fn clear_way(&mut self, operation: &Operation, only_alone: bool, link: &mut Link) -> bool {
        self.by_frames(link, |frames, link| frames.clear_way(operation, only_alone, link))
    }

    fn control(&mut self, control: Control, link: &mut Link) -> Ticket {
        self.end_burst(link);
        match control {
            Control::Signal { word, amount } if self.target.clearance() == Clearance::Clear => {
                self.target.signal(word as usize, amount);
                self.last()
            }
            _ => self.by_frames(link, |frames, link| frames.control(control, link)),
        }
    }

    fn step(&mut self, link: &mut Link) -> bool {
        let had_burst = self.burst.is_some();
        self.end_burst(link);
        self.frames.step(link) || had_burst
    }

    fn resume(&mut self, link: &mut Link) {
        self.frames.resume(link);
    }

    #[inline(never)]
    fn flush(&mut self, ticket: Ticket, depth: Depth, link: &mut Link) -> bool {
        self.end_burst(link);
        let has_reached = self.frames.flush(ticket.max(self.spilled), depth, link);
        self.unblock();
        has_reached
    }

    fn is_fetching(&self) -> bool {
        self.burst.is_some_and(|(burst, _)| burst.kind.0.fetches()) || self.frames.is_fetching()
    }

    fn has_reached(&self, ticket: Ticket, depth: Depth, link: &Link) -> bool {
        self.burst.is_none() && self.frames.has_reached(ticket.max(self.spilled), depth, link)
    }

    fn unfinished(&self) -> u64 {
        self.frames.unfinished() + u64::from(self.burst.is_some())
    }

    #[inline(never)]
    fn receive(
        &mut self,
        header: Header,
        records: Reader,
        refused: OnRefusal,
    ) -> Result<(), Malformed> {
        self.frames.receive(header, records, &mut |address, read, under_way| {
            self.was_refused = true;
            refused(address, read, under_way);
        })?;
        self.unblock();
        Ok(())
    }

    fn abandon(&mut self, link: &mut Link) -> [Ticket; 2] {
        self.target.set_clearance(Clearance::Blocked);
        if self.burst.take().is_some() {
            self.target.lanes().abandon();
        }
        self.frames.abandon(link)
    }
}
