//! The operations: their checks, and the choice of route.
//!
//! In every function here, the buffers must stay valid until the operation is locally complete.

use std::time::Duration;

use super::{Request, Window};
use crate::config::Route;
use crate::data::{Element, Op, Shape, copy};
use crate::error::{Result, ensure, error};
use crate::progress::{Awaited, Wait};
use crate::protocol::{Action, Ticket};
use crate::route::{Buffer, Gate, Operation, Peer, mapped};
use crate::target::{apply_block, apply_word};

/// The largest element.
const LARGEST: usize = 32;

/// The part of a rank's memory that an operation covers.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The rank in the window.
    pub rank: usize,
    /// Where the shape starts, in that rank's units. In a dynamic window, an address.
    pub displacement: usize,
    /// The bytes that take part.
    pub shape: Shape<'a>,
}

/// An operation as the caller gave it.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub action: Action,
    pub origin: Buffer<'a>,
    pub result: Buffer<'a>,
    pub target: Target<'a>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(action: Action, origin: Buffer<'a>, result: Buffer<'a>, target: Target<'a>) -> Self {
        Self { action, origin: if action.writes() { origin } else { Buffer::NONE }, result, target }
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.target.shape.is_plain() && self.origin.shape.is_plain() && self.result.shape.is_plain()
    }

    #[inline(always)]
    fn has_matching_sizes(&self) -> bool {
        let len = self.target.shape.size();
        self.origin.shape.size() == self.action.operand_len(len)
            && (!self.action.fetches() || self.result.shape.size() == len)
    }
}

/// Defines an operation, and its form with a request.
macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident, $request:ident($($argument:ident: $type:ty),*) => $call:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
            // SAFETY: as promised.
            unsafe { self.issue($call, false) }.map(drop)
        }

        #[doc = concat!("As [`Self::", stringify!($name), "`], with a request for its local completion.")]
        #[inline(always)]
        pub unsafe fn $request(&self, $($argument: $type),*) -> Result<Request> {
            let call = $call;
            // SAFETY: as promised.
            unsafe { self.issue(call, true) }.map(|ticket| Request::new(self, call.target.rank, ticket, call.action))
        }
    )*};
}

impl Window {
    operations! {
        /// Copies `origin` to the target.
        put, rput(origin: Buffer, target: Target) => Call::new(Action::Put, origin, Buffer::NONE, target);
        /// Copies the target to `result`.
        get, rget(result: Buffer, target: Target) => Call::new(Action::Get, Buffer::NONE, result, target);
        /// Reduces `origin` into the target, atomically per element.
        accumulate, raccumulate(origin: Buffer, target: Target, element: Element, op: Op) =>
            Call::new(Action::Accumulate(element, op), origin, Buffer::NONE, target);
        /// As [`Self::accumulate`], and copies the old values to `result`.
        get_accumulate, rget_accumulate(origin: Buffer, result: Buffer, target: Target, element: Element, op: Op) =>
            Call::new(Action::Fetch(element, op), origin, result, target);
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

    /// Returns a ticket, unless the operation is locally complete.
    #[inline(always)]
    unsafe fn issue(&self, call: Call, requested: bool) -> Result<Option<Ticket>> {
        let Call { action, origin, result, target } = call;
        let (len, atomic) = (target.shape.size(), action.element().is_some());
        if let Some(peer) = self.peers.get(target.rank)
            && peer.allows(if atomic { Gate::UPDATE } else { Gate::COPY })
            && call.is_plain()
            && call.has_matching_sizes()
            && let Some(offset) = peer.offset_of(target.displacement, len)
            && (!atomic
                || (action.is_defined()
                    && action.fits(len)
                    && len <= mapped::BYTES_PER_HOLD
                    && peer.control.try_lock_accumulates()))
        {
            // SAFETY: the range lies in the peer's mapped memory, and the buffers match it.
            unsafe {
                apply_block(action, peer.base.wrapping_add(offset), len, origin.base, result.base)
            };
            if atomic {
                peer.control.unlock_accumulates();
            }
            return Ok(None);
        }
        // SAFETY: as promised. Building the call anew keeps it out of memory on the path above.
        unsafe { self.issue_checked(&Call { action, origin, result, target }, requested, None) }
    }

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
            let offset = self.check(call, peer)?;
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

    /// Returns where the target's shape starts.
    #[inline(always)]
    fn check(&self, call: &Call, peer: &Peer) -> Result<isize> {
        let Call { action, origin, result, target: Target { rank, displacement, shape } } = *call;
        let len = shape.size();
        if !call.has_matching_sizes() {
            let sides = [("origin", origin, action.writes()), ("result", result, action.fetches())];
            let (side, buffer, _) = sides
                .into_iter()
                .find(|(_, buffer, used)| *used && buffer.shape.size() != len)
                .unwrap_or(sides[0]);
            return Err(error!(
                Layout,
                "the {side} has {} bytes, but the target {len}",
                buffer.shape.size()
            ));
        }
        if let Some(element) = action.element() {
            match action {
                Action::Accumulate(_, op) | Action::Fetch(_, op) => {
                    ensure!(action.is_defined(), Op, "{op:?} is not defined on {element:?}")
                }
                _ => ensure!(
                    action.is_defined(),
                    Type,
                    "it needs an integer or a bool, not {element:?}"
                ),
            }
            let whole = action.fits(len) && (shape.is_plain() || shape.holds_whole(element.size()));
            ensure!(whole, Type, "the target's {len} bytes are not whole elements of {element:?}");
        }

        let limit = if self.traits.dynamic { isize::MAX as usize } else { peer.len };
        let span = shape.span();
        let offset =
            displacement.checked_mul(peer.unit).and_then(|offset| isize::try_from(offset).ok());
        let range = offset.and_then(|offset| {
            Some((offset, offset.checked_add(span.start)?, offset.checked_add(span.end)?))
        });
        let Some((offset, start, end)) = range else {
            return Err(error!(
                Range,
                "displacement {displacement} overflows in units of {} bytes", peer.unit
            ));
        };
        ensure!(
            len == 0 || (start >= 0 && end as usize <= limit),
            Range,
            "bytes {start}..{end} are outside the {limit} that rank {rank} exposes"
        );

        if self.traits.single_word_atomics && action.element().is_some() && len > 0 {
            let single = shape.is_plain()
                && action.is_single_word(usize::from(peer.alignment) + offset as usize, len);
            ensure!(
                single,
                Op,
                "the window has the single-word hint, which allows one aligned integer of 4 or 8 bytes, and no product, minimum, maximum or logical operation"
            );
        }
        Ok(offset)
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
        if self.runtime.settings.stats {
            self.world().job.count(action, route, len);
        }
        if len == 0 || !(action.writes() || action.fetches()) {
            return Ok(None);
        }
        // SAFETY: the operation has passed its checks, and the caller keeps its buffers valid.
        unsafe {
            if route == Route::Mapped {
                return self.apply_mapped(operation, rank, peer).map(|()| None);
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
    unsafe fn apply_mapped(&self, operation: &Operation, rank: usize, peer: &Peer) -> Result<()> {
        let Operation { action, origin, result, offset, .. } = *operation;
        let await_lock = |begun: bool| {
            // An operation that has begun must not be left half applied for a timeout.
            let wait = if begun { Wait::new().timeout(Duration::MAX) } else { Wait::new() };
            let awaited = Awaited { silent: true, ..self.awaited(action.name(), Some(rank)) };
            self.runtime
                .wait(awaited, wait, || peer.control.contend_for_accumulates().then_some(()))
        };
        // SAFETY: the operation has passed its checks, and the caller keeps its buffers valid.
        unsafe {
            match action.element() {
                None => mapped::copy(peer, operation),
                Some(_) if self.traits.single_word_atomics => {
                    let first =
                        |buffer: Buffer| buffer.base.wrapping_offset(buffer.shape.span().start);
                    apply_word(
                        action,
                        peer.base.offset(offset),
                        operation.len(),
                        first(origin),
                        first(result),
                    );
                }
                Some(_) => mapped::update(peer, operation, await_lock)?,
            }
        }
        Ok(())
    }
}
