//! The sizes of keys and values. Where they are constants, a key is compared or copied without a call.

use std::marker::PhantomData;

/// The bytes of a map's keys and values.
pub trait Sizes: Copy {
    /// Those of a key.
    fn key(self) -> usize;

    /// Those of a value.
    fn value(self) -> usize;

    /// Those of both.
    #[inline(always)]
    fn slot(self) -> usize {
        self.key() + self.value()
    }
}

/// Sizes that are known only at run time.
impl Sizes for (usize, usize) {
    #[inline(always)]
    fn key(self) -> usize {
        self.0
    }

    #[inline(always)]
    fn value(self) -> usize {
        self.1
    }
}

/// The sizes of two types.
impl<K, V> Sizes for PhantomData<(K, V)> {
    #[inline(always)]
    fn key(self) -> usize {
        size_of::<K>()
    }

    #[inline(always)]
    fn value(self) -> usize {
        size_of::<V>()
    }
}
