//! Reductions, broadcast, gathers and all-to-all.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{Element, World};
use crate::Result;
use crate::error::error;
use crate::raw::{ElementType, Op};

/// What a reduction takes and gives back: one [`Element`], an array or `Vec` of them, or a mutable
/// reference to a slice, array or `Vec`. Several are reduced element by element, in place.
pub trait Values: sealed::Elements {}

mod sealed {
    pub trait Elements {
        type Element: super::Element;

        fn elements(&mut self) -> &mut [Self::Element];
    }
}

macro_rules! values {
    ($([$($generics:tt)*] $type:ty => $elements:expr;)*) => {$(
        impl<T: Element, $($generics)*> Values for $type {}

        impl<T: Element, $($generics)*> sealed::Elements for $type {
            type Element = T;

            #[inline]
            fn elements(&mut self) -> &mut [T] {
                $elements(self)
            }
        }
    )*};
}

values! {
    [] T => std::slice::from_mut;
    [const N: usize] [T; N] => AsMut::as_mut;
    [] Vec<T> => AsMut::as_mut;
    [] &mut [T] => AsMut::as_mut;
    [const N: usize] &mut [T; N] => AsMut::as_mut;
    [] &mut Vec<T> => AsMut::as_mut;
}

fn untyped<T: Element>(elements: &mut [T]) -> (&mut [u8], crate::raw::Element) {
    (cast_slice_mut(elements), T::ELEMENT)
}

/// # Collectives
///
/// Every rank of the group makes the same call, with the same type, operation, root and, unless the
/// name ends in `v`, count. Where they differ, the call fails on all, and the group stays in step.
///
/// A reduction takes any [`Op`] that is defined on its elements, except `Replace` and `NoOp`. Its
/// order depends only on the group, its hosts and the length, so its rounding is repeatable.
impl World {
    /// Combines the `values` of all ranks, and gives each the same result.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// use onesided::Op;
    ///
    /// assert_eq!(world.allreduce(1, Op::Sum)?, world.size());
    /// let [low, high] = world.allreduce([-0.5, 2.0], Op::Max)?;
    /// let mut gradient = vec![0.25_f32; 1000];
    /// world.allreduce(&mut gradient, Op::Sum)?;
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn allreduce<V: Values>(&self, mut values: V, op: Op) -> Result<V> {
        let (data, element) = untyped(values.elements());
        self.raw.allreduce(data, element, op).map(|()| values)
    }

    /// Combines the `values` of all ranks. Only `root` gets the result.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// if let Some(last) = world.reduce(world.rank(), onesided::Op::Max, 0)? {
    ///     assert_eq!(last, world.size() - 1);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn reduce<V: Values>(&self, mut values: V, op: Op, root: usize) -> Result<Option<V>> {
        let (data, element) = untyped(values.elements());
        self.raw.reduce(data, element, op, root)?;
        Ok((self.rank() == root).then_some(values))
    }

    /// Combines the `values` of the ranks up to and including this one.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let rows = 10;
    /// let first_row = world.scan(rows, onesided::Op::Sum)? - rows;
    /// assert_eq!(first_row, 10 * world.rank());
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn scan<V: Values>(&self, mut values: V, op: Op) -> Result<V> {
        let (data, element) = untyped(values.elements());
        self.raw.scan(data, element, op).map(|()| values)
    }

    /// Copies `root`'s `data` over every other rank's, which has the same length.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let mut shape = if world.rank() == 0 { [640, 480] } else { [0_u32; 2] };
    /// world.broadcast(&mut shape, 0)?;
    /// assert_eq!(shape, [640, 480]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.raw.broadcast(cast_slice_mut(data), root, ElementType::of::<T>())
    }

    /// Every rank's `value`, in rank order.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let ranks = world.allgather(world.rank())?;
    /// assert!(ranks.into_iter().eq(0..world.size()));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn allgather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let values = self.raw.allgather(bytemuck::bytes_of(&value), ElementType::of::<T>())?;
        let decode = |(rank, bytes): (usize, &Vec<u8>)| {
            bytemuck::try_pod_read_unaligned(bytes).map_err(|_| {
                let (theirs, mine) = (bytes.len(), size_of::<T>());
                error!(Type, "allgather: rank {rank} gave {theirs} bytes, and this rank {mine}")
            })
        };
        values.iter().enumerate().map(decode).collect()
    }

    /// Every rank's `value`, in rank order. Only `root` gets them.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// if let Some(ranks) = world.gather(world.rank(), 0)? {
    ///     assert!(ranks.into_iter().eq(0..world.size()));
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn gather<T: Pod>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let mut all = vec![value; if self.rank() == root { self.size() } else { 0 }];
        let (mine, of) = (bytemuck::bytes_of(&value), ElementType::of::<T>());
        self.raw.gather(mine, cast_slice_mut(&mut all), root, of)?;
        Ok((self.rank() == root).then_some(all))
    }

    /// Every rank's `values`, which may differ in length, in rank order. Only `root` gets them.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let line = format!("rank {} is done\n", world.rank());
    /// if let Some(lines) = world.gatherv(line.as_bytes(), 0)? {
    ///     print!("{}", String::from_utf8_lossy(&lines.concat()));
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn gatherv<T: Pod>(&self, values: &[T], root: usize) -> Result<Option<Vec<Vec<T>>>> {
        let all = self.raw.gatherv(values, Some(root), ElementType::of::<T>())?;
        Ok((self.rank() == root).then_some(all))
    }

    /// Every rank's `values`, which may differ in length, in rank order.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let all = world.allgatherv(&vec![7_u8; world.rank()])?;
    /// assert!(all.iter().map(Vec::len).eq(0..world.size()));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn allgatherv<T: Pod>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        self.raw.gatherv(values, None, ElementType::of::<T>())
    }

    /// Cuts `data` into an equal part for each rank, and fills `result`, which is as long, with the
    /// parts that the ranks have for this one.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let mut senders = vec![0; world.size()];
    /// world.alltoall(&vec![world.rank(); world.size()], &mut senders)?;
    /// assert!(senders.into_iter().eq(0..world.size()));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn alltoall<T: Pod>(&self, data: &[T], result: &mut [T]) -> Result<()> {
        self.raw.alltoall(cast_slice(data), cast_slice_mut(result), ElementType::of::<T>())
    }

    /// Sends `parts[rank]` to each rank, and returns what each has sent to this one. The parts may
    /// have any lengths, which the receivers need not know.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let mut buckets = vec![Vec::new(); world.size()];
    /// (0..100).for_each(|key: usize| buckets[key % world.size()].push(key));
    /// let mine = world.alltoallv(&buckets)?.concat();
    /// assert!(mine.iter().all(|key| key % world.size() == world.rank()));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn alltoallv<T: Pod>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let parts: Vec<&[T]> = parts.iter().map(AsRef::as_ref).collect();
        self.raw.alltoallv(&parts, ElementType::of::<T>())
    }
}
