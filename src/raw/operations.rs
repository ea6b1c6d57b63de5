//! The operations. Each is checked here, and lends its buffers to the transport.
//!
//! In every function here, the buffers must stay valid until the operation is locally complete.

use super::call::{Call, Target};
use super::request::Request;
use super::window::Window;
use crate::data::{Buffer, Element, Op, Shape, copy};
use crate::error::{Result, ensure};
use crate::protocol::{Action, Ticket};
use crate::transport::{Operation, PlainOperation};

/// The largest element.
const LARGEST: usize = 32;

/// Defines an operation, and its form with a request.
macro_rules! operations {
    ($($name:ident, $request:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("Issues [`Call::", stringify!($name), "`].")]
        #[inline(always)]
        pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
            // SAFETY: the caller keeps the buffers valid until local completion.
            unsafe { self.issue(Call::$name($($argument),*)) }
        }

        #[doc = concat!("As [`Self::", stringify!($name), "`], with a request.")]
        #[inline(always)]
        pub unsafe fn $request(&self, $($argument: $type),*) -> Result<Request> {
            // SAFETY: the caller keeps the buffers valid until local completion.
            unsafe { self.request(Call::$name($($argument),*)) }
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
        // SAFETY: the caller keeps the buffers valid until local completion.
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
        // SAFETY: the caller keeps the buffers valid until local completion.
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
        // SAFETY: the caller keeps the buffers valid until local completion.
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
        // SAFETY: the caller keeps the buffers valid until local completion.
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
            self.issue(Call::new(action, origin, Buffer::bytes(result, len), target))
        }
    }

    #[inline(always)]
    unsafe fn issue(&self, call: Call) -> Result<()> {
        // SAFETY: the caller keeps the buffers valid until local completion.
        unsafe {
            if self.issue_quickly(call, false) {
                Ok(())
            } else {
                self.issue_generally(call, false).map(drop)
            }
        }
    }

    #[inline(always)]
    unsafe fn request(&self, call: Call) -> Result<Request> {
        // SAFETY: the caller keeps the buffers valid until local completion.
        unsafe {
            if self.issue_quickly(call, true) {
                Ok(Request::DONE)
            } else {
                self.issue_generally(call, true)
            }
        }
    }

    /// Issues the call if it is a common one, which neither waits nor fails. A request for it
    /// would be done already. False if it is left to [`Self::issue_generally`].
    #[inline(always)]
    pub unsafe fn issue_quickly(&self, call: Call, requested: bool) -> bool {
        // A program may poll a word by such requests, with no flush between them.
        if requested && call.action.fetches() {
            self.tick();
        }
        // An observed call takes this way too, but out of line, where it cannot slow the others.
        // SAFETY: the caller keeps the buffers valid until local completion.
        !self.observed && unsafe { self.issue_if_plain(call, requested) }
    }

    #[cold]
    #[inline(never)]
    pub(super) unsafe fn observe_if_plain(&self, call: &Call, requested: bool) -> bool {
        let (began, Call { action, target, .. }) = (self.begin_operation(), call);
        // SAFETY: the caller keeps the buffers valid until local completion.
        let issued = unsafe { self.issue_if_plain(*call, requested) };
        if issued {
            self.end_operation(began, &self.parts[target.rank], *action, target.shape.size());
        }
        issued
    }

    #[inline(always)]
    unsafe fn issue_if_plain(&self, call: Call, requested: bool) -> bool {
        let Call { action, origin, result, target } = call;
        let (len, atomic) = (target.shape.size(), action.element().is_some());
        let Some(part) = self.parts.in_run(target.rank) else { return false };
        let Some(offset) = part.offset_of(action, target.displacement, len) else { return false };
        let well_typed = !atomic || (action.is_defined() && action.fits(len));
        if !(call.is_plain() && call.has_matching_sizes() && well_typed) {
            return false;
        }
        if atomic && call.plainly_overlaps(part.mapping().wrapping_add(offset)) {
            return false;
        }
        let buffers = (origin.base.cast_const(), result.base);
        // SAFETY: the range lies in the part, the buffers match it, and the caller keeps them valid.
        let operation =
            unsafe { PlainOperation::new(action, buffers, part.mapping(), (offset, len)) };
        self.issue_plain(part, operation, requested)
    }

    /// Issues any call. Without `requested`, the request is of no use.
    #[inline(always)]
    pub unsafe fn issue_generally(&self, call: Call, requested: bool) -> Result<Request> {
        let Call { action, origin, result, target } = call;
        // SAFETY: the caller keeps the buffers valid until local completion. Building the call anew keeps it out of memory until here.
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
        // SAFETY: the caller keeps the buffers valid until local completion.
        if self.observed && post_size.is_none() && unsafe { self.observe_if_plain(call, requested) }
        {
            return Ok(None);
        }
        let issue = || {
            let Call { action, origin, result, target } = *call;
            let part = self.part(target.rank)?;
            let range = (call.check(part)?, target.shape);
            if let Some(reads_itself) = self.find_overlap(call, part, range.0) {
                // SAFETY: the call has passed its checks, and the caller keeps its buffers valid.
                return unsafe { self.issue_apart(call, reads_itself, (requested, post_size)) };
            }
            if self.agreed.single_word_atomics && !call.keeps_to_single_words(part, range.0) {
                ensure!(
                    self.wide_locks().get().is_some(),
                    Op,
                    "the window has the single-word hint, which allows one aligned integer of 4 or 8 bytes, and no product, minimum, maximum or logical operation"
                );
                // SAFETY: the call has passed its checks, and the caller keeps its buffers valid.
                return unsafe { self.emulate(call, range.0) }.map(|()| None);
            }
            // SAFETY: the call has passed its checks, and the caller keeps its buffers valid.
            let mut operation =
                unsafe { Operation::new(action, (origin, result), &part.region, range) };
            operation.post_size = post_size;
            self.issue_operation(target.rank, operation, requested)
        };
        issue().map_err(|error| self.blame(call.action.name(), error))
    }
}
