//! Patterns of elements, and their places in a window or a buffer.

use std::fmt;
use std::marker::PhantomData;

use crate::Result;
use crate::error::error;
use crate::raw::{self, Shape};

/// A pattern of elements that are not side by side, as an MPI derived datatype is.
///
/// All its numbers count elements, and offsets and strides may be negative. An operation pairs
/// the elements of its two sides in order, so their layouts may differ but their lengths may not.
/// A regular layout stays a few numbers, in memory and on the network, and clones are cheap.
///
/// [`at`](Self::at) places it in the target's memory, and [`Place::of`] in a buffer:
///
/// ```
/// # onesided::run(|world| {
/// use onesided::Layout;
///
/// let column = Layout::strided(3, 1, 3)?;
/// let matrix = [1, 2, 3, 4, 5, 6, 7, 8, 9];
/// let mut window = world.allocate::<u32>(9)?;
/// window.fence(|epoch| epoch.put(column.at(2).of(&matrix), world.rank(), column.at(0)))?;
/// assert_eq!(window.local().to_vec(), [3, 0, 0, 6, 0, 0, 9, 0, 0]);
/// # window.free() }).unwrap();
/// ```
#[derive(Clone)]
pub struct Layout<T> {
    raw: raw::Layout,
    elements: PhantomData<fn(T) -> T>,
}

impl<T> Layout<T> {
    /// `len` elements side by side.
    ///
    /// ```
    /// assert_eq!(onesided::Layout::<f64>::contiguous(5)?.len(), 5);
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn contiguous(len: usize) -> Result<Self> {
        Self::strided(1, len, 0)
    }

    /// `count` blocks of `len` elements, each starting `stride` elements after the one before.
    pub fn strided(count: usize, len: usize, stride: isize) -> Result<Self> {
        raw::Layout::strided(count, len, Self::bytes(stride)?, &Self::element()?).map(Self::new)
    }

    /// The box of `subsizes` at `starts`, in a row-major array of `sizes`.
    ///
    /// ```
    /// let interior = onesided::Layout::<f64>::subarray(&[10, 10], &[8, 8], &[1, 1])?;
    /// assert_eq!(interior.len(), 64);
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn subarray(sizes: &[usize], subsizes: &[usize], starts: &[usize]) -> Result<Self> {
        raw::Layout::subarray(sizes, subsizes, starts, &Self::element()?).map(Self::new)
    }

    /// Blocks given as `(offset, len)`, in that order.
    ///
    /// ```
    /// let neighbours = onesided::Layout::<f64>::indexed([(-10, 1), (-1, 3), (10, 1)])?;
    /// assert_eq!(neighbours.len(), 5);
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn indexed(blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        let blocks = blocks.into_iter().map(|(offset, len)| Ok((Self::bytes(offset)?, len)));
        raw::Layout::indexed(blocks.collect::<Result<Vec<_>>>()?, &Self::element()?).map(Self::new)
    }

    /// Other layouts given as `(offset, layout)`, in that order.
    ///
    /// ```
    /// use onesided::Layout;
    ///
    /// let column = Layout::<f64>::strided(10, 1, 10)?;
    /// let sides = Layout::composite([(0, &column), (9, &column)])?;
    /// assert_eq!(sides.len(), 20);
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn composite<'a>(parts: impl IntoIterator<Item = (isize, &'a Self)>) -> Result<Self>
    where
        T: 'a,
    {
        let parts =
            parts.into_iter().map(|(offset, part)| Ok((Self::bytes(offset)?, 1, part.raw.clone())));
        raw::Layout::composite(parts.collect::<Result<Vec<_>>>()?).map(Self::new)
    }

    /// `count` copies of this layout, each starting `stride` elements after the one before.
    ///
    /// ```
    /// let column = onesided::Layout::<f64>::strided(10, 1, 10)?;
    /// let transposed = column.repeat(10, 1)?;
    /// assert_eq!(transposed.len(), 100);
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        raw::Layout::strided(count, 1, Self::bytes(stride)?, &self.raw).map(Self::new)
    }

    /// How many elements it covers.
    pub fn len(&self) -> usize {
        self.raw.size() / size_of::<T>()
    }

    /// Whether it covers no elements.
    pub fn is_empty(&self) -> bool {
        self.raw.size() == 0
    }

    /// This layout, with its own offsets counted from `offset`.
    #[inline]
    pub fn at(&self, offset: usize) -> Place<'_, T> {
        Place { offset, layout: Some(self) }
    }

    fn new(raw: raw::Layout) -> Self {
        Self { raw, elements: PhantomData }
    }

    fn element() -> Result<raw::Layout> {
        const { assert!(size_of::<T>() > 0, "a layout cannot hold zero-sized elements") };
        raw::Layout::bytes(size_of::<T>())
    }

    fn bytes(elements: isize) -> Result<isize> {
        let size = size_of::<T>();
        elements.checked_mul(size.cast_signed()).ok_or_else(|| {
            error!(Layout, "an offset of {elements} elements of {size} bytes overflows")
        })
    }
}

impl<T> fmt::Debug for Layout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// Where an operation lands: an offset in elements, or a [`Layout`] [`at`](Layout::at) one.
///
/// A bare `usize` converts to it, and stands for as many adjacent elements as the buffer has.
#[derive(Clone, Copy, Debug)]
pub struct Place<'layout, T> {
    pub(super) offset: usize,
    layout: Option<&'layout Layout<T>>,
}

impl<'layout, T> Place<'layout, T> {
    /// These elements of `buffer`, to stand in for the whole of it in an operation.
    #[inline]
    pub fn of<B>(self, buffer: B) -> View<'layout, T, B> {
        View { place: self, buffer }
    }

    /// What the layout covers, if there is one.
    #[inline]
    pub(super) fn shape(&self) -> Option<Result<Shape<'layout>>> {
        self.layout.map(|layout| Shape::repeat(&layout.raw, 1))
    }
}

impl<T> From<usize> for Place<'_, T> {
    #[inline]
    fn from(offset: usize) -> Self {
        Self { offset, layout: None }
    }
}

/// Some elements of a buffer, from [`Place::of`]. [`Layout`] has an example.
#[derive(Clone, Copy, Debug)]
pub struct View<'layout, T, B> {
    pub(super) place: Place<'layout, T>,
    pub(super) buffer: B,
}
