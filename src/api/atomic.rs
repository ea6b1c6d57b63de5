//! Atomics on one element, which wait for the old value.

use super::{Element, Epoch, Integer};
use crate::Result;
use crate::raw::{Op, Targets};

/// # Atomics
///
/// These wait for the old value. To overlap several, use
/// [`get_accumulate`](Self::get_accumulate). After a timeout the operation is still under way. If
/// the thread's next atomic is the same call, it waits for that one's value and issues nothing new.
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
        self.window.fetch_one(value, (self.reach(rank)?, offset), T::ELEMENT, op)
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
        self.window.compare_and_swap_one([expected, new], (self.reach(rank)?, offset), T::ELEMENT)
    }
}
