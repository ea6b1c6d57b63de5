//! Hands operations that have passed their checks to the transport.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::part::{Gate, Part};
use super::state::WindowState;
use crate::error::{ErrorKind, Result};
use crate::protocol::Ticket;
use crate::transport::{
    Access, Engine, Issued, ListOperation, Operation, PlainOperation, dynamic, mapped,
};
use crate::wait::{Awaited, Wait};

/// A list waits for the accumulate lock for as long as any holder that runs keeps it.
const FOR_THE_LOCK: Wait = Wait::new().timeout(Duration::from_micros(300));

impl WindowState {
    /// Issues an operation on `part`, if that needs no wait, and leaves no request pending. False if
    /// it is left to [`Self::issue_operation`].
    #[inline(always)]
    pub(crate) fn issue_plain(
        &self,
        part: &Part,
        operation: PlainOperation,
        requested: bool,
    ) -> bool {
        let region = &*part.region;
        let may_wait = !(requested && operation.action().fetches());
        // In a smaller region, a burst takes to its lane only once it finds the accumulate lock taken.
        let begins_burst = may_wait
            && mapped::misses_caches(region)
            && mapped::suits_a_lane(region, &operation)
            && region.allows(Access::UPDATE)
            && part.counts_to_burst(self.ticks());
        part.is(Gate::Open)
            && ((!begins_burst && mapped::apply_plain(region, &operation))
                || ((may_wait || region.has(Access::ATTACHED))
                    && region.has_any(Access::GATHER | Access::UPDATE)
                    // A copy made here keeps the operation out of memory on the way above.
                    && self.issue_aside(part, &{ operation }, may_wait)))
    }

    /// Each way has a function of its own, so that none pays for the registers of another.
    #[inline(always)]
    fn issue_aside(&self, part: &Part, operation: &PlainOperation, may_wait: bool) -> bool {
        match part.region.may_map_attached() {
            true => self.issue_attached(part, operation, may_wait),
            false => may_wait && self.gather(part, operation),
        }
    }

    #[inline(never)]
    fn issue_attached(&self, part: &Part, operation: &PlainOperation, may_wait: bool) -> bool {
        let mut is_burst = false;
        let begins_burst = || {
            is_burst = part.counts_to_burst(self.ticks());
            is_burst
        };
        dynamic::apply_plain(&part.region, operation, may_wait, begins_burst)
            || (is_burst && self.gather_in_channel(part, operation))
            || (may_wait && self.gather_in_full(part, operation))
    }

    #[inline(never)]
    fn gather(&self, part: &Part, operation: &PlainOperation) -> bool {
        Engine::top_up(&part.region, operation, || part.unflushed.load(Relaxed))
            || self.gather_in_full(part, operation)
    }

    #[inline(never)]
    fn gather_in_full(&self, part: &Part, operation: &PlainOperation) -> bool {
        let region = &part.region;
        let is_welcome = match region.has(Access::GATHER) {
            true => !region.prefers_read_around(operation.action()),
            false => mapped::suits_a_lane(region, operation) || region.has_backlog(),
        };
        is_welcome && self.gather_in_channel(part, operation)
    }

    #[inline(always)]
    fn gather_in_channel(&self, part: &Part, operation: &PlainOperation) -> bool {
        self.with_channel(part.rank, |it| Ok(it.gather(operation))).is_ok_and(|it| it)
    }

    /// Issues any operation on `rank`. Returns a ticket, unless it is locally complete.
    #[inline(always)]
    pub(crate) fn issue_operation(
        &self,
        rank: usize,
        mut operation: Operation,
        requested: bool,
    ) -> Result<Option<Ticket>> {
        let (part, action, len) = (&self.parts[rank], operation.action(), operation.len());
        let began = self.begin_operation();
        if !part.is(Gate::Open) {
            self.admit(rank)?;
        }
        let ticket = loop {
            match self
                .runtime
                .issue(&part.region, &mut operation, requested, || self.unflushed.add(part))?
            {
                Issued::Done => break None,
                Issued::Pending(ticket) => break Some(ticket),
                Issued::Full => self.await_room(action.name(), rank, Wait::new())?,
            }
        };
        // The kernel's copies never wait, so a neighbour would take this rank for absent in its turn.
        let is_by_kernel =
            || part.region.has(Access::KERNEL_COPY) && !part.region.may_map_attached();
        if ticket.is_none() && action.fetches() && is_by_kernel() {
            self.runtime.progress();
        }
        self.end_operation(began, part, action, len);
        Ok(ticket)
    }

    /// Issues a list on `rank` in the open epoch. It returns a ticket if the list fetches, and `None`
    /// if it has to go as a layout instead.
    pub(crate) fn issue_list(
        &self,
        rank: usize,
        operation: &ListOperation,
        for_credit: Wait,
    ) -> Result<Option<Option<Ticket>>> {
        let (part, action) = (&self.parts[rank], operation.list.action);
        let began = self.begin_operation();
        part.check_access(action)?;
        if !part.is(Gate::Open) {
            self.admit(rank)?;
        }
        let (region, awaited) = (&*part.region, self.awaited(action.name(), Some(rank)));
        let issued = if region.has(Access::GATHER) {
            let ticket = match self.with_channel(rank, |channel| channel.gather_list(operation))? {
                Some(ticket) => ticket,
                None => self.await_channel(awaited, rank, for_credit, |channel| {
                    self.unflushed.add(part);
                    channel.gather_list(operation).transpose()
                })?,
            };
            Some(action.fetches().then_some(ticket))
        } else if action.element().is_some() && region.allows(Access::UPDATE) {
            let apply = || mapped::apply_list(region, operation).then_some(None);
            match self.runtime.wait(Awaited { silent: true, ..awaited }, FOR_THE_LOCK, apply) {
                Err(error) if error.kind() == ErrorKind::Timeout => None,
                outcome => Some(outcome?),
            }
        } else {
            None
        };
        Ok(issued.inspect(|_| self.end_operation(began, part, action, operation.list.len())))
    }

    /// Waits until the channel to `rank` would not push an operation back.
    pub(crate) fn await_room(&self, name: &str, rank: usize, wait: Wait) -> Result<()> {
        if self.parts[rank].region.is_direct() {
            return Ok(());
        }
        let awaited = self.awaited(name, Some(rank));
        self.await_channel(awaited, rank, wait, |channel| channel.has_room().then_some(Ok(())))
    }
}
