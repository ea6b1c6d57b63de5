//! All the work in flight from this process to one region.

use std::collections::BTreeMap;

use super::lock_attempt::LockWaits;
use super::losses::{LossClock, Losses};
use super::operation::{ListOperation, Operation, PlainOperation};
use super::route::{AnyDriver, Driver, Sender};
use super::schedule::{Need, Schedule};
use crate::error::{Error, Result};
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};

/// What became of an operation.
pub(crate) enum Issued {
    /// It is locally complete.
    Done,
    Pending(Ticket),
    /// It was not taken. The caller drives progress until the channel has room.
    Full,
}

pub(super) struct ChannelState {
    pub driver: AnyDriver,
    pub losses: Losses,
    /// Why no more work is taken, and the last ticket that was locally complete by then.
    failure: Option<(Error, Ticket)>,
    /// Whether buffers were on their way when the peer was lost.
    pub was_cut_off: bool,
    /// Set once the network is done with a peer that is lost.
    pub peer_is_gone: bool,
    /// What the schedule has it down for.
    pub filed: Need,
}

impl ChannelState {
    pub fn new(driver: AnyDriver) -> Self {
        Self {
            driver,
            losses: Losses::default(),
            failure: None,
            was_cut_off: false,
            peer_is_gone: false,
            filed: Need::Nothing,
        }
    }

    #[inline(always)]
    pub fn is_working(&self) -> bool {
        self.failure.is_none()
    }

    #[inline(always)]
    pub fn need(&self, sender: &Sender) -> Need {
        if self.is_working() { self.driver.need(sender) } else { Need::Nothing }
    }

    /// Tells the schedule what it needs now. One that is listed for a step is looked at then.
    #[inline(always)]
    pub fn reschedule(&mut self, id: u32, schedule: &mut Schedule, sender: &Sender) {
        if self.filed != Need::Step {
            self.refile(id, schedule, sender);
        }
    }

    #[inline(never)]
    fn refile(&mut self, id: u32, schedule: &mut Schedule, sender: &Sender) {
        let need = self.need(sender);
        schedule.file(id, &mut self.filed, need);
    }

    pub fn holds_buffers(&self, sender: &Sender) -> bool {
        (self.was_cut_off && !self.peer_is_gone)
            || self.driver.holds_buffers(self.peer_is_gone, sender)
    }

    pub fn fail(&mut self, error: &Error, sender: &mut Sender, clock: &LossClock) {
        if self.is_working() {
            if !self.driver.is_settled(Depth::Remote, sender) {
                self.losses.record(error.clone(), None, clock);
            }
            self.failure = Some((error.clone(), self.driver.abandon(sender)));
        }
    }

    /// The requests that were lost and have not been told.
    pub fn into_lost_requests(mut self) -> BTreeMap<Ticket, Error> {
        self.losses.take_requests()
    }
}

/// A channel, on loan from the engine. When the loan ends, progress takes over what is left to do.
///
/// Work takes effect in the order of its tickets, as far as its route promises.
pub(crate) struct Channel<'a> {
    pub(super) id: u32,
    pub(super) state: &'a mut ChannelState,
    pub(super) sender: &'a mut Sender,
    pub(super) schedule: &'a mut Schedule,
    pub(super) clock: &'a LossClock,
}

impl Channel<'_> {
    #[inline(always)]
    pub fn issue(&mut self, operation: &Operation, requested: bool) -> Result<Issued> {
        self.check()?;
        // What has begun must be finished, even if the caller's wait for room would fail.
        if !self.has_room() && operation.applied == 0 && !operation.insists {
            return Ok(Issued::Full);
        }
        let ticket = self.state.driver.issue(operation, requested, self.sender);
        Ok(ticket.map_or(Issued::Done, Issued::Pending))
    }

    /// Copies a small operation into a message. False if it is left to [`Self::issue`].
    #[inline(always)]
    pub fn gather(&mut self, operation: &PlainOperation) -> bool {
        self.state.is_working() && self.state.driver.gather(operation, self.sender)
    }

    /// Copies a list into messages, on a route that gathers. `None` until there is credit for it.
    pub fn gather_list(&mut self, operation: &ListOperation) -> Result<Option<Ticket>> {
        self.check()?;
        Ok(self.state.driver.gather_list(operation, self.sender))
    }

    /// Whether the kernel may copy for an operation now. If not, the operation is issued next.
    pub fn clear_way(&mut self, operation: &Operation) -> bool {
        self.state.is_working() && self.state.driver.clear_way(operation, self.sender)
    }

    /// Queues `control` behind the operations so far. It never waits for room.
    pub fn control(&mut self, control: Control) -> Result<Ticket> {
        self.check()?;
        Ok(self.state.driver.control(control, self.sender))
    }

    /// Lets gathered operations leave, rather than wait for more.
    pub fn send_now(&mut self) {
        if self.state.is_working() {
            self.state.driver.step(self.sender);
        }
    }

    /// Does what it takes for the work up to `ticket` to reach `depth`. True once it has, or has
    /// failed and let go of its buffers.
    #[inline]
    pub fn flush(&mut self, ticket: Ticket, depth: Depth) -> bool {
        match self.state.is_working() {
            true => self.state.driver.flush(ticket, depth, self.sender),
            false => !self.holds_buffers(),
        }
    }

    /// As [`Self::flush`], for one request. `Some` once its buffers are released.
    #[inline]
    pub fn flush_request(&mut self, ticket: Ticket) -> Option<Result<()>> {
        let released = match self.state.is_working() {
            true => self.state.driver.flush_request(ticket, self.sender),
            false => !self.holds_buffers(),
        };
        released.then(|| match &self.state.failure {
            Some((error, sound_until)) if ticket > *sound_until => Err(error.clone()),
            _ => self.state.losses.tell_request(ticket),
        })
    }

    #[inline]
    pub fn last(&self) -> Ticket {
        self.state.driver.last()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        !self.state.is_working() || self.state.driver.has_room()
    }

    /// Whether anything is under way, even what no flush waits for.
    pub fn is_busy(&self) -> bool {
        self.state.need(self.sender) != Need::Nothing
    }

    /// Whether some answer in a frame has yet to fill its buffer.
    #[inline]
    pub fn is_fetching(&self) -> bool {
        self.state.driver.is_fetching()
    }

    /// Whether a flush to `depth` would have nothing to wait for.
    pub fn is_settled(&self, depth: Depth) -> bool {
        !self.state.is_working() || self.state.driver.is_settled(depth, self.sender)
    }

    /// Whether a buffer of the program's may still be read or written.
    pub fn holds_buffers(&self) -> bool {
        self.state.holds_buffers(self.sender)
    }

    /// Fails if the channel has.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.state.failure.as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }

    /// What the route has waited for the locks that it took itself.
    pub fn lock_waits(&self) -> LockWaits {
        self.state.driver.lock_waits()
    }

    pub fn losses(&mut self) -> &mut Losses {
        &mut self.state.losses
    }

    /// Gives up all unfinished work. Every later call fails with `error`.
    pub fn fail(&mut self, error: &Error) {
        self.state.fail(error, self.sender, self.clock);
    }
}

impl Drop for Channel<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.state.reschedule(self.id, self.schedule, self.sender);
    }
}
