//! An array's local tile as a view of the `ndarray` crate.

use bytemuck::Pod;
use ndarray::{ArrayViewMut, Dimension};

use super::Array;
use crate::Result;
use crate::error::error;

impl<T: Pod + Send> Array<T> {
    /// [`sync_local`](Self::sync_local) with this rank's part as a view that has the array's axes. It
    /// needs the feature `ndarray`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut matrix = world.array::<usize>([6, 4], onesided::Distribution::Block)?;
    /// let top = matrix.local_tile()[0].start;
    /// matrix.sync_local_view(|mut tile: ndarray::ArrayViewMut2<usize>| {
    ///     tile.indexed_iter_mut().for_each(|((row, _), cell)| *cell = top + row)
    /// })?;
    /// assert_eq!(matrix.get([4..6, 3..4])?.wait()?, [4, 5]);
    /// # matrix.free() }).unwrap();
    /// ```
    pub fn sync_local_view<D: Dimension, R>(
        &mut self,
        body: impl FnOnce(ArrayViewMut<T, D>) -> R,
    ) -> Result<R> {
        let world = self.raw.window().world();
        let owned = self.raw.partition().owned_by(world.rank());
        if let Some(axes) = D::NDIM.filter(|&axes| axes != owned.len()) {
            let shape = self.shape();
            let cause =
                error!(Layout, "a view of {axes} axes cannot show an array of shape {shape:?}");
            return Err(world.refuse(cause));
        }
        let mut shape = D::zeros(owned.len());
        for (axis, (range, step)) in owned.into_iter().enumerate() {
            shape[axis] = range.len().div_ceil(step);
        }
        self.sync_local(|mine| {
            body(ArrayViewMut::from_shape(shape, mine).expect("a part is a box"))
        })
    }
}
