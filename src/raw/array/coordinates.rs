//! The ways to write an index.

/// An index into an array, or an array's shape: a `usize`, or one for each axis as `[usize; N]` or
/// `&[usize]`.
///
/// In an array of several axes, a lone `usize` counts the elements in row-major order.
pub trait Coordinates: PerAxis<usize> {}

impl Coordinates for usize {}
impl<const N: usize> Coordinates for [usize; N] {}
impl Coordinates for &[usize] {}

/// One `T`, or one for each axis. Programs cannot name it, so it seals the traits that need it.
pub trait PerAxis<T>: Clone {
    fn axes(&self) -> &[T];
}

macro_rules! per_axis {
    ($([$($generics:tt)*] $type:ty => $axes:expr;)*) => {$(
        impl<T: Clone, $($generics)*> PerAxis<T> for $type {
            #[inline(always)]
            fn axes(&self) -> &[T] {
                $axes(self)
            }
        }
    )*};
}

per_axis! {
    [] T => std::slice::from_ref;
    [const N: usize] [T; N] => Self::as_slice;
    [] &[T] => Clone::clone;
}
