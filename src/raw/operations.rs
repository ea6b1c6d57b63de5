//! Every operation, written once for the parts of a window and for an agent's region.
//!
//! In every unsafe function here, the buffers must stay valid until the operation is locally complete.

use std::mem::MaybeUninit;

use bytemuck::{Pod, bytes_of};

use super::batch::Batch;
use super::call::{Call, Target};
use super::fetching::fetch;
use super::reach::{Manner, Reach};
use super::request::Request;
use crate::data::{Buffer, Element, Op, Shape, copy};
use crate::error::Result;
use crate::protocol::Action;

/// The largest element.
const LARGEST: usize = 32;

/// Defines an operation, and its form with a request.
macro_rules! operations {
    ($($name:ident, $request:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("Issues [`Call::", stringify!($name), "`].")]
        ///
        /// # Safety
        /// The buffers stay valid until the operation is locally complete.
        #[inline(always)]
        unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
            // SAFETY: the caller keeps the buffers valid until local completion.
            unsafe { self.issue(Call::$name($($argument),*)) }
        }

        #[doc = concat!("As [`Self::", stringify!($name), "`], with a request.")]
        ///
        /// # Safety
        /// The buffers stay valid until the operation is locally complete.
        #[inline(always)]
        unsafe fn $request(&self, $($argument: $type),*) -> Result<Request> {
            // SAFETY: the caller keeps the buffers valid until local completion.
            unsafe { self.request(Call::$name($($argument),*)) }
        }
    )*};
}

/// Memory that operations are aimed at: a [`Window`](super::Window), or a [`Remote`](super::Remote),
/// which ignores every rank that it is given.
///
/// A call that fails has started nothing, unless it waits for a value.
#[expect(private_bounds, reason = "only this crate's types can be aimed at")]
pub trait Targets: Reach {
    operations! {
        put, rput(origin: Buffer, target: Target);
        get, rget(result: Buffer, target: Target);
        accumulate, raccumulate(origin: Buffer, target: Target, element: Element, op: Op);
        get_accumulate, rget_accumulate(
            origin: Buffer, result: Buffer, target: Target, element: Element, op: Op
        );
    }

    /// Issues any call.
    ///
    /// # Safety
    /// As for [`Self::put`].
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

    /// Issues any call, with a request.
    ///
    /// # Safety
    /// As for [`Self::put`].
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
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    unsafe fn issue_quickly(&self, _call: Call, _requested: bool) -> bool {
        false
    }

    /// Issues any call. Without `requested`, the request is of no use.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    unsafe fn issue_generally(&self, call: Call, requested: bool) -> Result<Request> {
        // Building the call anew keeps it out of memory until here.
        let Call { action, origin, result, target, has_own_origin } = call;
        let manner = Manner { requested, post_size: None };
        // SAFETY: the caller keeps the buffers valid until local completion.
        unsafe {
            self.issue_checked(&Call { action, origin, result, target, has_own_origin }, manner)
        }
    }

    /// [`Self::get_accumulate`] on one element.
    ///
    /// # Safety
    /// As for [`Self::put`], but `origin` is free again on return.
    #[inline(always)]
    unsafe fn fetch_and_op(
        &self,
        origin: *const u8,
        result: *mut u8,
        rank: usize,
        displacement: usize,
        element: Element,
        op: Op,
    ) -> Result<()> {
        let action = Action::Fetch(element, op);
        // SAFETY: the caller keeps the result valid until local completion.
        unsafe { issue_on_element(self, action, [origin; 2], result, (rank, displacement)) }
    }

    /// Replaces one element with `new` if it equals `expected`, and fetches its old value.
    ///
    /// # Safety
    /// As for [`Self::fetch_and_op`].
    #[inline(always)]
    unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        rank: usize,
        displacement: usize,
        element: Element,
    ) -> Result<()> {
        let action = Action::CompareSwap(element);
        // SAFETY: the caller keeps the result valid until local completion.
        unsafe { issue_on_element(self, action, [new, expected], result, (rank, displacement)) }
    }

    /// Combines the element at the start of `value` into one at `place`, which is a rank and a
    /// displacement, and waits for the old one. If that times out, and the thread's next atomic is the
    /// same call, it takes up the wait and issues nothing.
    #[inline]
    fn fetch_one<T: Pod>(
        &self,
        value: T,
        place: (usize, usize),
        element: Element,
        op: Op,
    ) -> Result<T>
    where
        Self: Sized,
    {
        let (origin, (rank, at)) = (&bytes_of(&value)[..element.size()], place);
        let arguments = || (Action::Fetch(element, op), place, origin.to_vec());
        // SAFETY: the operand is copied at once, and `fetch` looks after the result.
        fetch(self, rank, arguments, |result| unsafe {
            self.fetch_and_op(origin.as_ptr(), result, rank, at, element, op)
        })
    }

    /// As [`Self::fetch_one`], for a [`Self::compare_and_swap`].
    #[inline]
    fn compare_and_swap_one<T: Pod>(
        &self,
        [expected, new]: [T; 2],
        place @ (rank, at): (usize, usize),
        element: Element,
    ) -> Result<T>
    where
        Self: Sized,
    {
        let [new, expected] = [&new, &expected].map(|one| &bytes_of(one)[..element.size()]);
        let arguments = || (Action::CompareSwap(element), place, [new, expected].concat());
        // SAFETY: the operands are copied at once, and `fetch` looks after the result.
        fetch(self, rank, arguments, |result| unsafe {
            self.compare_and_swap(new.as_ptr(), expected.as_ptr(), result, rank, at, element)
        })
    }

    /// A put, after which the target's `counter` grows by one.
    ///
    /// # Safety
    /// As for [`Self::put`].
    unsafe fn put_notify(&self, origin: Buffer, target: Target, counter: usize) -> Result<()> {
        let call = Call::put(origin, target);
        // SAFETY: the caller keeps the buffer valid until local completion.
        issue_and_notify(self, call, counter, || unsafe { self.issue(call) })
    }

    /// A get, after which the target's `counter` grows by one.
    ///
    /// # Safety
    /// As for [`Self::put`].
    unsafe fn get_notify(&self, result: Buffer, target: Target, counter: usize) -> Result<()> {
        let call = Call::get(result, target);
        // SAFETY: the caller keeps the buffer valid until local completion.
        issue_and_notify(self, call, counter, || unsafe { self.issue(call) })
    }

    /// As [`Self::put_notify`] or [`Self::get_notify`], with a request.
    ///
    /// # Safety
    /// As for [`Self::put`].
    unsafe fn request_and_notify(&self, call: Call, counter: usize) -> Result<Request> {
        // SAFETY: the caller keeps the buffer valid until local completion.
        issue_and_notify(self, call, counter, || unsafe { self.request(call) })
    }

    /// Checks a batch. Entry `i` pairs `lengths[i]` units at `local[i]` in a buffer of `local_len`
    /// bytes with as many at `remote[i]` in the memory of `rank`. A unit is `unit` bytes, but
    /// in a dynamic window `remote` holds addresses.
    fn prepare(
        &self,
        rank: usize,
        local: &[usize],
        remote: &[usize],
        lengths: &[usize],
        unit: usize,
        local_len: usize,
    ) -> Result<Batch> {
        let prepare = || {
            let extent = self.extent(rank, Action::Get)?;
            let len = (!extent.is_dynamic).then_some(extent.limit);
            Batch::new((rank, len), [local, remote, lengths], unit, local_len)
        };
        prepare().map_err(|error| self.during("batch", error))
    }

    /// Puts every piece.
    ///
    /// # Safety
    /// `origin` has [`Batch::local_len`] bytes, until the request has finished.
    unsafe fn put_batch(&self, batch: &Batch, origin: *const u8) -> Result<Request> {
        // SAFETY: the buffer covers the batch until the request has finished.
        unsafe { issue_batch(self, Action::Put, batch, origin) }
    }

    /// Gets every piece.
    ///
    /// # Safety
    /// As for [`Self::put_batch`].
    unsafe fn get_batch(&self, batch: &Batch, result: *mut u8) -> Result<Request> {
        // SAFETY: the buffer covers the batch until the request has finished.
        unsafe { issue_batch(self, Action::Get, batch, result) }
    }

    /// Accumulates every piece, in order.
    ///
    /// # Safety
    /// As for [`Self::put_batch`].
    unsafe fn accumulate_batch(
        &self,
        batch: &Batch,
        origin: *const u8,
        element: Element,
        op: Op,
    ) -> Result<Request> {
        // SAFETY: the buffer covers the batch until the request has finished.
        unsafe { issue_batch(self, Action::Accumulate(element, op), batch, origin) }
    }
}

unsafe fn issue_batch(
    on: &(impl Targets + ?Sized),
    action: Action,
    batch: &Batch,
    base: *const u8,
) -> Result<Request> {
    let (call, post_size) = batch.call(action, base)?;
    // SAFETY: the caller's buffer covers the batch.
    unsafe { on.issue_checked(&call, Manner { requested: true, post_size: Some(post_size) }) }
}

fn issue_and_notify<T>(
    on: &(impl Targets + ?Sized),
    call: Call,
    counter: usize,
    issue: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let named = |error| on.during(call.action.name(), error);
    let counter = on.find_counter(counter).map_err(named)?;
    let issued = issue()?;
    on.count_up(call.target.rank, counter).map(|()| issued).map_err(named)
}

#[inline(always)]
unsafe fn issue_on_element(
    on: &(impl Targets + ?Sized),
    action: Action,
    operands: [*const u8; 2],
    result: *mut u8,
    place: (usize, usize),
) -> Result<()> {
    // SAFETY: the caller keeps the buffers valid until local completion.
    unsafe {
        match action.grain() {
            // A constant length turns each copy into one move.
            8 => issue_joined(on, action, operands, result, place, 8),
            len => issue_joined(on, action, operands, result, place, len),
        }
    }
}

/// Copies the operands side by side, so that the result may be one of them.
#[inline(always)]
unsafe fn issue_joined(
    on: &(impl Targets + ?Sized),
    action: Action,
    operands: [*const u8; 2],
    result: *mut u8,
    (rank, displacement): (usize, usize),
    len: usize,
) -> Result<()> {
    let mut joined = MaybeUninit::<[u8; 2 * LARGEST]>::uninit();
    let joined = joined.as_mut_ptr().cast::<u8>();
    let target = Target { rank, displacement, shape: Shape::bytes(len) };
    // SAFETY: each operand in use is one element. Routes copy so small an origin at once.
    unsafe {
        for (index, &operand) in operands.iter().take(action.operand_len(1)).enumerate() {
            copy(joined.add(index * len), operand, len);
        }
        let origin = Buffer::bytes(joined, action.operand_len(len));
        let call = Call::new(action, origin, Buffer::bytes(result, len), target);
        on.issue(Call { has_own_origin: true, ..call })
    }
}
