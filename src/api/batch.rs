//! Many pieces to one rank, checked once and issued as one operation.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::Window;
use crate::Result;
use crate::error::ensure;
use crate::raw::{self, Lengths, Targets};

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
    pub(super) raw: raw::Batch,
    elements: PhantomData<fn(T) -> T>,
}

impl<T: Pod, B> Window<T, B> {
    /// Checks a [`Batch`] whose entry `i` pairs `lengths[i]` elements at `local[i]`, in a buffer
    /// of `local_len` elements, with as many at `remote[i]` in the memory of `rank`. One number
    /// in place of `lengths` serves all entries.
    ///
    /// One bad entry refuses the whole batch, and the error gives its index. Entries that
    /// continue one another on both sides are merged.
    pub fn prepare<'a>(
        &self,
        rank: usize,
        local: &[usize],
        remote: &[usize],
        lengths: impl Into<Lengths<'a>>,
        local_len: usize,
    ) -> Result<Batch<T>> {
        Batch::prepare(&self.raw, rank, [local, remote], lengths.into(), local_len)
    }
}

impl<T> Batch<T> {
    pub(super) fn prepare(
        on: &impl Targets,
        rank: usize,
        [local, remote]: [&[usize]; 2],
        lengths: Lengths,
        local_len: usize,
    ) -> Result<Self> {
        let size = size_of::<T>();
        let raw = on.prepare(rank, local, remote, lengths, size, local_len.saturating_mul(size))?;
        Ok(Self { raw, elements: PhantomData })
    }

    /// The start of `buffer`, if it covers the batch.
    pub(super) fn base(&self, buffer: raw::Buffer<'_>) -> Result<*mut u8> {
        ensure!(buffer.shape.is_plain(), Layout, "the buffer of a batch cannot have a layout");
        let (has, needs) = (buffer.shape.size(), self.raw.local_len());
        ensure!(
            has >= needs,
            Range,
            "the batch needs a buffer of {} elements, and this one has {}",
            needs / size_of::<T>(),
            has / size_of::<T>()
        );
        Ok(buffer.base)
    }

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
