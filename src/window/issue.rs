//! Hands operations that have passed their checks to the transport.

use super::part::{Gate, Part};
use super::state::WindowState;
use crate::error::Result;
use crate::protocol::{Action, Ticket};
use crate::transport::{Access, Issued, Operation, PlainOperation, mapped};
use crate::wait::Wait;

impl WindowState {
    /// Issues the operation on `part`, of `rank`, if that needs no wait, and leaves no request
    /// pending. False if it is left to [`Self::issue_operation`].
    #[inline(always)]
    pub(crate) fn issue_plain(
        &self,
        (rank, part): (usize, &Part),
        operation: PlainOperation,
        requested: bool,
    ) -> bool {
        let (action, len) = (operation.action(), operation.len());
        let issued = part.is(Gate::Open)
            && (mapped::apply_plain(&part.region, &operation)
                || (part.region.has(Access::GATHER)
                    && !(requested && action.fetches())
                    // A copy made here keeps the operation out of memory on the way above.
                    && self.gather(rank, &{ operation })));
        if issued {
            self.count(part, action, len);
        }
        issued
    }

    #[inline(never)]
    fn gather(&self, rank: usize, operation: &PlainOperation) -> bool {
        self.runtime.with_transport(
            #[inline(always)]
            |transport| {
                let Some(mut channel) = transport.used_channel(&self.parts[rank].region) else {
                    return false;
                };
                self.note_unflushed(rank);
                channel.gather(operation)
            },
        )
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
        if !part.is(Gate::Open) {
            self.admit(rank)?;
        }
        self.count(part, action, len);
        if len == 0 || !(action.writes() || action.fetches()) || mapped::apply(&mut operation) {
            return Ok(None);
        }
        loop {
            match self.with_channel(rank, |channel| channel.issue(&operation, requested))? {
                Issued::Done => return Ok(None),
                Issued::Pending(ticket) => return Ok(Some(ticket)),
                Issued::Full => self.await_room(action, rank)?,
            }
        }
    }

    #[cold]
    fn await_room(&self, action: Action, rank: usize) -> Result<()> {
        let awaited = self.awaited(action.name(), Some(rank));
        self.await_channel(awaited, rank, Wait::new(), |channel| {
            channel.has_room().then_some(Ok(()))
        })
    }

    #[inline(always)]
    fn count(&self, part: &Part, action: Action, len: usize) {
        if self.counts {
            self.runtime.counters.count(action, part.region.route_of(action), len);
        }
    }
}
