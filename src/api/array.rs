//! One index space over all ranks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast_slice};

use super::memory::bytes_of;
use super::{Element, Integer, Request, Segment, World};
use crate::Result;
use crate::raw::{self, Coordinates, Distribution, ElementType, Op, PerAxis};

/// A box in an [`Array`]: a `Range<usize>`, or one for each axis as `[Range<usize>; N]` or
/// `&[Range<usize>]`. Its elements are in row-major order.
pub trait Tile: PerAxis<Range<usize>> {}

impl Tile for Range<usize> {}
impl<const N: usize> Tile for [Range<usize>; N] {}
impl Tile for &[Range<usize>] {}

/// Elements of `T` along one or more axes, dealt to the ranks of a group. Any rank or thread reads
/// and writes any of them at any time, with no epoch.
///
/// - A write returns once it has copied its data. It is visible after [`flush`](Self::flush), and
///   every rank's writes are after [`sync`](Self::sync).
/// - A read returns a [`Request`], to wait for or to `.await`.
/// - Accumulates and scatters are atomic per element, and those of one rank apply in order. Where a
///   put or a read races with a write, the bytes are an unspecified mix.
/// - One bad index refuses the whole call, and the error names it.
///
/// Dropping an array never waits for another rank, so its memory stays reserved. Call
/// [`free`](Self::free).
///
/// ```
/// # onesided::run(|world| {
/// use onesided::{Distribution, Op};
///
/// let counts = world.array::<usize>(1000, Distribution::Cyclic)?;
/// counts.scatter(&[7, 999, 7], &[1, 1, 1], Op::Sum)?;
/// counts.sync()?;
/// assert_eq!(counts.gather(&[7, 8])?.wait()?, [2 * world.size(), 0]);
/// counts.free()
/// # }).unwrap();
/// ```
#[must_use = "an array's memory stays reserved unless it is freed"]
pub struct Array<T> {
    pub(super) raw: raw::Array,
    local_tile: Vec<Range<usize>>,
    elements: PhantomData<fn(T) -> T>,
}

impl World {
    /// An [`Array`] of zeros. Collective, with the same arguments on every rank; it fails on all or
    /// on none.
    ///
    /// With several axes, the ranks form a grid that makes their parts as square as it can.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let matrix = world.array::<f64>([300, 200], onesided::Distribution::Block)?;
    /// assert_eq!((matrix.shape(), matrix.len()), (&[300, 200][..], 60_000));
    /// # matrix.free() }).unwrap();
    /// ```
    pub fn array<T: Pod + Send>(
        &self,
        shape: impl Coordinates,
        distribution: Distribution,
    ) -> Result<Array<T>> {
        const { assert!(size_of::<T>() > 0, "an array cannot hold zero-sized elements") };
        bytes_of::<T>(0).map_err(|cause| self.raw.refuse(cause))?;
        let raw =
            raw::Array::create(&self.raw, shape.axes(), distribution, ElementType::of::<T>())?;
        let owned = raw.partition().owned_by(self.rank());
        let local_tile = owned.into_iter().map(|(range, _)| range).collect();
        Ok(Array { raw, local_tile, elements: PhantomData })
    }
}

impl<T: Pod + Send> Array<T> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.partition().shape()
    }

    /// How many elements it has, on all ranks together.
    pub fn len(&self) -> usize {
        self.raw.partition().len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rank that owns the element at `index`, and the element's offset in that rank's part.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let array = world.array::<u8>(100, onesided::Distribution::Cyclic)?;
    /// assert_eq!(array.locate(42)?, (42 % world.size(), 42 / world.size()));
    /// # array.free() }).unwrap();
    /// ```
    #[inline]
    pub fn locate(&self, index: impl Coordinates) -> Result<(usize, usize)> {
        self.raw.partition().locate(index.axes())
    }

    /// Starts to read `tile`, whoever owns it. [`put`](Self::put) has an example.
    pub fn get(&self, tile: impl Tile) -> Result<Request<Vec<T>>> {
        // The error for a bad tile comes from the read, which names the call.
        let len = self.raw.partition().measure(tile.axes()).unwrap_or(0);
        Request::fetch(len, |result| self.raw.get(tile.axes(), result))
    }

    /// Writes `data` over `tile`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let matrix = world.array::<u32>([4, 4], onesided::Distribution::Block)?;
    /// if world.rank() == 0 {
    ///     matrix.put([1..3, 1..3], &[1, 2, 3, 4])?;
    /// }
    /// matrix.sync()?;
    /// assert_eq!(matrix.get([2..3, 0..4])?.wait()?, [0, 3, 4, 0]);
    /// # matrix.free() }).unwrap();
    /// ```
    pub fn put(&self, tile: impl Tile, data: &[T]) -> Result<()> {
        self.raw.put(tile.axes(), cast_slice(data))
    }

    /// Combines `data` into `tile`: `array[i] = op(array[i], data[i])`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::{Distribution, Op};
    ///
    /// let forces = world.array::<f64>(100, Distribution::Block)?;
    /// forces.accumulate(40..60, &[0.5; 20], Op::Sum)?;
    /// # forces.free() }).unwrap();
    /// ```
    pub fn accumulate(&self, tile: impl Tile, data: &[T], op: Op) -> Result<()>
    where
        T: Element,
    {
        self.raw.accumulate(tile.axes(), cast_slice(data), T::ELEMENT, op)
    }

    /// Starts to read the element at each of `indices`. [`Array`] has an example.
    ///
    /// The indices are bucketed by owner. A long list moves a few megabytes at a time, so the call
    /// waits for all but the last of those.
    pub fn gather(&self, indices: &[impl Coordinates]) -> Result<Request<Vec<T>>> {
        Request::fetch(indices.len(), |result| self.raw.gather(indices, result))
    }

    /// Combines each of `values` into the element at its index. Where an index repeats, all its
    /// values apply in order, so with [`Op::Replace`] the last one stays. [`Array`] has an example.
    pub fn scatter(&self, indices: &[impl Coordinates], values: &[T], op: Op) -> Result<()>
    where
        T: Element,
    {
        self.raw.scatter(indices, cast_slice(values), T::ELEMENT, op)
    }

    /// Writes each of `values` over the element at its index: a [`scatter`](Self::scatter) by
    /// [`Op::Replace`] for any type. Of this rank's values for one index, the last stays. Where ranks
    /// race for one, its bytes are an unspecified mix.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let places = world.array::<[f32; 3]>(100, onesided::Distribution::Block)?;
    /// places.scatter_replace(&[world.rank()], &[[0.5, 1.0, 2.0]])?;
    /// places.sync()?;
    /// assert_eq!(places.gather(&[0])?.wait()?, [[0.5, 1.0, 2.0]]);
    /// # places.free() }).unwrap();
    /// ```
    pub fn scatter_replace(&self, indices: &[impl Coordinates], values: &[T]) -> Result<()> {
        self.raw.scatter_replace(indices, cast_slice(values))
    }

    /// As [`scatter`](Self::scatter), and the request gives the value that each element had just
    /// before. A call that fails by a timeout has issued nothing.
    pub fn fetch_and_op(
        &self,
        indices: &[impl Coordinates],
        values: &[T],
        op: Op,
    ) -> Result<Request<Vec<T>>>
    where
        T: Element,
    {
        Request::fetch(indices.len(), |old| {
            self.raw.fetch_and_op(indices, cast_slice(values), (T::ELEMENT, op), old)
        })
    }

    /// [`fetch_and_op`](Self::fetch_and_op) by [`Op::Sum`].
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let tails = world.array::<u64>(8, onesided::Distribution::Cyclic)?;
    /// let slots = tails.fetch_add(&[3, 5, 3], &[1; 3])?.wait()?;
    /// assert!(slots[0] < slots[2]);
    /// # tails.free() }).unwrap();
    /// ```
    pub fn fetch_add(&self, indices: &[impl Coordinates], values: &[T]) -> Result<Request<Vec<T>>>
    where
        T: Element,
    {
        self.fetch_and_op(indices, values, Op::Sum)
    }

    /// Writes each of `new` over the element at its index if that is as `expected`, atomically and in
    /// order. The request gives the value that each element had.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let claims = world.array::<usize>(8, onesided::Distribution::Cyclic)?;
    /// let found = claims.compare_and_swap(&[2, 6], &[0; 2], &[1 + world.rank(); 2])?.wait()?;
    /// let mine = found.iter().filter(|&&claim| claim == 0).count();
    /// assert_eq!(world.allreduce(mine, onesided::Op::Sum)?, 2);
    /// # claims.free() }).unwrap();
    /// ```
    pub fn compare_and_swap(
        &self,
        indices: &[impl Coordinates],
        expected: &[T],
        new: &[T],
    ) -> Result<Request<Vec<T>>>
    where
        T: Integer,
    {
        Request::fetch(indices.len(), |old| {
            self.raw.compare_and_swap(
                indices,
                (cast_slice(expected), cast_slice(new)),
                T::ELEMENT,
                old,
            )
        })
    }

    /// Waits until this rank's writes are visible to all. After a timeout it may be repeated.
    pub fn flush(&self) -> Result<()> {
        self.raw.flush()
    }

    /// Waits until every rank has called it, and all their writes are visible. Collective. After a
    /// timeout it may be repeated.
    pub fn sync(&self) -> Result<()> {
        self.raw.sync()
    }

    /// This rank's part, to copy in and out of at any time. It waits for nothing.
    #[inline]
    pub fn local(&self) -> Segment<'_, T> {
        Segment::local(self.raw.window())
    }

    /// The smallest tile that holds this rank's part. In a [`Block`](Distribution::Block) array,
    /// that is the part.
    pub fn local_tile(&self) -> &[Range<usize>] {
        &self.local_tile
    }

    /// The index of each element of this rank's part, in order. With several axes, an index counts
    /// in row-major order. [`sync_local`](Self::sync_local) has an example.
    pub fn local_indices(&self) -> impl ExactSizeIterator<Item = usize> + use<T> {
        let owned = self.raw.partition().owned_by(self.raw.window().world().rank());
        let axes: Vec<_> = owned.into_iter().zip(self.shape().to_vec()).rev().collect();
        (0..self.local().len()).map(move |mut offset| {
            let (mut index, mut stride) = (0, 1);
            for ((range, step), len) in &axes {
                let count = range.len().div_ceil(*step);
                index += (range.start + offset % count * step) * stride;
                (offset, stride) = (offset / count, stride * len);
            }
            index
        })
    }

    /// Frees the array. Collective. After an error, the memory stays reserved as if the array were
    /// dropped.
    pub fn free(self) -> Result<()> {
        // SAFETY: this call has the only handle, and segments borrow it.
        unsafe { self.raw.free() }
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("shape", &self.raw.partition().shape())
            .finish_non_exhaustive()
    }
}
