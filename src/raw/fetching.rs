//! Atomics on one element that wait for its old value.
//!
//! One that has left cannot be called back. So if its wait times out, the thread remembers it, and
//! repeating the call takes that wait up again in place of applying the operation twice.

use std::cell::Cell;
use std::sync::Weak;

use bytemuck::{Pod, bytes_of};

use super::window::{Shared, Window};
use super::{Element, Mark, Op};
use crate::error::Result;
use crate::protocol::Action;

/// Room for the largest element.
type Slot = [u128; 2];

thread_local! {
    /// Where fetched values land. Unlike the stack, it can be abandoned to a late reply, so a
    /// timeout is an ordinary error.
    static SLOT: Cell<Option<Box<Slot>>> = const { Cell::new(None) };
    /// The thread's latest atomic, if that timed out. It has the slot then.
    static UNFINISHED: Cell<Option<Unfinished>> = const { Cell::new(None) };
}

struct Unfinished {
    window: Weak<Shared>,
    arguments: Arguments,
    slot: *mut Slot,
    since: Mark,
}

/// The action, its rank and displacement, and its operands.
type Arguments = (Action, (usize, usize), Vec<u8>);

impl Window {
    /// Combines the element at the start of `value` into one at `place`, which is a rank and a
    /// displacement, and waits for the old one.
    #[inline]
    pub fn fetch_one<T: Pod>(
        &self,
        value: T,
        place @ (rank, at): (usize, usize),
        element: Element,
        op: Op,
    ) -> Result<T> {
        let origin = &bytes_of(&value)[..element.size()];
        let arguments = || (Action::Fetch(element, op), place, origin.to_vec());
        // SAFETY: the operand is copied at once, and `fetch` looks after the result.
        self.fetch(rank, arguments, |result| unsafe {
            self.fetch_and_op(origin.as_ptr(), result, rank, at, element, op)
        })
    }

    /// Replaces one element with `new` if it is `expected`, and waits for the old one.
    #[inline]
    pub fn compare_and_swap_one<T: Pod>(
        &self,
        [expected, new]: [T; 2],
        place @ (rank, at): (usize, usize),
        element: Element,
    ) -> Result<T> {
        let [new, expected] = [&new, &expected].map(|one| &bytes_of(one)[..element.size()]);
        let arguments = || (Action::CompareSwap(element), place, [new, expected].concat());
        // SAFETY: the operands are copied at once, and `fetch` looks after the result.
        self.fetch(rank, arguments, |result| unsafe {
            self.compare_and_swap(new.as_ptr(), expected.as_ptr(), result, rank, at, element)
        })
    }

    /// Issues an operation that fetches one element to the given address, and waits for it.
    #[inline]
    fn fetch<T: Pod>(
        &self,
        rank: usize,
        arguments: impl Fn() -> Arguments,
        issue: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<T> {
        const { assert!(size_of::<T>() <= size_of::<Slot>()) };
        let spare = SLOT.try_with(Cell::take).ok().flatten();
        let earlier = if spare.is_none() { self.take_unfinished(arguments()) } else { None };
        let (slot, since, outcome) = match earlier {
            Some(Unfinished { slot, since, .. }) => {
                (slot, Some(since), self.drain_since(Some(rank), since))
            }
            None => {
                let slot = Box::into_raw(spare.unwrap_or_default());
                match issue(slot.cast()) {
                    Ok(()) => (slot, None, self.drain(Some(rank))),
                    Err(cause) if cause.is_unsettled() && !cause.is_resumable() => {
                        return Err(cause);
                    }
                    Err(cause) => {
                        // SAFETY: the slot came from a box, and nothing was issued.
                        drop(unsafe { Box::from_raw(slot) });
                        return Err(cause);
                    }
                }
            }
        };
        if let Err(cause) = &outcome
            && cause.is_unsettled()
        {
            if cause.is_resumable() {
                let (window, since) = (self.identity(), since.unwrap_or_else(|| self.mark()));
                let unfinished = Unfinished { window, arguments: arguments(), slot, since };
                let _ = UNFINISHED.try_with(|cell| cell.set(Some(unfinished)));
            }
            return Err(cause.clone());
        }
        // SAFETY: the slot came from a box. The operation has been drained, since any other failure,
        // and a panic, leaks the slot.
        let slot = unsafe { Box::from_raw(slot) };
        let value = bytemuck::pod_read_unaligned(&bytes_of(&*slot)[..size_of::<T>()]);
        let _ = SLOT.try_with(|cell| cell.set(Some(slot)));
        outcome.map(|()| value)
    }

    /// The thread's atomic that timed out, if these arguments repeat it. Any other is given up, and
    /// so is a mere read, whose value would be stale.
    #[cold]
    fn take_unfinished(&self, arguments: Arguments) -> Option<Unfinished> {
        let earlier = UNFINISHED.try_with(Cell::take).ok()??;
        let is_repeat = earlier.window.ptr_eq(&self.identity()) && earlier.arguments == arguments;
        (is_repeat && arguments.0.writes()).then_some(earlier)
    }
}
