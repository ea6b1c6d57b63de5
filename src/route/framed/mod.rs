//! The `framed` route: operations gather in a frame, which the target applies.
//!
//! The target applies frames in order, so one echoed ticket confirms everything up to it. Each
//! record spends credit, which the echo repays; without credit, work waits in the backlog.

mod encode;
mod reads;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use self::reads::{Reads, Sink};
use super::transfer::{Stream, Transfer};
use super::{Block, Operation};
use crate::data::{Grid, copy};
use crate::link::{Address, Limits, Outbox, Packet, Position};
use crate::protocol::frame::{self, Header, Location, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};

/// Past this many waiting operations, the caller has to drive progress.
const BACKLOG: usize = 1024;
/// What a frame costs besides its records: both ends may have to keep a buffer for it.
const FRAME_COST: usize = 2 << 10;
/// What a record costs besides its data: the origin may have to remember it.
const RECORD_COST: usize = 32;
/// The position of a frame that is still open.
const UNSENT: Position = Position::MAX;

pub(crate) struct Frames {
    to: Address,
    limits: Limits,
    open: Option<Packet>,
    backlog: VecDeque<Entry>,
    pub reads: Reads,
    /// Operations that are locally complete once the link has released a position.
    holds: VecDeque<(Ticket, Position)>,
    credit: Credit,
    issued: Ticket,
    /// The last ticket that a flush must see confirmed. Signals between epochs need not be.
    last_effect: Ticket,
    encoded: Ticket,
    /// How far confirmation is wanted, has been asked for, and has arrived.
    wanted: Ticket,
    asked: Ticket,
    confirmed: Ticket,
}

enum Entry {
    Transfer { transfer: Box<Transfer>, lent: bool },
    Control(Control),
    Locate(usize),
}

/// Running totals of bytes, which wrap.
struct Credit {
    budget: u32,
    spent: u32,
    billed: u32,
    repaid: u32,
}

impl Credit {
    #[inline(always)]
    fn is_left(&self) -> bool {
        self.spent.wrapping_sub(self.repaid) < self.budget
    }

    #[inline(always)]
    fn spend(&mut self, bytes: usize) {
        self.spent = self.spent.wrapping_add(bytes as u32);
    }

    /// Asking for repayment early keeps a long transfer flowing.
    fn is_due(&self) -> bool {
        self.spent.wrapping_sub(self.billed) >= self.budget / 4
    }
}

impl Frames {
    pub fn new(to: Address, limits: Limits, budget: usize) -> Self {
        Self {
            to,
            limits,
            open: None,
            backlog: VecDeque::new(),
            reads: Reads::default(),
            holds: VecDeque::new(),
            credit: Credit { budget: budget.min(1 << 30) as u32, spent: 0, billed: 0, repaid: 0 },
            issued: 0,
            last_effect: 0,
            encoded: 0,
            wanted: 0,
            asked: 0,
            confirmed: 0,
        }
    }

    pub fn rank(&self) -> usize {
        self.to.rank
    }

    pub fn last(&self) -> Ticket {
        self.issued
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.backlog.len() < BACKLOG
    }

    /// Whether [`Self::step`] has something to send, now or when credit returns.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.open.is_some() || !self.backlog.is_empty()
    }

    /// Returns the ticket, unless the operation is locally complete already.
    ///
    /// # Safety
    /// The operation's buffers stay valid until it is locally complete.
    #[inline(always)]
    pub unsafe fn issue(
        &mut self,
        operation: &Operation,
        requested: bool,
        outbox: &mut Outbox,
    ) -> Option<Ticket> {
        let Operation { action, origin, result, offset, .. } = *operation;
        let block = Block {
            action,
            offset: offset as usize,
            len: operation.len(),
            origin: origin.base,
            result: result.base,
        };
        let request = requested.then_some(self.issued + 1);
        let is_alone = self.open.is_none() && self.reads.oldest().is_none();
        // SAFETY: as promised.
        if operation.is_plain() && unsafe { self.gather(&block, request, outbox) } {
            // The answer then travels while the program goes on. Later requests gather as usual.
            if requested && action.fetches() && is_alone && self.limits.eager {
                self.seal(outbox);
            }
            return action.fetches().then_some(self.issued);
        }
        // SAFETY: as promised.
        let transfer = unsafe { Transfer::queued(operation) };
        let borrows = transfer.borrows();
        Some(self.enqueue(transfer, request, outbox)).filter(|_| borrows)
    }

    /// Copies a small operation into the open frame. False if it is large, or has to queue.
    ///
    /// # Safety
    /// The origin is readable, and the result stays valid until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn gather(
        &mut self,
        block: &Block,
        request: Option<Ticket>,
        outbox: &mut Outbox,
    ) -> bool {
        let Block { action, offset, len, origin, result } = *block;
        if !((1..self.limits.lend).contains(&len)
            && self.backlog.is_empty()
            && self.credit.is_left())
        {
            return false;
        }
        self.issued += 1;
        (self.last_effect, self.encoded) = (self.issued, self.issued);
        if action.fetches() {
            self.reads.expect(self.issued, request, Sink::Block(result), len);
        }
        let operand_len = action.operand_len(len);
        let packet = self.packet_with_room(operand_len, outbox);
        frame::write_access(&mut packet.bytes, action, &Grid::contiguous(offset as isize, len));
        // SAFETY: the origin holds the operand, which fills the appended bytes.
        unsafe { copy(packet.append(operand_len), origin, operand_len) };
        self.finish_record(len, outbox);
        true
    }

    /// Issues a transfer. A refusal of what it fetches is kept for the request `request`.
    pub fn enqueue(
        &mut self,
        mut transfer: Box<Transfer>,
        request: Option<Ticket>,
        outbox: &mut Outbox,
    ) -> Ticket {
        self.last_effect = self.issued + 1;
        if transfer.action.fetches() {
            let result = std::mem::replace(&mut transfer.result, Stream::new(super::Buffer::NONE));
            self.reads.expect(
                self.issued + 1,
                request,
                Sink::Stream(Box::new(result)),
                transfer.remaining(),
            );
        }
        self.push(Entry::Transfer { transfer, lent: false }, outbox)
    }

    pub fn control(&mut self, control: Control, outbox: &mut Outbox) -> Ticket {
        if !matches!(control, Control::Signal { .. } | Control::AwaitPost) {
            self.last_effect = self.issued + 1;
        }
        self.push(Entry::Control(control), outbox)
    }

    /// Asks the target which attached region holds `address`.
    ///
    /// # Safety
    /// `into` stays valid until the ticket is locally complete.
    pub unsafe fn locate(
        &mut self,
        address: usize,
        into: *mut Location,
        outbox: &mut Outbox,
    ) -> Ticket {
        self.reads.expect(self.issued + 1, None, Sink::Block(into.cast()), size_of::<Location>());
        self.push(Entry::Locate(address), outbox)
    }

    fn push(&mut self, mut entry: Entry, outbox: &mut Outbox) -> Ticket {
        self.issued += 1;
        if !(self.backlog.is_empty() && self.encode(&mut entry, outbox)) {
            self.backlog.push_back(entry);
        }
        self.issued
    }

    /// Sends all that credit allows. True if anything was sent.
    pub fn step(&mut self, outbox: &mut Outbox) -> bool {
        let spent = self.credit.spent;
        while let Some(mut entry) = self.backlog.pop_front() {
            if !self.encode(&mut entry, outbox) {
                self.backlog.push_front(entry);
                break;
            }
        }
        if self.open.is_none() && self.needs_confirmation() {
            self.open = Some(outbox.packet());
        }
        self.seal(outbox);
        self.credit.spent != spent
    }

    /// Does what it takes for the operations up to `ticket` to reach `depth`.
    #[inline]
    pub fn hasten(&mut self, ticket: Ticket, depth: Depth, outbox: &mut Outbox) {
        if depth == Depth::Remote && !self.is_confirmed(ticket) {
            self.wanted = self.wanted.max(ticket);
        }
        if (self.is_busy() || self.needs_confirmation()) && !self.has_reached(ticket, depth, outbox)
        {
            self.step(outbox);
        }
    }

    #[inline]
    pub fn has_reached(&self, ticket: Ticket, depth: Depth, outbox: &Outbox) -> bool {
        (depth == Depth::Local || self.is_confirmed(ticket)) && self.released(outbox) >= ticket
    }

    /// The last ticket up to which every operation is locally complete.
    #[inline]
    pub fn released(&self, outbox: &Outbox) -> Ticket {
        let answered = self.reads.oldest().map_or(self.encoded, |read| self.encoded.min(read - 1));
        if self.holds.is_empty() {
            return answered;
        }
        let first_held =
            self.holds.partition_point(|&(_, position)| self.has_left(position, outbox));
        self.holds.get(first_held).map_or(answered, |&(held, _)| answered.min(held - 1))
    }

    fn has_left(&self, position: Position, outbox: &Outbox) -> bool {
        position != UNSENT && outbox.has_released(self.to.rank, position)
    }

    fn is_confirmed(&self, ticket: Ticket) -> bool {
        self.confirmed >= ticket.min(self.last_effect)
    }

    fn needs_confirmation(&self) -> bool {
        self.wanted > self.asked && self.encoded >= self.wanted
    }

    pub fn receive(&mut self, header: Header, records: Reader) -> Result<(), Malformed> {
        self.reads.receive(records, self.to.rank)?;
        if header.flag != 0 {
            (self.confirmed, self.credit.repaid) = (header.ticket, header.spent);
        }
        Ok(())
    }

    /// Drops all work that has not been sent, and expects no more answers.
    pub fn abandon(&mut self, outbox: &Outbox) {
        self.backlog.clear();
        self.reads.abandon();
        self.open = None;
        self.holds.retain(|&(_, position)| position != UNSENT);
        // Earlier pieces of a dropped transfer may be on their way.
        self.holds.push_back((self.encoded + 1, outbox.last_position(self.to.rank)));
        (self.encoded, self.confirmed, self.wanted) = (self.issued, self.issued, 0);
    }
}
