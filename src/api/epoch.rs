//! An open epoch: what it may reach, and how its operations are completed early.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use bytemuck::Pod;

use super::aim::Aim;
use super::closing::{conclude, gave_up};
use super::release::{Loans, await_release};
use super::{Place, Segment};
use crate::error::error;
use crate::raw::{self, Action, Buffer, Call, Wait};
use crate::{Error, Result};

/// The right to issue operations on a [`Window`](super::Window), for the length of a closure.
///
/// An operation names a buffer at the origin, a target rank, and a [`Place`] in the target's
/// memory. It is checked, then started, and does not wait. A buffer is either
///
/// - **borrowed** for `'env`, which outlasts the closure, as in [`std::thread::scope`]; use an
///   inner [`scope`](Self::scope) to get it back sooner; or
/// - **owned** by a [`Request`](super::Request), in the calls that start with `r`.
///
/// One origin's operations on the same memory take effect in the order of issue. Accumulates and atomics
/// are atomic per element. Where two origins' puts and gets race, the bytes are an unspecified mix.
///
/// Threads share an epoch by reference:
///
/// ```
/// # onesided::run(|world| {
/// let window = world.allocate::<u64>(1)?;
/// window.lock_all(|epoch| {
///     std::thread::scope(|threads| {
///         let other = threads.spawn(|| epoch.fetch_add(1, 0, 0));
///         epoch.fetch_add(1, 0, 0)?;
///         other.join().unwrap()
///     })
/// })?;
/// # window.free() }).unwrap();
/// ```
pub struct Epoch<'env, T> {
    pub(super) window: &'env raw::Window,
    /// The one rank of a `lock`. Another scope may hold a lock on some other rank, but this one
    /// neither drains that rank nor keeps it locked.
    only: Option<usize>,
    pub(super) loans: Loans,
    /// Invariant, or `'env` could shrink to a borrow that ends inside the closure.
    borrows: PhantomData<fn(&'env T) -> &'env T>,
}

impl<'env, T: Pod> Epoch<'env, T> {
    #[inline]
    pub(super) fn new(window: &'env raw::Window, only: Option<usize>) -> Self {
        Self { window, only, loans: Loans::default(), borrows: PhantomData }
    }

    /// The window, for an operation on a borrowed buffer, which the scope must then see released.
    #[inline(always)]
    pub(super) fn lend(&self) -> &'env raw::Window {
        self.loans.note();
        self.window
    }

    /// Runs `body` in the same epoch, then waits until its borrowed buffers are released: the
    /// data of its gets has arrived, and the buffers of its puts may be reused.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let matrix = world.allocate::<f64>(4 * 100)?;
    /// matrix.lock_all(|epoch| {
    ///     let mut row = [0.0; 100];
    ///     for index in 0..4 {
    ///         epoch.scope(|epoch| epoch.get(&mut row, 0, 100 * index))?;
    ///         assert_eq!(row.iter().sum::<f64>(), 0.0);
    ///     }
    ///     Ok(())
    /// })?;
    /// # matrix.free() }).unwrap();
    /// ```
    #[inline]
    pub fn scope<'inner, R>(
        &'inner self,
        body: impl FnOnce(&Epoch<'inner, T>) -> Result<R>,
    ) -> Result<R> {
        Epoch::new(self.window, self.only).run_scope(body)
    }

    /// Lends this epoch to `body`, and drains what that has issued.
    #[inline]
    pub(super) fn run_scope<R>(self, body: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        // From the mark on, a loss fails this scope even if another thread hears of it first.
        let mark = self.window.mark();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&self)));
        if gave_up(&outcome) && !self.loans.any() {
            return conclude(outcome, Ok(()));
        }
        let drain = || self.window.drain_since(self.only, mark);
        conclude(outcome, await_release(self.window, &self.loans, drain))
    }

    /// Waits until the operations issued to `rank` are complete, and visible there.
    /// Flushes belong to lock epochs.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(4)?;
    /// window.lock_all(|epoch| {
    ///     epoch.put(&[1, 2, 3], 0, 1)?;
    ///     epoch.flush(0)?;
    ///     epoch.fetch_add(1, 0, 0) // Whoever sees this flag also sees the data.
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.window.flush(self.reach(rank)?)
    }

    /// [`flush`](Self::flush) for every rank of the epoch.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.window.flush(self.only)
    }

    /// [`flush`](Self::flush) for one rank or all, with a wait mode or timeout of its own.
    /// A timeout cancels nothing, and the call may be repeated.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(1)?;
    /// use onesided::{Wait, WaitMode};
    ///
    /// window.lock_all(|epoch| {
    ///     epoch.put(&[7], 0, 0)?;
    ///     epoch.flush_with(Some(0), Wait::new().mode(WaitMode::Spin))
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn flush_with(&self, rank: Option<usize>, wait: Wait) -> Result<()> {
        let rank = rank.map(|rank| self.reach(rank)).transpose()?;
        self.window.flush_with(rank.or(self.only), false, wait)
    }

    /// Waits until the operations issued to `rank` are complete at this end, so that their
    /// requests are done. Borrowed buffers come back through [`scope`](Self::scope).
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(1)?;
    /// window.lock_all(|epoch| {
    ///     let mut request = epoch.rget(vec![0], 0, 0)?;
    ///     epoch.flush_local(0)?;
    ///     assert!(request.test()?);
    ///     Ok(())
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.window.flush_local(self.reach(rank)?)
    }

    /// [`flush_local`](Self::flush_local) for every rank of the epoch.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.window.flush_local(self.only)
    }

    /// Orders this rank's loads and stores with the peers' operations, and lets the runtime make
    /// progress. Call it in a loop that polls window memory.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(1)?;
    /// # window.local().store(0, 1)?;
    /// window.lock_all(|epoch| {
    ///     while epoch.local().load(0)? == 0 {
    ///         epoch.sync()?;
    ///     }
    ///     Ok(())
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.window.sync()
    }

    /// This rank's memory, as from [`Window::local`](super::Window::local).
    #[inline]
    pub fn local(&self) -> Segment<'env, T> {
        Segment::local(self.window)
    }

    /// `rank`, unless the epoch is a lock on some other.
    #[inline]
    pub(super) fn reach(&self, rank: usize) -> Result<usize> {
        match self.only {
            Some(locked) if locked != rank => Err(self.out_of_reach(rank, locked)),
            _ => Ok(rank),
        }
    }

    #[cold]
    fn out_of_reach(&self, rank: usize, locked: usize) -> Error {
        self.window.extent_of(rank).err().unwrap_or_else(|| {
            error!(Epoch, "this epoch locks rank {locked}, not rank {rank}; lock that one, or all")
        })
    }

    /// A put, a get or an accumulate.
    #[inline(always)]
    pub(super) fn call<'a>(
        &self,
        action: Action,
        buffer: Buffer<'a>,
        rank: usize,
        at: Place<'a, T>,
    ) -> Result<Call<'a>> {
        Ok(Call::new(action, buffer, buffer, self.aim(rank)?.at(at, &buffer)?))
    }

    #[inline]
    pub(super) fn aim(&self, rank: usize) -> Result<Aim<'env, raw::Window>> {
        Ok(Aim { targets: self.window, rank: self.reach(rank)? })
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").finish_non_exhaustive()
    }
}
