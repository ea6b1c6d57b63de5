//! The operations, and the choice of route for each.
//!
//! In every function here, the buffers must stay valid until the operation is locally complete.

use std::sync::atomic::Ordering::Relaxed;

use super::{Call, Request, Target, Window};
use crate::config::Route;
use crate::data::{Element, Op, Shape, copy};
use crate::error::Result;
use crate::progress::Wait;
use crate::protocol::{Action, Ticket};
use crate::route::{Block, Buffer, Gate, Operation, Peer, Transfer, mapped};
use crate::target::{apply_block, apply_word};

/// The largest element.
const LARGEST: usize = 32;

/// Defines an operation, and its form with a request.
macro_rules! operations {
    ($($name:ident, $request:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("Issues [`Call::", stringify!($name), "`].")]
        #[inline(always)]
        pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
            // SAFETY: as promised.
            unsafe { self.issue(Call::$name($($argument),*), false) }.map(drop)
        }

        #[doc = concat!("As [`Self::", stringify!($name), "`], with a request.")]
        #[inline(always)]
        pub unsafe fn $request(&self, $($argument: $type),*) -> Result<Request> {
            // SAFETY: as promised.
            unsafe { self.issue(Call::$name($($argument),*), true) }
        }
    )*};
}

impl Window {
    operations! {
        put, rput(origin: Buffer, target: Target);
        get, rget(result: Buffer, target: Target);
        accumulate, raccumulate(origin: Buffer, target: Target, element: Element, op: Op);
        get_accumulate, rget_accumulate(
            origin: Buffer, result: Buffer, target: Target, element: Element, op: Op
        );
    }

    /// [`Self::get_accumulate`] on one element. `origin` is free again on return.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        origin: *const u8,
        result: *mut u8,
        rank: usize,
        displacement: usize,
        element: Element,
        op: Op,
    ) -> Result<()> {
        // SAFETY: as promised.
        unsafe {
            self.issue_on_element(
                Action::Fetch(element, op),
                [origin; 2],
                result,
                (rank, displacement),
            )
        }
    }

    /// Replaces one element with `new` if it equals `expected`, and fetches its old value.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        rank: usize,
        displacement: usize,
        element: Element,
    ) -> Result<()> {
        // SAFETY: as promised.
        unsafe {
            self.issue_on_element(
                Action::CompareSwap(element),
                [new, expected],
                result,
                (rank, displacement),
            )
        }
    }

    /// A put, after which the target's `counter` grows by one.
    pub unsafe fn put_notify(&self, origin: Buffer, target: Target, counter: usize) -> Result<()> {
        let word = self.counter_word(counter).map_err(|error| self.blame("put", error))?;
        // SAFETY: as promised.
        unsafe { self.put(origin, target) }?;
        self.notify(target.rank, word).map_err(|error| self.blame("put", error))
    }

    #[inline(always)]
    unsafe fn issue_on_element(
        &self,
        action: Action,
        operands: [*const u8; 2],
        result: *mut u8,
        place: (usize, usize),
    ) -> Result<()> {
        // SAFETY: as promised.
        unsafe {
            match action.grain() {
                // A constant length turns each copy into one move.
                8 => self.issue_joined(action, operands, result, place, 8),
                len => self.issue_joined(action, operands, result, place, len),
            }
        }
    }

    /// Copies the operands side by side, so that the result may be one of them.
    #[inline(always)]
    unsafe fn issue_joined(
        &self,
        action: Action,
        operands: [*const u8; 2],
        result: *mut u8,
        (rank, displacement): (usize, usize),
        len: usize,
    ) -> Result<()> {
        let mut joined = std::mem::MaybeUninit::<[u8; 2 * LARGEST]>::uninit();
        let joined = joined.as_mut_ptr().cast::<u8>();
        let target = Target { rank, displacement, shape: Shape::bytes(len) };
        // SAFETY: each operand in use is one element. Routes copy so small an origin at once.
        unsafe {
            for (index, &operand) in operands.iter().take(action.operand_len(1)).enumerate() {
                copy(joined.add(index * len), operand, len);
            }
            let origin = Buffer::bytes(joined, action.operand_len(len));
            self.issue(Call::new(action, origin, Buffer::bytes(result, len), target), false)
                .map(drop)
        }
    }

    #[inline(always)]
    unsafe fn issue(&self, call: Call, requested: bool) -> Result<Request> {
        // SAFETY: as promised.
        unsafe {
            if self.issue_quickly(call, requested) {
                return Ok(Request::DONE);
            }
            self.issue_generally(call, requested)
        }
    }

    /// Issues the call if it is a common one, which neither waits nor fails. A request for it
    /// would be done already. False if it is left to [`Self::issue_generally`].
    #[inline(always)]
    pub unsafe fn issue_quickly(&self, call: Call, requested: bool) -> bool {
        let Call { action, origin, result, target } = call;
        // A program may poll a word by such requests, with no flush between them.
        if requested && action.fetches() {
            self.tick();
        }
        let (len, atomic) = (target.shape.size(), action.element().is_some());
        let Some(peer) = self.peers.get(target.rank) else { return false };
        let Some(offset) = peer.offset_of(target.displacement, len) else { return false };
        let well_typed = !atomic || (action.is_defined() && action.fits(len));
        if !(call.is_plain() && call.has_matching_sizes() && well_typed) {
            return false;
        }
        if !peer.allows(if atomic { Gate::UPDATE } else { Gate::COPY }) {
            let block = Block { action, offset, len, origin: origin.base, result: result.base };
            // SAFETY: the range lies in the peer's memory, and the buffers match it.
            let gathered = peer.allows(Gate::GATHER)
                && !(requested && action.fetches())
                && unsafe { self.gather(target.rank, &block) };
            if gathered {
                self.count(action, Route::Framed, len);
            }
            return gathered;
        }
        if atomic && !(len <= mapped::BYTES_PER_HOLD && peer.control.try_lock_accumulates()) {
            return false;
        }
        // SAFETY: the range lies in the peer's mapped memory, and the buffers match it.
        unsafe {
            apply_block(action, peer.base.wrapping_add(offset), len, origin.base, result.base)
        };
        if atomic {
            peer.control.unlock_accumulates();
        }
        self.count(action, Route::Mapped, len);
        true
    }

    #[inline(always)]
    fn count(&self, action: Action, route: Route, len: usize) {
        if self.counts {
            self.world().job.count(action, route, len);
        }
    }

    #[inline(never)]
    unsafe fn gather(&self, rank: usize, block: &Block) -> bool {
        // SAFETY: as promised.
        self.runtime.with_engine(
            #[inline(always)]
            |engine| unsafe {
                engine.windows.gather(self.channel(rank), block, &mut engine.network)
            },
        )
    }

    /// Issues any call. Without `requested`, the request is of no use.
    #[inline(always)]
    pub unsafe fn issue_generally(&self, call: Call, requested: bool) -> Result<Request> {
        let Call { action, origin, result, target } = call;
        // SAFETY: as promised. Building the call anew keeps it out of memory until here.
        let ticket = unsafe {
            self.issue_checked(&Call { action, origin, result, target }, requested, None)
        }?;
        Ok(Request::new(self, target.rank, ticket.filter(|_| requested), action))
    }

    /// Returns a ticket, unless the operation is locally complete.
    #[inline(never)]
    pub(super) unsafe fn issue_checked(
        &self,
        call: &Call,
        requested: bool,
        post_size: Option<usize>,
    ) -> Result<Option<Ticket>> {
        let issue = || {
            let rank = call.target.rank;
            let peer = self.peer(rank)?;
            let offset = call.check(peer, self.traits)?;
            if !peer.allows(Gate::OPEN) {
                self.admit(rank)?;
            }
            let Call { action, origin, result, target } = *call;
            let operation =
                Operation { action, origin, result, offset, shape: target.shape, post_size };
            // SAFETY: the operation has passed its checks, and the caller keeps its buffers valid.
            unsafe { self.dispatch(&operation, rank, peer, requested) }
        };
        issue().map_err(|error| self.blame(call.action.name(), error))
    }

    #[inline(always)]
    unsafe fn dispatch(
        &self,
        operation: &Operation,
        rank: usize,
        peer: &Peer,
        requested: bool,
    ) -> Result<Option<Ticket>> {
        let (action, len) = (operation.action, operation.len());
        let atomic = action.element().is_some();
        let route = if peer.route == Route::Mapped && atomic && !peer.direct {
            Route::Rdma
        } else {
            peer.route
        };
        self.count(action, route, len);
        if len == 0 || !(action.writes() || action.fetches()) {
            return Ok(None);
        }
        // SAFETY: the operation has passed its checks, and the caller keeps its buffers valid.
        unsafe {
            if route == Route::Mapped {
                return self.apply_mapped(operation, rank, peer);
            }
            loop {
                let issued = self.runtime.with_engine(|engine| {
                    engine.with_channel(self.channel(rank), |channel, network| {
                        channel
                            .has_room()
                            .then(|| channel.issue(operation, requested, network))
                            .transpose()
                    })
                });
                match issued? {
                    Some(ticket) => return Ok(ticket),
                    None => self.await_room(action, rank)?,
                }
            }
        }
    }

    #[cold]
    fn await_room(&self, action: Action, rank: usize) -> Result<()> {
        self.await_channel(
            self.awaited(action.name(), Some(rank)),
            rank,
            Wait::new(),
            |channel, _| channel.has_room().then_some(Ok(())),
        )
    }

    #[inline(never)]
    unsafe fn apply_mapped(
        &self,
        operation: &Operation,
        rank: usize,
        peer: &Peer,
    ) -> Result<Option<Ticket>> {
        let Operation { action, origin, result, offset, .. } = *operation;
        // SAFETY: the operation has passed its checks, and the caller keeps its buffers valid.
        let rest = unsafe {
            match action.element() {
                _ if peer.has_backlog() => {
                    self.await_room(action, rank)?;
                    Transfer::queued(operation)
                }
                None => {
                    mapped::copy(peer, operation);
                    return Ok(None);
                }
                Some(_) if self.traits.single_word_atomics => {
                    let first =
                        |buffer: Buffer| buffer.base.wrapping_offset(buffer.shape.span().start);
                    let word = peer.base.offset(offset);
                    apply_word(action, word, operation.len(), first(origin), first(result));
                    return Ok(None);
                }
                Some(_) => {
                    let mut transfer = Transfer::new(operation);
                    if mapped::advance(peer, &mut transfer) {
                        return Ok(None);
                    }
                    let begun = transfer.remaining() < operation.len();
                    if begun { Box::new(transfer) } else { Transfer::queued(operation) }
                }
            }
        };
        let borrows = rest.borrows();
        self.runtime.with_engine(|engine| {
            self.backlogged.store(true, Relaxed);
            let ticket =
                engine.with_channel(self.channel(rank), |channel, _| channel.defer(rest))?;
            Ok(borrows.then_some(ticket))
        })
    }
}
