//! The ways to write an index.

/// An index into an array, or an array's shape: a `usize`, or one for each axis as `[usize; N]` or
/// `&[usize]`.
///
/// In an array of several axes, a lone `usize` counts the elements in row-major order.
pub trait Coordinates: sealed::Numbers {}

pub(crate) mod sealed {
    pub trait Numbers: Clone {
        fn numbers(&self) -> &[usize];
    }
}

macro_rules! coordinates {
    ($([$($generics:tt)*] $type:ty => $numbers:expr;)*) => {$(
        impl<$($generics)*> Coordinates for $type {}

        impl<$($generics)*> sealed::Numbers for $type {
            #[inline(always)]
            fn numbers(&self) -> &[usize] {
                $numbers(self)
            }
        }
    )*};
}

coordinates! {
    [] usize => std::slice::from_ref;
    [const N: usize] [usize; N] => Self::as_slice;
    [] &[usize] => Clone::clone;
}
