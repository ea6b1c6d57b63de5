//! All the work in flight from this process to one region, and who waits for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use super::link::Link;
use super::lock_attempt::LockWaits;
use super::losses::{Cut, LossClock, Losses};
use super::news::{Bulletin, News};
use super::operation::{ListOperation, Operation, PlainOperation};
use super::remote::RemoteRegion;
use super::route::bypass::LongCopy;
use super::route::{AnyDriver, Bypass, Driver};
use super::schedule::{Need, Schedule};
use crate::error::{Error, Result};
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};

/// A stranger's operations of up to this size gather until somebody waits. Others leave at once.
const GATHERED: usize = 1024;

/// What became of an operation.
pub(crate) enum Issued {
    /// It is as complete as its request would say.
    Done,
    Pending(Ticket),
    /// It was not taken. The caller drives progress until the channel has room.
    Full,
}

pub(super) struct ChannelState {
    pub driver: AnyDriver,
    /// What the schedule has it down for.
    pub filed: Need,
    pub losses: Losses,
    pub remote: Arc<RemoteRegion>,
    /// Each copy that is under way holds it too.
    bypass: Option<Arc<Bypass>>,
    /// The last write, notification or dropped request. Nobody else would hear of its loss.
    last_owed: Ticket,
    futures: BTreeMap<Ticket, (Depth, Waker)>,
    /// Requests of whose end the client is told, each under a number of its own.
    watched: BTreeMap<Ticket, (Depth, u64)>,
    /// What keeps the buffers of dropped requests valid. Each is released after those before it.
    keepers: VecDeque<(Ticket, Box<dyn Send>)>,
    /// Whether it is closed as soon as its work has ended.
    pub is_retiring: bool,
    /// Whether it is listed among those that somebody waits for.
    pub is_awaited: bool,
}

impl ChannelState {
    pub fn new(driver: AnyDriver, remote: Arc<RemoteRegion>, bypass: Option<Bypass>) -> Self {
        Self {
            driver,
            filed: Need::Nothing,
            losses: Losses::default(),
            remote,
            bypass: bypass.map(Arc::new),
            last_owed: 0,
            futures: BTreeMap::new(),
            watched: BTreeMap::new(),
            keepers: VecDeque::new(),
            is_retiring: false,
            is_awaited: false,
        }
    }

    #[inline(always)]
    pub fn is_working(&self) -> bool {
        self.losses.cut.is_none()
    }

    #[inline(always)]
    pub fn need(&self, link: &Link) -> Need {
        if self.is_working() { self.driver.need(link) } else { Need::Nothing }
    }

    /// Tells the schedule what it needs now. One that is listed for a step is looked at then.
    #[inline(always)]
    pub fn reschedule(&mut self, schedule: &mut Schedule, link: &mut Link) {
        match self.filed {
            Need::Step => {}
            Need::Nothing if self.driver.is_plainly_idle() => {}
            _ => self.refile(schedule, link),
        }
    }

    #[inline(never)]
    fn refile(&mut self, schedule: &mut Schedule, link: &mut Link) {
        let need = self.need(link);
        link.is_stirred |= need != self.filed;
        schedule.file(self.remote.channel, &mut self.filed, need);
    }

    pub fn holds_buffers(&self, link: &Link) -> bool {
        self.driver.holds_buffers(link) || (!self.is_working() && self.is_copying())
    }

    /// Whether some thread is copying around the frames, with no lock held.
    pub fn is_copying(&self) -> bool {
        self.bypass.as_ref().is_some_and(|held| Arc::strong_count(held) > 1)
    }

    /// Whether a request has reached `depth`, or has failed and let go of its buffers.
    pub fn has_ended(&self, ticket: Ticket, depth: Depth, link: &Link) -> bool {
        match self.driver.is_released_early(ticket) {
            _ if !self.is_working() => !self.holds_buffers(link),
            Some(is_released) if depth == Depth::Local => is_released,
            _ => self.driver.has_reached(ticket, depth, link),
        }
    }

    fn owes(&self, link: &Link) -> bool {
        self.is_working() && !self.driver.has_reached(self.last_owed, Depth::Remote, link)
    }

    pub fn fail(&mut self, error: &Error, link: &mut Link, clock: &LossClock) {
        if self.is_working() {
            let was_busy = !self.driver.is_settled(Depth::Remote, link);
            let is_untold = self.owes(link) || self.losses.untold().is_some();
            if was_busy {
                self.losses.record(error.clone(), None, clock);
            }
            let (error, reached) = (error.clone(), self.driver.abandon(link));
            self.losses.cut = Some(Cut { error, reached, was_busy, is_untold });
            link.is_stirred = true;
        }
    }

    /// Hands on the wakers and keepers whose requests have ended, or else `all`. True if some stay.
    pub fn release_waiters(&mut self, all: bool, link: &Link, bulletin: &Bulletin) -> bool {
        let mut futures = std::mem::take(&mut self.futures);
        let has_ended = |ticket, depth| all || self.has_ended(ticket, depth, link);
        let in_order = self.driver.is_released_early(0).is_none();
        let first_waiting = futures.iter().find(|(at, (depth, _))| !has_ended(**at, *depth));
        let end = first_waiting.filter(|_| in_order).map_or(Ticket::MAX, |(ticket, _)| *ticket);
        let ended = futures.extract_if(..end, |ticket, (depth, _)| has_ended(*ticket, *depth));
        ended.for_each(|(_, (_, waker))| bulletin.wakers.push(waker));
        self.futures = futures;
        while let Some((&ticket, &(depth, number))) = self.watched.first_key_value()
            && (all || self.has_ended(ticket, depth, link))
        {
            self.watched.pop_first();
            bulletin.news.push(News::Ended(number));
        }
        while let Some(&(ticket, _)) = self.keepers.front()
            && self.has_ended(ticket, Depth::Local, link)
        {
            self.keepers.pop_front().into_iter().for_each(|(_, kept)| bulletin.keepers.push(kept));
        }
        !(self.futures.is_empty() && self.watched.is_empty() && self.keepers.is_empty())
    }
}

/// The network may never be done with the buffers that are left.
impl Drop for ChannelState {
    fn drop(&mut self) {
        self.keepers.drain(..).for_each(std::mem::forget);
    }
}

/// A channel, under its peer's lock. When the loan ends, progress takes over what is left to do.
///
/// Work takes effect in the order of its tickets, as far as its route promises.
pub(crate) struct Channel<'a> {
    pub(super) state: &'a mut ChannelState,
    pub(super) link: &'a mut Link,
    pub(super) schedule: &'a mut Schedule,
    pub(super) awaited: &'a mut Vec<u32>,
    pub(super) clock: &'a LossClock,
}

impl Channel<'_> {
    /// One with a request is always taken, since its caller holds as much memory for it as this does.
    #[inline(always)]
    pub(super) fn issue(&mut self, operation: &Operation, requested: bool) -> Result<Issued> {
        self.check_open()?;
        // What has begun must be finished, even if the caller's wait for room would fail.
        if !(requested || self.has_room() || operation.applied > 0 || operation.insists) {
            return Ok(Issued::Full);
        }
        let ticket = self.state.driver.issue(operation, requested, self.link);
        if operation.target().terms.among_strangers {
            if operation.post_size.is_some() || operation.len() > GATHERED {
                self.send_now();
            }
            return Ok(self.pending(operation));
        }
        Ok(ticket.map_or(Issued::Done, Issued::Pending))
    }

    /// Leaves a copy around the frames to progress.
    pub(super) fn issue_copy(&mut self, operation: &Operation) -> Result<Issued> {
        self.check_open()?;
        let bypass = self.state.bypass.clone().expect("a leased region has a bypass");
        let copy = LongCopy::new(operation, (bypass, self.state.remote.clone()));
        self.state.driver.issue_copy(copy, self.link);
        Ok(self.pending(operation))
    }

    fn pending(&mut self, operation: &Operation) -> Issued {
        if operation.action().writes() {
            self.state.last_owed = self.last();
        }
        Issued::Pending(self.last())
    }

    /// Copies a small operation into a message. False if it is left to [`Self::issue`].
    #[inline(always)]
    pub fn gather(&mut self, operation: &PlainOperation) -> bool {
        self.state.is_working() && self.state.driver.gather(operation, self.link)
    }

    /// Copies a list into messages, on a route that gathers. `None` until there is credit for it.
    pub fn gather_list(&mut self, operation: &ListOperation) -> Result<Option<Ticket>> {
        self.check()?;
        Ok(self.state.driver.gather_list(operation, self.link))
    }

    /// The way around the frames, if the operation may take it now. If not, it is issued next.
    pub(super) fn clear_way(
        &mut self,
        operation: &Operation,
        only_alone: bool,
    ) -> Option<Arc<Bypass>> {
        let is_clear = self.check_open().is_ok()
            && self.state.driver.clear_way(operation, only_alone, self.link);
        is_clear.then(|| self.state.bypass.clone())?
    }

    /// Queues `control` behind the operations so far. It never waits for room.
    pub fn control(&mut self, control: Control) -> Result<Ticket> {
        self.check_open()?;
        self.state.last_owed = self.state.driver.control(control, self.link);
        Ok(self.state.last_owed)
    }

    /// Lets gathered operations leave, rather than wait for more.
    pub fn send_now(&mut self) {
        if self.state.is_working() {
            self.state.driver.step(self.link);
        }
    }

    /// Does what it takes for the work up to `ticket` to reach `depth`. True once it has, or has
    /// failed and let go of its buffers.
    #[inline(always)]
    pub fn flush(&mut self, ticket: Ticket, depth: Depth) -> bool {
        match self.state.is_working() {
            true => self.state.driver.flush(ticket, depth, self.link),
            false => !self.holds_buffers(),
        }
    }

    /// As [`Self::flush`], for one request. `Some` once it has ended.
    #[inline]
    pub fn flush_request(&mut self, ticket: Ticket, depth: Depth) -> Option<Result<()>> {
        let has_ended = match self.state.driver.is_released_early(ticket) {
            Some(is_released) if depth == Depth::Local && self.state.is_working() => is_released,
            _ => self.flush(ticket, depth),
        };
        has_ended.then(|| self.state.losses.tell_request(ticket, depth))
    }

    /// Has `waker` woken when a request has ended. Returns the one that it replaces, whose drop is
    /// the program's code.
    #[must_use]
    pub fn wake_after(&mut self, ticket: Ticket, depth: Depth, waker: Waker) -> Option<Waker> {
        self.list_as_awaited();
        self.state.futures.insert(ticket, (depth, waker)).map(|(_, earlier)| earlier)
    }

    /// Has the client told, under `number`, when a request has ended.
    pub fn watch(&mut self, ticket: Ticket, depth: Depth, number: u64) {
        self.list_as_awaited();
        self.state.watched.insert(ticket, (depth, number));
    }

    /// Leaves out what has not begun of one put or get, as far as the route can. True if its buffer
    /// is free, or for a put will be once the link's loans have ended.
    pub fn stop(&mut self, ticket: Ticket) -> bool {
        self.link.is_stirred = true;
        (self.state.is_working() && self.state.driver.stop(ticket, self.link))
            || self.state.has_ended(ticket, Depth::Local, self.link)
    }

    /// Keeps what a dropped request has lent, until it is locally complete.
    pub fn keep(&mut self, ticket: Ticket, keeper: Box<dyn Send>) {
        self.list_as_awaited();
        self.state.last_owed = self.state.last_owed.max(ticket);
        self.state.keepers.push_back((ticket, keeper));
    }

    /// Has the region closed once the work so far has taken effect, or has failed.
    pub(super) fn retire(&mut self) {
        self.list_as_awaited();
        self.state.is_retiring = true;
        self.flush(self.last(), Depth::Remote);
    }

    fn list_as_awaited(&mut self) {
        if !std::mem::replace(&mut self.state.is_awaited, true) {
            self.awaited.push(self.state.remote.channel);
        }
        self.link.is_stirred = true;
    }

    #[inline]
    pub fn last(&self) -> Ticket {
        self.state.driver.last()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        !self.state.is_working() || self.state.driver.has_room()
    }

    /// How many tickets are not known to have taken effect.
    pub fn unfinished(&self) -> u64 {
        if self.state.is_working() { self.state.driver.unfinished() } else { 0 }
    }

    /// Whether anything is under way, even what no flush waits for.
    pub fn is_busy(&self) -> bool {
        self.state.need(self.link) != Need::Nothing
    }

    /// Whether some answer in a frame has yet to fill its buffer.
    #[inline]
    pub fn is_fetching(&self) -> bool {
        self.state.driver.is_fetching()
    }

    /// Whether a flush to `depth` would have nothing to wait for.
    pub fn is_settled(&self, depth: Depth) -> bool {
        !self.state.is_working() || self.state.driver.is_settled(depth, self.link)
    }

    /// Whether a write, a notification or a dropped request has yet to take effect.
    pub fn owes(&self) -> bool {
        self.state.owes(self.link)
    }

    /// Whether a buffer of the program's may still be read or written.
    pub fn holds_buffers(&self) -> bool {
        self.state.holds_buffers(self.link)
    }

    /// Fails if the channel has.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.state.losses.cut.as_ref().map_or(Ok(()), |cut| Err(cut.error.clone()))
    }

    /// Also fails if the channel only finishes what it has, and takes nothing new.
    #[inline(always)]
    fn check_open(&self) -> Result<()> {
        self.check().and_then(|()| self.state.remote.check())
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
        self.state.fail(error, self.link, self.clock);
    }
}

impl Drop for Channel<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.state.reschedule(self.schedule, self.link);
    }
}
