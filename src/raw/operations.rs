//! Every operation, written once for the parts of a window and for an agent's region.
//!
//! In every unsafe function here, the buffers must stay valid until the operation is locally complete.

use std::mem::MaybeUninit;

use bytemuck::{Pod, bytes_of};

use super::batch::{Batch, Lengths};
use super::call::{Call, Target};
use super::fetching::fetch;
use super::reach::{Manner, Reach};
use super::request::Request;
use crate::data::{Buffer, Element, Op, Shape, copy};
use crate::error::Result;
use crate::protocol::Action;

/// The largest element.
const LARGEST: usize = 32;

/// Memory that operations are aimed at: a [`Window`](super::Window), or a [`Remote`](super::Remote),
/// which ignores every rank that it is given.
///
/// A call that fails has started nothing, unless it waits for a value.
#[expect(private_bounds, reason = "only this crate's types can be aimed at")]
pub trait Targets: Reach {
    /// Issues any call.
    ///
    /// # Safety
    /// The buffers stay valid until the operation is locally complete.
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
    /// As for [`Self::issue`].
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
    /// As for [`Self::issue`].
    #[inline(always)]
    unsafe fn issue_quickly(&self, _call: Call, _requested: bool) -> bool {
        false
    }

    /// Issues any call. Without `requested`, the request is of no use.
    ///
    /// # Safety
    /// As for [`Self::issue`].
    #[inline(always)]
    unsafe fn issue_generally(&self, call: Call, requested: bool) -> Result<Request> {
        // Building the call anew keeps it out of memory until here.
        let Call { action, origin, result, target, has_own_origin } = call;
        let manner = Manner::new(requested);
        // SAFETY: the caller keeps the buffers valid until local completion.
        unsafe {
            self.issue_checked(&Call { action, origin, result, target, has_own_origin }, manner)
        }
    }

    /// [`Call::get_accumulate`] on one element.
    ///
    /// # Safety
    /// As for [`Self::issue`], but `origin` is free again on return.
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

    /// Issues a call, after which the target's `counter` grows by one.
    ///
    /// # Safety
    /// As for [`Self::issue`].
    #[inline(always)]
    unsafe fn issue_and_notify(&self, call: Call, counter: usize) -> Result<()> {
        // SAFETY: the caller keeps the buffer valid until local completion.
        notify_after(self, call, counter, || unsafe { self.issue(call) })
    }

    /// As [`Self::issue_and_notify`], with a request.
    ///
    /// # Safety
    /// As for [`Self::issue`].
    unsafe fn request_and_notify(&self, call: Call, counter: usize) -> Result<Request> {
        // SAFETY: the caller keeps the buffer valid until local completion.
        notify_after(self, call, counter, || unsafe { self.request(call) })
    }

    /// Checks a batch. Entry `i` pairs `lengths[i]` units at `local[i]` in a buffer of `local_len`
    /// bytes with as many at `remote[i]` in the memory of `rank`. A unit is `unit` bytes, but
    /// in a dynamic window `remote` holds addresses.
    fn prepare<'a>(
        &self,
        rank: usize,
        local: &[usize],
        remote: &[usize],
        lengths: impl Into<Lengths<'a>>,
        unit: usize,
        local_len: usize,
    ) -> Result<Batch> {
        let lengths = match lengths.into() {
            Lengths::All(len) => &vec![len; local.len()],
            Lengths::Each(lengths) => lengths,
        };
        let prepare = || {
            let extent = self.extent(rank, Action::Get)?;
            let len = (!extent.is_dynamic).then_some(extent.limit);
            Batch::new((rank, len), [local, remote, lengths], unit, local_len)
        };
        prepare().map_err(|error| self.during("batch", error))
    }

    /// Does a put, a get or an accumulate for every piece, in order.
    ///
    /// # Safety
    /// `base` has [`Batch::local_len`] bytes, until the request has finished.
    unsafe fn issue_batch(
        &self,
        action: Action,
        batch: &Batch,
        base: *const u8,
    ) -> Result<Request> {
        let (call, post_size) = batch.call(action, base)?;
        let manner = Manner { post_size: Some(post_size), ..Manner::new(true) };
        // SAFETY: the buffer covers the batch until the request has finished.
        unsafe { self.issue_checked(&call, manner) }
    }
}

fn notify_after<T>(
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
