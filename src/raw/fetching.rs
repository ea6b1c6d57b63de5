//! Atomics on one element that wait for its old value.
//!
//! One that has left cannot be called back. So if its wait times out, the thread remembers it, and
//! repeating the call takes that wait up again in place of applying the operation twice.

use std::any::Any;
use std::cell::Cell;
use std::sync::Weak;

use bytemuck::{Pod, bytes_of};

use super::reach::Reach;
use crate::error::Result;
use crate::protocol::Action;
use crate::transport::Mark;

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
    target: Weak<dyn Any>,
    arguments: Arguments,
    slot: *mut Slot,
    since: Option<Mark>,
}

/// The action, its rank and displacement, and its operands.
pub(super) type Arguments = (Action, (usize, usize), Vec<u8>);

/// Issues an operation that fetches one element to the given address, and waits for it.
#[inline]
pub(super) fn fetch<T: Pod>(
    on: &impl Reach,
    rank: usize,
    arguments: impl Fn() -> Arguments,
    issue: impl FnOnce(*mut u8) -> Result<()>,
) -> Result<T> {
    const { assert!(size_of::<T>() <= size_of::<Slot>()) };
    let spare = SLOT.try_with(Cell::take).ok().flatten();
    let earlier = if spare.is_none() { take_unfinished(on, arguments()) } else { None };
    let (slot, since, issued) = match earlier {
        Some(Unfinished { slot, since, .. }) => (slot, since, Ok(())),
        None => {
            let slot = Box::into_raw(spare.unwrap_or_default());
            (slot, None, issue(slot.cast()))
        }
    };
    let has_left = issued.is_ok();
    let outcome = issued.and_then(|()| on.await_results(rank, since));
    if let Err(cause) = &outcome
        && has_left
        && cause.is_unsettled()
    {
        if cause.is_resumable() {
            let (target, since) = (on.identity(), since.or_else(|| on.now()));
            let unfinished = Unfinished { target, arguments: arguments(), slot, since };
            let _ = UNFINISHED.try_with(|cell| cell.set(Some(unfinished)));
        }
        return Err(cause.clone());
    }
    // SAFETY: the slot came from a box. The operation was refused or has ended, since any other
    // failure, and a panic, leaks the slot.
    let slot = unsafe { Box::from_raw(slot) };
    let value = bytemuck::pod_read_unaligned(&bytes_of(&*slot)[..size_of::<T>()]);
    let _ = SLOT.try_with(|cell| cell.set(Some(slot)));
    outcome.map(|()| value)
}

/// The thread's atomic that timed out, if these arguments repeat it. Any other is given up, and so
/// is a mere read, whose value would be stale.
#[cold]
fn take_unfinished(on: &impl Reach, arguments: Arguments) -> Option<Unfinished> {
    let earlier = UNFINISHED.try_with(Cell::take).ok()??;
    let is_repeat = earlier.target.ptr_eq(&on.identity()) && earlier.arguments == arguments;
    (is_repeat && arguments.0.writes()).then_some(earlier)
}
