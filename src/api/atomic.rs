//! Atomics on one element, which wait for the old value.

use std::cell::Cell;

use super::release::is_unsettled;
use super::{Element, Epoch, Integer};
use crate::Result;
use crate::raw::Op;

/// Room for the largest [`Element`].
type Slot = [u128; 2];

thread_local! {
    /// Where fetched values land. Unlike the stack, it can be abandoned to a late reply, so a
    /// timeout is an ordinary error.
    static SLOT: Cell<Option<Box<Slot>>> = const { Cell::new(None) };
}

/// # Atomics
///
/// These wait for the old value. To overlap several, use
/// [`get_accumulate`](Self::get_accumulate). After a timeout the operation still takes effect,
/// and its value is lost.
impl<T: Element> Epoch<'_, T> {
    /// Sets one element of `rank` to `op(element, value)`, and returns the old element.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Op;
    ///
    /// let window = world.expose(vec![3_u8])?;
    /// window.lock_all(|epoch| {
    ///     assert_eq!(epoch.fetch_and_op(4, world.rank(), 0, Op::BitOr)?, 3);
    ///     assert_eq!(epoch.fetch_and_op(0, world.rank(), 0, Op::NoOp)?, 7);
    ///     Ok(())
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn fetch_and_op(&self, value: T, rank: usize, offset: usize, op: Op) -> Result<T> {
        // SAFETY: the operand is copied at once, and `fetch` looks after the result.
        self.fetch(rank, |result| unsafe {
            self.window.fetch_and_op(address(&value), result, rank, offset, T::ELEMENT, op)
        })
    }

    /// [`fetch_and_op`](Self::fetch_and_op) with [`Op::Sum`]. Integers wrap.
    #[inline]
    pub fn fetch_add(&self, value: T, rank: usize, offset: usize) -> Result<T> {
        self.fetch_and_op(value, rank, offset, Op::Sum)
    }

    /// Sets one element of `rank` to `new` if it equals `expected`, and returns the old element.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let leader = world.expose(vec![-1_i64])?;
    /// let me = world.rank() as i64;
    /// let elected = leader.lock_all(|epoch| epoch.compare_and_swap(-1, me, 0, 0))? == -1;
    /// assert_eq!(world.allgather(u8::from(elected))?.iter().sum::<u8>(), 1);
    /// # leader.free() }).unwrap();
    /// ```
    #[inline]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, offset: usize) -> Result<T>
    where
        T: Integer,
    {
        let (new, expected) = (address(&new), address(&expected));
        // SAFETY: as in `fetch_and_op`.
        self.fetch(rank, |result| unsafe {
            self.window.compare_and_swap(new, expected, result, rank, offset, T::ELEMENT)
        })
    }

    /// Issues an operation that fetches one element to the given address, and waits for it.
    #[inline]
    fn fetch(&self, rank: usize, issue: impl FnOnce(*mut u8) -> Result<()>) -> Result<T> {
        const { assert!(size_of::<T>() <= size_of::<Slot>()) };
        self.reach(rank)?;
        let slot = SLOT.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let slot = Box::into_raw(slot);
        let outcome = issue(slot.cast()).and_then(|()| self.window.drain(Some(rank)));
        if let Err(cause) = &outcome
            && is_unsettled(cause)
        {
            return Err(cause.clone());
        }
        // SAFETY: the slot came from a box. The operation was refused or has been drained, since
        // any other failure, and a panic, leaks the slot.
        let slot = unsafe { Box::from_raw(slot) };
        let value = bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&*slot)[..size_of::<T>()]);
        let _ = SLOT.try_with(|cell| cell.set(Some(slot)));
        outcome.map(|()| value)
    }
}

fn address<T>(value: &T) -> *const u8 {
    std::ptr::from_ref(value).cast()
}
