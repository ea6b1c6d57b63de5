//! Many pieces to one rank, checked once and issued as one operation.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::{Element, Epoch, Owned, Request, Sink, Source, Window};
use crate::Result;
use crate::error::ensure;
use crate::raw::{self, Op};

/// A checked list of pieces to move between a local buffer and one rank, made by
/// [`Window::prepare`]. Issue it any number of times, in any direction and any epoch,
/// with any buffer that is long enough.
///
/// Where pieces overlap, every accumulate applies, in the order of the entries. Overlapping puts
/// apply in that order too, except on the `rdma` route, where the bytes that remain are
/// unspecified.
///
/// ```
/// # onesided::run(|world| {
/// let window = world.expose((0..100).collect::<Vec<u32>>())?;
/// // Elements 40 and 41 go to the start of the buffer, and element 7 after them.
/// let batch = window.prepare(0, &[0, 2], &[40, 7], &[2, 1], 3)?;
/// let mut picked = [0; 3];
/// window.lock_all(|epoch| epoch.get_batch(&batch, &mut picked))?;
/// assert_eq!(picked, [40, 41, 7]);
/// # window.free() }).unwrap();
/// ```
#[derive(Clone)]
pub struct Batch<T> {
    raw: raw::Batch,
    elements: PhantomData<fn(T) -> T>,
}

impl<T: Pod, B> Window<T, B> {
    /// Checks a [`Batch`] whose entry `i` pairs `lengths[i]` elements at `local[i]`, in a buffer
    /// of `local_len` elements, with as many at `remote[i]` in the memory of `rank`.
    ///
    /// One bad entry refuses the whole batch, and the error gives its index. Entries that
    /// continue one another on both sides are merged.
    pub fn prepare(
        &self,
        rank: usize,
        local: &[usize],
        remote: &[usize],
        lengths: &[usize],
        local_len: usize,
    ) -> Result<Batch<T>> {
        let size = size_of::<T>();
        let raw =
            self.raw.prepare(rank, local, remote, lengths, size, local_len.saturating_mul(size))?;
        Ok(Batch { raw, elements: PhantomData })
    }
}

impl<T> Batch<T> {
    /// The same batch, handed to the network `operations` at a time. Fewer lets the target start
    /// sooner; more takes fewer messages.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(8)?;
    /// let batch = window.prepare(0, &[0, 1], &[5, 2], &[1, 1], 2)?.with_post_size(64);
    /// # window.free() }).unwrap();
    /// ```
    #[must_use]
    pub fn with_post_size(self, operations: usize) -> Self {
        Self { raw: self.raw.with_post_size(operations), ..self }
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("rank", &self.raw.rank()).finish_non_exhaustive()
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
        let origin = self.base(batch, data.locate()?)?;
        // SAFETY: the buffer covers the batch, and is borrowed until the epoch's scope drains.
        unsafe { self.window.put_batch(&batch.raw, origin) }.map(drop)
    }

    /// [`get`](Self::get) for each entry of `batch`. [`Batch`] has an example.
    pub fn get_batch(&self, batch: &Batch<T>, mut result: impl Sink<'env, T>) -> Result<()> {
        let result = self.base(batch, result.locate()?)?;
        // SAFETY: as in `put_batch`, and a sink is writable.
        unsafe { self.window.get_batch(&batch.raw, result) }.map(drop)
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
        let origin = self.base(batch, data.locate()?)?;
        // SAFETY: as in `put_batch`.
        unsafe { self.window.accumulate_batch(&batch.raw, origin, T::ELEMENT, op) }.map(drop)
    }

    /// [`put_batch`](Self::put_batch) from an owned buffer, with one request for the lot.
    pub fn rput_batch<O: Owned<T>>(&self, batch: &Batch<T>, data: O) -> Result<Request<O::Buffer>> {
        // SAFETY: the buffer covers the batch, and the request keeps it until it is done.
        Request::issue(data, |origin| unsafe {
            self.window.put_batch(&batch.raw, self.base(batch, origin)?)
        })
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
        // SAFETY: as in `rput_batch`.
        Request::issue(result, |result| unsafe {
            self.window.get_batch(&batch.raw, self.base(batch, result)?)
        })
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
        // SAFETY: as in `rput_batch`.
        Request::issue(data, |origin| unsafe {
            self.window.accumulate_batch(&batch.raw, self.base(batch, origin)?, T::ELEMENT, op)
        })
    }

    /// The start of `buffer`, if it covers `batch` and this epoch reaches the batch's rank.
    fn base(&self, batch: &Batch<T>, buffer: raw::Buffer<'_>) -> Result<*mut u8> {
        self.reach(batch.raw.rank())?;
        ensure!(buffer.shape.is_plain(), Layout, "the buffer of a batch cannot have a layout");
        let (has, needs) = (buffer.shape.size(), batch.raw.local_len());
        ensure!(
            has >= needs,
            Range,
            "the batch needs a buffer of {} elements, and this one has {}",
            needs / size_of::<T>(),
            has / size_of::<T>()
        );
        Ok(buffer.base)
    }
}
