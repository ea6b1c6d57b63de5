//! The operations that lend a buffer to the runtime: put, get and accumulate, alone or in a batch.

use bytemuck::Pod;

use super::{Batch, Element, Epoch, Owned, Place, Request, Sink, Source};
use crate::Result;
use crate::raw::{Action, Buffer, Call, Op, Targets};

/// # Put and get
impl<'env, T: Pod> Epoch<'env, T> {
    /// Writes `data` into the memory of `rank`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut window = world.allocate::<u32>(4)?;
    /// window.fence(|epoch| epoch.put(&[7, 8], world.rank(), 1))?;
    /// assert_eq!(window.local().to_vec(), [0, 7, 8, 0]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn put<'layout>(
        &self,
        mut data: impl Source<'env, T>,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
    ) -> Result<()> {
        let call = self.call(Action::Put, data.locate()?, rank, at.into())?;
        // SAFETY: the buffer is borrowed for `'env`, which the epoch's scope drains within.
        unsafe { self.lend().issue(call) }
    }

    /// Reads from the memory of `rank`. The data is in `result` when the closure has returned.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.expose(vec![10, 20, 30])?;
    /// let mut pair = [0; 2];
    /// window.lock_all(|epoch| epoch.get(&mut pair, 0, 1))?;
    /// assert_eq!(pair, [20, 30]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn get<'layout>(
        &self,
        mut result: impl Sink<'env, T>,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
    ) -> Result<()> {
        let call = self.call(Action::Get, result.locate()?, rank, at.into())?;
        // SAFETY: as in `put`, and a sink is writable.
        unsafe { self.lend().issue(call) }
    }

    /// [`put`](Self::put), then adds one to the target's notification `counter`, one of 16 that
    /// each rank has in each window. A target that sees the count sees the data.
    ///
    /// Nothing more is needed of the origin, not even a flush.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Wait;
    ///
    /// let inbox = world.allocate::<u32>(3)?;
    /// inbox.lock_all(|epoch| {
    ///     epoch.put_notify(&[1, 2, 3], (world.rank() + 1) % world.size(), 0, 0)?;
    ///     inbox.wait_notifications(0, 1, Wait::new())
    /// })?;
    /// assert_eq!(inbox.local().to_vec(), [1, 2, 3]);
    /// # inbox.free() }).unwrap();
    /// ```
    #[inline]
    pub fn put_notify<'layout>(
        &self,
        mut data: impl Source<'env, T>,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
        counter: usize,
    ) -> Result<()> {
        let call = self.call(Action::Put, data.locate()?, rank, at.into())?;
        // SAFETY: as in `put`.
        unsafe { self.lend().issue_and_notify(call, counter) }
    }

    /// [`get`](Self::get), then adds one to the target's notification `counter`. A target that
    /// sees the count may overwrite what was read.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let outbox = world.expose(vec![1, 2, 3])?;
    /// let mut mail = [0; 3];
    /// outbox.lock_all(|epoch| {
    ///     epoch.get_notify(&mut mail, (world.rank() + 1) % world.size(), 0, 0)?;
    ///     outbox.wait_notifications(0, 1, onesided::Wait::new())?;
    ///     epoch.local().write(0, &[4, 5, 6])
    /// })?;
    /// assert_eq!(mail, [1, 2, 3]);
    /// # outbox.free() }).unwrap();
    /// ```
    #[inline]
    pub fn get_notify<'layout>(
        &self,
        mut result: impl Sink<'env, T>,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
        counter: usize,
    ) -> Result<()> {
        let call = self.call(Action::Get, result.locate()?, rank, at.into())?;
        // SAFETY: the buffer is writable and borrowed for `'env`, which the scope drains within.
        unsafe { self.lend().issue_and_notify(call, counter) }
    }

    /// [`put`](Self::put) from an owned buffer, which the request gives back once it may be
    /// reused. As in MPI, that does not say that the data has arrived; a flush does.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u32>(8)?;
    /// let buffer = window.lock_all(|epoch| epoch.rput(vec![1; 8], 0, 0)?.wait())?;
    /// assert_eq!(buffer, [1; 8]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn rput<'layout, O: Owned<T>>(
        &self,
        data: O,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
    ) -> Result<Request<O::Buffer>> {
        self.aim(rank)?.request(Action::Put, data, at.into())
    }

    /// [`get`](Self::get) into an owned buffer, which the request gives back filled.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.expose(vec![10, 20, 30])?;
    /// let pair = window.lock_all(|epoch| epoch.rget(vec![0; 2], 0, 1)?.wait())?;
    /// assert_eq!(pair, [20, 30]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn rget<'layout, O: Owned<T>>(
        &self,
        result: O,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
    ) -> Result<Request<O::Buffer>> {
        self.aim(rank)?.request(Action::Get, result, at.into())
    }
}

/// # Accumulate
///
/// None of these waits, not even for a target that is stopped.
impl<'env, T: Element> Epoch<'env, T> {
    /// Combines `data` into the memory of `rank`: `target[i] = op(target[i], data[i])`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Op;
    ///
    /// let mut peaks = world.expose(vec![5.0, 5.0])?;
    /// peaks.fence(|epoch| epoch.accumulate(&[2.5, 7.5], world.rank(), 0, Op::Max))?;
    /// assert_eq!(peaks.local().to_vec(), [5.0, 7.5]);
    /// # peaks.free() }).unwrap();
    /// ```
    #[inline]
    pub fn accumulate<'layout>(
        &self,
        mut data: impl Source<'env, T>,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
        op: Op,
    ) -> Result<()> {
        let call =
            self.call(Action::Accumulate(T::ELEMENT, op), data.locate()?, rank, at.into())?;
        // SAFETY: as in `put`.
        unsafe { self.lend().issue(call) }
    }

    /// [`accumulate`](Self::accumulate), which also fetches the old values into `result`.
    ///
    /// With [`Op::NoOp`] it is an atomic read, and `data` may be empty.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Op;
    ///
    /// let window = world.expose(vec![1, 2])?;
    /// let mut old = [0; 2];
    /// window.lock_all(|epoch| {
    ///     epoch.get_accumulate(&[8, 9], &mut old, world.rank(), 0, Op::Replace)
    /// })?;
    /// assert_eq!(old, [1, 2]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn get_accumulate<'layout>(
        &self,
        mut data: impl Source<'env, T>,
        mut result: impl Sink<'env, T>,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
        op: Op,
    ) -> Result<()> {
        let (origin, result) = (data.locate()?, result.locate()?);
        let target = self.aim(rank)?.at(at.into(), &result)?;
        // SAFETY: as in `put` and `get`.
        unsafe { self.lend().issue(Call::get_accumulate(origin, result, target, T::ELEMENT, op)) }
    }

    /// [`accumulate`](Self::accumulate) from an owned buffer, which the request gives back once
    /// it may be reused.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # use onesided::Op;
    /// # let window = world.allocate::<f64>(8)?;
    /// window.lock_all(|epoch| {
    ///     let sending = epoch.raccumulate(vec![0.5; 8], 0, 0, Op::Sum)?;
    ///     // Compute the next contribution meanwhile.
    ///     sending.wait()
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn raccumulate<'layout, O: Owned<T>>(
        &self,
        data: O,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
        op: Op,
    ) -> Result<Request<O::Buffer>> {
        self.aim(rank)?.request(Action::Accumulate(T::ELEMENT, op), data, at.into())
    }

    /// [`get_accumulate`](Self::get_accumulate) with owned buffers. The request gives back `data`
    /// and the filled `result`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # use onesided::Op;
    /// let window = world.expose(vec![4, 5])?;
    /// let (_, snapshot) = window.lock_all(|epoch| {
    ///     epoch.rget_accumulate(Vec::new(), vec![0; 2], 0, 0, Op::NoOp)?.wait()
    /// })?;
    /// assert_eq!(snapshot, [4, 5]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn rget_accumulate<'layout, D: Owned<T>, O: Owned<T>>(
        &self,
        data: D,
        result: O,
        rank: usize,
        at: impl Into<Place<'layout, T>>,
        op: Op,
    ) -> Result<Request<(D::Buffer, O::Buffer)>> {
        self.aim(rank)?.rget_accumulate((data, result), at.into(), op)
    }
}

/// # Batches
///
/// The buffer is a whole slice, without a layout.
impl<'env, T: Pod> Epoch<'env, T> {
    /// [`put`](Self::put) for each entry of `batch`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut window = world.allocate::<u32>(4)?;
    /// let batch = window.prepare(world.rank(), &[0, 1], &[3, 0], &[1, 1], 2)?;
    /// window.fence(|epoch| epoch.put_batch(&batch, &[7, 8]))?;
    /// assert_eq!(window.local().to_vec(), [8, 0, 0, 7]);
    /// # window.free() }).unwrap();
    /// ```
    pub fn put_batch(&self, batch: &Batch<T>, mut data: impl Source<'env, T>) -> Result<()> {
        // SAFETY: the buffer is borrowed until the epoch's scope drains.
        unsafe { self.lend_batch(Action::Put, batch, data.locate()?) }
    }

    /// [`get`](Self::get) for each entry of `batch`. [`Batch`] has an example.
    pub fn get_batch(&self, batch: &Batch<T>, mut result: impl Sink<'env, T>) -> Result<()> {
        // SAFETY: as in `put_batch`, and a sink is writable.
        unsafe { self.lend_batch(Action::Get, batch, result.locate()?) }
    }

    /// [`accumulate`](Self::accumulate) for each entry of `batch`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Op;
    ///
    /// let mut bins = world.allocate::<u64>(3)?;
    /// let hits = bins.prepare(world.rank(), &[0; 3], &[2, 0, 2], &[1; 3], 1)?;
    /// bins.fence(|epoch| epoch.accumulate_batch(&hits, &[1], Op::Sum))?;
    /// assert_eq!(bins.local().to_vec(), [1, 0, 2]);
    /// # bins.free() }).unwrap();
    /// ```
    pub fn accumulate_batch(
        &self,
        batch: &Batch<T>,
        mut data: impl Source<'env, T>,
        op: Op,
    ) -> Result<()>
    where
        T: Element,
    {
        // SAFETY: as in `put_batch`.
        unsafe { self.lend_batch(Action::Accumulate(T::ELEMENT, op), batch, data.locate()?) }
    }

    /// [`put_batch`](Self::put_batch) from an owned buffer, with one request for the lot.
    pub fn rput_batch<O: Owned<T>>(&self, batch: &Batch<T>, data: O) -> Result<Request<O::Buffer>> {
        self.aim(batch.raw.rank())?.batch(Action::Put, batch, data)
    }

    /// [`get_batch`](Self::get_batch) into an owned buffer, with one request for the lot.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.expose(vec![10, 20, 30])?;
    /// let ends = window.prepare(0, &[0, 1], &[2, 0], &[1, 1], 2)?;
    /// let picked = window.lock_all(|epoch| epoch.rget_batch(&ends, vec![0; 2])?.wait())?;
    /// assert_eq!(picked, [30, 10]);
    /// # window.free() }).unwrap();
    /// ```
    pub fn rget_batch<O: Owned<T>>(
        &self,
        batch: &Batch<T>,
        result: O,
    ) -> Result<Request<O::Buffer>> {
        self.aim(batch.raw.rank())?.batch(Action::Get, batch, result)
    }

    /// [`accumulate_batch`](Self::accumulate_batch) from an owned buffer, with one request for
    /// the lot.
    pub fn raccumulate_batch<O: Owned<T>>(
        &self,
        batch: &Batch<T>,
        data: O,
        op: Op,
    ) -> Result<Request<O::Buffer>>
    where
        T: Element,
    {
        self.aim(batch.raw.rank())?.batch(Action::Accumulate(T::ELEMENT, op), batch, data)
    }

    /// # Safety
    /// The buffer allows the action, and is borrowed for `'env`.
    unsafe fn lend_batch(&self, action: Action, batch: &Batch<T>, buffer: Buffer) -> Result<()> {
        self.reach(batch.raw.rank())?;
        let base = batch.base(buffer)?;
        // SAFETY: the buffer covers the batch, and the epoch's scope drains within `'env`.
        unsafe { self.lend().issue_batch(action, &batch.raw, base) }.map(drop)
    }
}
