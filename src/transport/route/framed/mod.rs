//! The `framed` route: operations gather in a frame, which the target applies.
//!
//! The target applies frames in order, so one echoed ticket confirms everything up to it. Each
//! record spends credit, which the echo repays; without credit, work waits in the backlog.

mod attached;
mod clearance;
mod credit;
mod encode;
mod lockstep;
mod reads;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use self::attached::Attached;
use self::credit::Credit;
use self::lockstep::Lockstep;
use self::reads::{Destination, Reads};
use super::bypass::{LongCopy, Share};
use super::driver::{Driver, OnRefusal};
use crate::data::Grid;
use crate::protocol::frame::{self, Header, Location, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Queue;
use crate::protocol::{Control, Ticket};
use crate::transport::link::{Address, Limits, Link, Packet, Position};
use crate::transport::operation::{ListOperation, Operation, PlainOperation, Transfer};
use crate::transport::schedule::Need;

/// Past this many waiting operations, the caller has to drive progress.
const BACKLOG: usize = 1024;
/// The position of a frame that is still open.
const UNSENT: Position = Position::MAX;

pub(in crate::transport) struct Frames {
    to: Address,
    limits: Limits,
    open: Option<Packet>,
    backlog: VecDeque<Entry>,
    reads: Reads,
    /// Operations that are locally complete once the link has released a position.
    holds: VecDeque<(Ticket, Position)>,
    credit: Credit,
    issued: Ticket,
    /// The last ticket that a flush must see confirmed. Signals between epochs need not be.
    last_effect: Ticket,
    /// The last ticket that waits for the target's admission.
    last_admission: Ticket,
    last_signal: Ticket,
    /// Only for a dynamic region that the kernel may copy to.
    attached: Option<Box<Attached>>,
    /// Whether the next operation would have gone around the frames, and so asks for confirmation.
    was_in_the_way: bool,
    lockstep: Lockstep,
    /// Whether the open frame has part of a put that goes past the target's cache.
    streams: bool,
    encoded: Ticket,
    /// How far confirmation is wanted, has been asked for, and has arrived.
    wanted: Ticket,
    asked: Ticket,
    confirmed: Ticket,
}

enum Entry {
    Transfer {
        transfer: Box<Transfer>,
        lent: bool,
    },
    /// It goes around the frames, once the target has confirmed all that came before.
    Copy(Box<LongCopy>),
    Control(Control),
    Locate(usize),
}

impl Frames {
    pub(super) fn new(to: Address, link: &Link) -> Self {
        Self {
            to,
            limits: link.limits,
            open: None,
            backlog: VecDeque::new(),
            reads: Reads::default(),
            holds: VecDeque::new(),
            credit: Credit::new(link.shared.budget),
            issued: 0,
            last_effect: 0,
            last_admission: 0,
            last_signal: Ticket::MAX,
            attached: None,
            was_in_the_way: false,
            lockstep: Lockstep::default(),
            streams: false,
            encoded: 0,
            wanted: 0,
            asked: 0,
            confirmed: 0,
        }
    }

    /// Issues a transfer. A refusal of what it fetches is kept for `request`.
    pub(super) fn enqueue(
        &mut self,
        mut transfer: Box<Transfer>,
        request: Option<Ticket>,
        link: &mut Link,
    ) -> Ticket {
        self.last_effect = self.issued + 1;
        if let Some(result) = transfer.result.take() {
            let into = match transfer.streams {
                true => Destination::PastTheCache(Box::new(result)),
                false => Destination::Stream(Box::new(result)),
            };
            self.reads.expect(self.issued + 1, request, into, transfer.remaining());
        }
        self.push(Entry::Transfer { transfer, lent: false }, link)
    }

    /// Asks the target which attached range holds `address`. One question is open at a time.
    pub(super) fn locate(&mut self, address: usize, link: &mut Link) {
        self.reads.expect(self.issued + 1, None, Destination::Location, size_of::<Location>());
        self.push(Entry::Locate(address), link);
    }

    /// The answer to [`Self::locate`], once.
    pub(super) fn take_location(&mut self) -> Option<Location> {
        self.reads.take_location()
    }

    /// Has the frame that completes `ticket` ask for a reply, whenever it leaves.
    #[inline]
    pub(super) fn want_confirmation(&mut self, ticket: Ticket) {
        if !self.is_confirmed(ticket) {
            self.wanted = self.wanted.max(ticket);
        }
    }

    /// Has all work so far confirmed, signals too, and has flushes wait for that.
    pub(super) fn confirm_all(&mut self) {
        self.last_effect = self.issued;
        self.want_confirmation(self.issued);
    }

    /// Whether the target has confirmed all work, signals too, and has sent all its answers.
    #[inline]
    pub(super) fn is_all_applied(&self) -> bool {
        self.confirmed >= self.issued && !self.is_fetching()
    }

    /// Whether a step would send something.
    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.open.is_some()
            || self.backlog.front().is_some_and(|next| self.can_start(next))
            || self.needs_confirmation()
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_none() && self.backlog.is_empty() && self.wanted <= self.asked
    }

    fn can_start(&self, next: &Entry) -> bool {
        match next {
            Entry::Copy(copy) => self.confirmed >= self.encoded && copy.has_share(),
            _ => self.credit.is_left(),
        }
    }

    /// Whether some work waits for its link, which tells no channel when it lets go.
    pub(super) fn awaits_link(&self, link: &Link) -> bool {
        self.holds.back().is_some_and(|&(_, position)| !self.has_left(position, link))
    }

    /// Whether the target has called this origin in `queue` since the last look.
    pub(super) fn take_turn(&mut self, queue: Queue) -> bool {
        std::mem::take(&mut self.reads.turns[queue as usize])
    }

    /// Copies an operation of less than `limit` bytes into the open frame. False if it is longer, or has to queue.
    #[inline(always)]
    fn append(
        &mut self,
        operation: &PlainOperation,
        request: Option<Ticket>,
        limit: usize,
        link: &mut Link,
    ) -> bool {
        if !((1..limit).contains(&operation.len()) && self.can_append()) {
            return false;
        }
        self.count_appended(operation, request);
        let operand = operation.buffers().0.len();
        write_plain(&mut self.packet_with_room(operand, link).bytes, operation);
        if self.lockstep.expects_flush_of(self.issued) {
            // It travels while the program gets to its flush.
            self.wanted = self.issued;
            self.seal(link);
        } else if self.is_full() {
            self.seal(link);
        }
        true
    }

    /// As [`Self::append`] for a word or less, if the open frame has room and stays open. So nothing
    /// has to be allocated, sent or rescheduled.
    #[inline(always)]
    pub(super) fn top_up(&mut self, operation: &PlainOperation) -> bool {
        /// A head and the two operands of a compare-and-swap.
        const LONGEST: usize = 32;
        let has_room = self.can_append()
            && (1..=8).contains(&operation.len())
            && operation.buffers().0.len() <= 16
            && (!operation.action().fetches() || self.reads.has_spare_room());
        let is_roomy = |packet: &&mut Packet| {
            has_room
                && packet.lent_len() == 0
                && packet.len() + LONGEST < self.limits.frame
                && packet.bytes.capacity() - packet.bytes.len() >= LONGEST
        };
        let Some(packet) = self.open.as_mut().filter(is_roomy) else { return false };
        write_plain(&mut packet.bytes, operation);
        self.count_appended(operation, None);
        true
    }

    #[inline(always)]
    fn can_append(&self) -> bool {
        self.backlog.is_empty() && self.credit.is_left()
    }

    #[inline(always)]
    fn count_appended(&mut self, operation: &PlainOperation, request: Option<Ticket>) {
        self.issued += 1;
        (self.last_effect, self.encoded) = (self.issued, self.issued);
        self.credit.spend_on_record(operation.len());
        if operation.action().fetches() {
            let into = Destination::Block(operation.buffers().1);
            self.reads.expect(self.issued, request, into, operation.len());
        }
    }

    fn push(&mut self, mut entry: Entry, link: &mut Link) -> Ticket {
        self.issued += 1;
        if !(self.backlog.is_empty() && self.encode(&mut entry, link)) {
            self.backlog.push_back(entry);
        }
        self.issued
    }

    /// The last ticket up to which every operation is locally complete.
    #[inline(always)]
    fn released(&self, link: &Link) -> Ticket {
        let answered = self.reads.oldest().map_or(self.encoded, |read| self.encoded.min(read - 1));
        if self.holds.is_empty() { answered } else { answered.min(self.unheld(link)) }
    }

    /// The last ticket before the first that the link still holds.
    #[inline(never)]
    fn unheld(&self, link: &Link) -> Ticket {
        let first_held = self.holds.partition_point(|&(_, position)| self.has_left(position, link));
        self.holds.get(first_held).map_or(Ticket::MAX, |&(held, _)| held - 1)
    }

    fn has_left(&self, position: Position, link: &Link) -> bool {
        position != UNSENT && link.has_released(position)
    }

    fn is_confirmed(&self, ticket: Ticket) -> bool {
        self.confirmed >= ticket.min(self.last_effect)
    }

    fn needs_confirmation(&self) -> bool {
        self.wanted > self.asked && self.encoded >= self.wanted
    }
}

#[inline(always)]
fn write_plain(frame: &mut Vec<u8>, operation: &PlainOperation) {
    let block = Grid::contiguous(operation.offset() as isize, operation.len());
    frame::write_access(frame, operation.action(), &block);
    operation.buffers().0.append_to(frame);
}

impl Driver for Frames {
    #[inline]
    fn last(&self) -> Ticket {
        self.issued
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.backlog.len() < BACKLOG
    }

    #[inline]
    fn need(&self, _: &Link) -> Need {
        match self.backlog.is_empty() {
            _ if self.can_send() => Need::Step,
            true => Need::Nothing,
            false => Need::Event,
        }
    }

    #[inline(always)]
    fn issue(&mut self, operation: &Operation, requested: bool, link: &mut Link) -> Option<Ticket> {
        let fetches = operation.action().fetches();
        let request = requested.then_some(self.issued + 1);
        let is_alone = self.open.is_none() && self.reads.oldest().is_none();
        // A read has nothing to lend, so its record is as short as any.
        let is_mere_read = !(operation.action().writes() || self.was_in_the_way);
        let limit = if is_mere_read { self.limits.short_piece } else { self.limits.lend };
        if let Some(plain) = operation.as_plain()
            && self.append(&plain, request, limit, link)
        {
            // The answer then travels while the program goes on. Later requests gather as usual.
            if requested && fetches && is_alone && self.limits.eager {
                self.seal(link);
            }
            return fetches.then_some(self.issued);
        }
        let transfer = operation.queued();
        let borrows = transfer.borrows();
        let ticket = self.enqueue(transfer, request, link);
        if std::mem::take(&mut self.was_in_the_way) {
            self.want_confirmation(ticket);
        }
        borrows.then_some(ticket)
    }

    #[inline(always)]
    fn gather(&mut self, operation: &PlainOperation, link: &mut Link) -> bool {
        self.append(operation, None, self.limits.lend, link)
    }

    fn clear_way(&mut self, operation: &Operation, only_alone: bool, link: &mut Link) -> bool {
        let is_clear = (!only_alone || self.lockstep.expects_flush_of(self.issued + 1))
            && self.is_clear(operation.target(), operation.bounds(), link);
        is_clear.then(|| self.lockstep.note_going_around()).is_some()
    }

    fn gather_list(&mut self, operation: &ListOperation, link: &mut Link) -> Option<Ticket> {
        let list = operation.list;
        if !self.can_append() {
            return None;
        }
        self.issued += 1;
        self.last_effect = self.issued;
        if list.action.fetches() {
            let into = Destination::Block(operation.result);
            self.reads.expect(self.issued, Some(self.issued), into, list.len());
        }
        for record in list.records() {
            if self.is_full() {
                self.seal(link);
            }
            let offsets = size_of_val(record.offsets);
            let packet = self.packet_with_room(offsets + record.operand.len(), link);
            frame::write_list(&mut packet.bytes, &record);
            self.credit.spend_on_record(offsets + record.len());
        }
        self.encoded = self.issued;
        if self.is_full() {
            self.seal(link);
        }
        Some(self.issued)
    }

    fn issue_copy(&mut self, copy: LongCopy, link: &mut Link) -> Ticket {
        self.last_effect = self.issued + 1;
        self.push(Entry::Copy(Box::new(copy)), link)
    }

    fn take_share(&mut self) -> Option<Box<Share>> {
        let Entry::Copy(copy) = self.backlog.front_mut()? else { return None };
        (self.confirmed >= self.encoded).then(|| copy.take_share())?
    }

    fn return_share(&mut self, is_copied: bool, link: &mut Link) {
        let Some(Entry::Copy(copy)) = self.backlog.front_mut() else { return };
        match copy.return_share(is_copied) {
            None => return,
            Some(Ok(())) => {
                self.backlog.pop_front();
                self.encoded += 1;
                (self.confirmed, self.asked) = (self.encoded, self.encoded);
            }
            // Frames do it all again. All earlier reads have been answered.
            Some(Err(mut transfer)) => {
                if let Some(result) = transfer.result.take().filter(|_| transfer.remaining() > 0) {
                    let (ticket, into) = (self.encoded + 1, Destination::Stream(Box::new(result)));
                    self.reads.expect(ticket, Some(ticket), into, transfer.remaining());
                    self.reads.put_latest_first();
                }
                self.backlog[0] = Entry::Transfer { transfer, lent: false };
            }
        }
        self.resume(link);
    }

    fn stop(&mut self, ticket: Ticket, link: &mut Link) -> bool {
        let place = ticket.checked_sub(self.encoded + 1);
        let mut unasked = 0;
        if let Some(entry) = place.and_then(|place| self.backlog.get_mut(place as usize)) {
            match entry {
                Entry::Transfer { transfer, .. } => unasked = transfer.stop(),
                Entry::Copy(copy) => match copy.stop() {
                    Some(transfer) => *entry = Entry::Transfer { transfer, lent: false },
                    None => return false,
                },
                Entry::Control(_) | Entry::Locate(_) => {}
            }
        }
        self.reads.discard(ticket, unasked);
        // The link can end only the loans that it has been given.
        self.seal(link);
        true
    }

    fn control(&mut self, control: Control, link: &mut Link) -> Ticket {
        if matches!(control, Control::Lock(_) | Control::Unlock(_) | Control::Notify(_)) {
            self.last_effect = self.issued + 1;
        } else if control == Control::AwaitAdmission {
            self.last_admission = self.issued + 1;
        } else if matches!(control, Control::Signal { .. }) {
            self.last_signal = self.issued + 1;
        }
        self.push(Entry::Control(control), link)
    }

    fn step(&mut self, link: &mut Link) -> bool {
        let spent = self.credit.spent();
        self.resume(link);
        if self.open.is_none() && self.needs_confirmation() {
            self.open = Some(link.packet());
        }
        self.seal(link);
        self.credit.spent() != spent
    }

    #[inline]
    fn resume(&mut self, link: &mut Link) {
        if !self.backlog.is_empty() {
            self.encode_backlog(link);
        }
    }

    #[inline(always)]
    fn flush(&mut self, ticket: Ticket, depth: Depth, link: &mut Link) -> bool {
        let (is_eager, reads) = (self.limits.eager, &self.reads);
        let needs_answer = || is_eager && (depth == Depth::Remote || reads.oldest().is_some());
        self.lockstep.note_flush(ticket, needs_answer);
        if self.has_reached(ticket, depth, link) {
            return true;
        }
        if depth == Depth::Remote {
            self.want_confirmation(ticket);
        }
        self.can_send() && {
            self.step(link);
            self.has_reached(ticket, depth, link)
        }
    }

    #[inline]
    fn is_fetching(&self) -> bool {
        self.reads.oldest().is_some()
    }

    #[inline(always)]
    fn has_reached(&self, ticket: Ticket, depth: Depth, link: &Link) -> bool {
        (depth == Depth::Local || self.is_confirmed(ticket)) && self.released(link) >= ticket
    }

    #[inline(always)]
    fn receive(
        &mut self,
        header: Header,
        records: Reader,
        refused: OnRefusal,
    ) -> Result<(), Malformed> {
        let under_way = self.confirmed + 1..=self.issued.min(self.encoded + 1);
        self.reads.receive(records, |address, read| refused(address, read, under_way.clone()))?;
        if header.flag != 0 {
            self.confirmed = self.confirmed.max(header.ticket.min(self.encoded));
            self.credit.repay(header.spent);
        }
        Ok(())
    }

    fn unfinished(&self) -> u64 {
        self.last_effect.saturating_sub(self.confirmed)
    }

    fn abandon(&mut self, link: &mut Link) -> [Ticket; 2] {
        let released = self.released(link);
        let confirmed = if self.is_confirmed(released) { released } else { self.confirmed };
        (self.backlog, self.reads, self.open) = Default::default();
        // Earlier pieces of a dropped transfer may be on their way.
        self.holds
            .iter_mut()
            .for_each(|(_, position)| *position = link.last_position().min(*position));
        self.holds.push_back((self.encoded + 1, link.last_position()));
        (self.encoded, self.confirmed, self.wanted) = (self.issued, self.issued, 0);
        [released, confirmed]
    }
}
