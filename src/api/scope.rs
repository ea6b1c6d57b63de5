//! Epochs as closures.

use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use bytemuck::Pod;

use super::closing::conclude;
use super::{Epoch, Window};
use crate::Result;
use crate::raw::{self, Assert, Close, Lock};

/// # Epochs
///
/// Each call opens an epoch, runs the closure, and closes the epoch, whether the closure succeeds,
/// fails or panics. When it returns `Ok`, every operation issued in the closure is complete.
///
/// A close that times out is resumed by the window's next epoch, or by [`free`](Self::free). But
/// if a borrowed buffer is then still in flight, nothing can safely return, and the job ends with a
/// message. To outlast a slow peer, repeat [`Epoch::flush`] inside the closure.
///
/// After a panic, locks are let go, and the close waits a second at most for anything but borrowed
/// buffers. So does that of a lock whose closure returns a timeout.
impl<T: Pod, B> Window<T, B> {
    /// An epoch on `rank` alone, under its shared or exclusive lock. The target takes no part.
    ///
    /// Locks on different ranks may nest, or be held by different threads. A lock on another rank
    /// may be taken lazily, by the first operation or [`flush`](Epoch::flush).
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Lock;
    ///
    /// let window = world.allocate::<u64>(1)?;
    /// window.lock(Lock::Exclusive, 0, |epoch| {
    ///     let mut value = epoch.rget(vec![0], 0, 0)?.wait()?;
    ///     value[0] = 3 * value[0] + 1;
    ///     epoch.rput(value, 0, 0)?.wait()
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn lock<'env, R>(
        &'env self,
        lock: Lock,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.scopes.settle(&self.raw)?;
        self.raw.lock(lock, rank, self.scopes.assumed & Assert::NO_CHECK)?;
        let epoch = Epoch::new(&self.raw, Some(rank));
        self.scopes.run(&self.raw, Close::Unlock(rank), &epoch.loans, || body(&epoch))
    }

    /// An epoch on every rank, under shared locks. It costs nothing for ranks that it leaves alone.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let tickets = world.allocate::<u64>(1)?;
    /// let mine = tickets.lock_all(|epoch| epoch.fetch_add(1, 0, 0))?;
    /// assert!(mine < world.size() as u64);
    /// # tickets.free() }).unwrap();
    /// ```
    #[inline]
    pub fn lock_all<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.scopes.settle(&self.raw)?;
        self.raw.lock_all(self.scopes.assumed & Assert::NO_CHECK)?;
        self.run_on_all(Close::UnlockAll, body)
    }

    /// An epoch of every rank on every rank, between two fences. Collective.
    ///
    /// No operation reaches a rank before it has entered, and on return every rank's operations
    /// on this one are complete.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Op;
    ///
    /// let mut votes = world.allocate::<usize>(1)?;
    /// votes.fence(|epoch| epoch.accumulate(&[1], 0, 0, Op::Sum))?;
    /// if world.rank() == 0 {
    ///     assert_eq!(votes.local().load(0)?, world.size());
    /// }
    /// # votes.free() }).unwrap();
    /// ```
    #[inline]
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        // `&mut self` keeps fences in pairs, so that all ranks agree on which ones open an epoch.
        self.scopes.open_fence(&self.raw)?;
        self.run_on_all(Close::Fence, body)
    }

    /// An epoch on `targets`, each of which [posts](Self::post) to this rank. No operation
    /// reaches a target before it has posted.
    ///
    /// On return the buffers are released. The data is visible at a target once its `post` returns.
    /// One post admits one start: of threads that race, one enters and the others fail.
    /// [`post`](Self::post) has an example.
    #[inline]
    pub fn start<'env, R>(
        &'env self,
        targets: &[usize],
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.scopes.open_start(&self.raw, targets)?;
        self.run_on_all(Close::Complete, body)
    }

    /// Runs the body of an open epoch that is not confined to one rank.
    #[inline]
    fn run_on_all<'env, R>(
        &'env self,
        close: Close,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        let epoch = Epoch::new(&self.raw, None);
        self.scopes.run(&self.raw, close, &epoch.loans, || body(&epoch))
    }

    /// Opens this rank's memory to `origins` while `body` runs, then waits until each of them has
    /// ended its [`start`](Self::start).
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    /// let window = world.allocate::<usize>(1)?;
    /// let message = [rank];
    /// window.post(&[left], |_| window.start(&[right], |epoch| epoch.put(&message, right, 0)))?;
    /// assert_eq!(window.local().load(0)?, left);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn post<R>(
        &self,
        origins: &[usize],
        body: impl FnOnce(&Exposure<'_>) -> Result<R>,
    ) -> Result<R> {
        let Self { raw, scopes, .. } = self;
        scopes.settle(raw)?;
        let assumed = scopes.assumed & (Assert::NO_CHECK | Assert::NO_STORE | Assert::NO_PUT);
        raw.post(origins, assumed)?;
        let exposure = Exposure { window: raw, ended: Cell::new(false) };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&exposure)));
        if exposure.ended.get() { conclude(outcome, Ok(())) } else { scopes.end_post(raw, outcome) }
    }
}

/// The target's side of [`Window::post`].
pub struct Exposure<'window> {
    window: &'window raw::Window,
    ended: Cell<bool>,
}

impl Exposure<'_> {
    /// Whether every origin has finished, and its data is visible. It does not block.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(1)?;
    /// # let origins = [];
    /// window.post(&origins, |exposure| {
    ///     while !exposure.test()? {
    ///         // Compute on what the origins leave alone.
    ///     }
    ///     Ok(())
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    pub fn test(&self) -> Result<bool> {
        self.ended.set(self.ended.get() || self.window.test()?);
        Ok(self.ended.get())
    }
}

impl fmt::Debug for Exposure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposure").field("ended", &self.ended.get()).finish_non_exhaustive()
    }
}
