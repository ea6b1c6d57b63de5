//! The types that accumulates work on.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;

use crate::{data, raw};

mod sealed {
    pub trait Coded {
        const ELEMENT: crate::raw::Element;
    }
}

/// A type that accumulates and atomics work on. Put and get take any [`Pod`] type.
///
/// Every element takes [`Replace`](crate::Op::Replace) and [`NoOp`](crate::Op::NoOp), and:
///
/// | element | reductions |
/// |---|---|
/// | integers | sum, product, min, max, logical, bitwise |
/// | `f32`, `f64`, [`LongDouble`] | sum, product, min, max |
/// | [`Complex`] of those | sum, product |
/// | [`f16`](struct@crate::f16), [`bf16`](crate::bf16) | sum, product, min, max |
/// | [`Bool`] | logical |
/// | [`ValueIndex`] | min-loc, max-loc |
///
/// ```
/// use onesided::{Element, Epoch, Op, Result};
///
/// fn atomic_read<T: Element>(epoch: &Epoch<T>, rank: usize, offset: usize) -> Result<T> {
///     epoch.fetch_and_op(T::zeroed(), rank, offset, Op::NoOp)
/// }
/// ```
pub trait Element: Pod + Send + Sync + sealed::Coded {}

/// An [`Element`] that [`compare_and_swap`](super::Epoch::compare_and_swap) works on: an integer
/// or a [`Bool`].
pub trait Integer: Element {}

macro_rules! elements {
    ($($type:ty => $element:expr,)*) => {$(
        impl Element for $type {}

        impl sealed::Coded for $type {
            const ELEMENT: raw::Element = {
                use raw::Element::*;
                assert!($element.size() == size_of::<$type>());
                $element
            };
        }
    )*};
}

macro_rules! integers {
    ($($type:ty => $element:expr,)*) => {
        elements!($($type => $element,)*);
        $(impl Integer for $type {})*
    };
}

integers! {
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, i128 => I128, isize => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, u128 => U128, usize => U64,
    self::Bool => Bool,
}

elements! {
    half::f16 => F16,
    half::bf16 => Bf16,
    f32 => F32,
    f64 => F64,
    self::LongDouble => LongDouble,
    Complex<f32> => ComplexF32,
    Complex<f64> => ComplexF64,
    Complex<self::LongDouble> => ComplexLongDouble,
    ValueIndex<f32> => F32Index,
    ValueIndex<f64> => F64Index,
    ValueIndex<i32> => I32Index,
    ValueIndex<i64> => I64Index,
    ValueIndex<self::LongDouble> => LongDoubleIndex,
}

/// A boolean in one byte, true unless zero. Rust's `bool` cannot hold whatever a peer writes.
///
/// ```
/// # onesided::run(|world| {
/// use onesided::{Bool, Op};
///
/// let mut found = world.allocate::<Bool>(1)?;
/// let mine = [Bool::from(world.rank() == 0)];
/// found.fence(|epoch| epoch.accumulate(&mine, 0, 0, Op::LogicalOr))?;
/// assert_eq!(bool::from(found.local().load(0)?), world.rank() == 0);
/// # found.free() }).unwrap();
/// ```
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

impl PartialEq for Bool {
    fn eq(&self, other: &Self) -> bool {
        bool::from(*self) == bool::from(*other)
    }
}

impl Eq for Bool {}

impl fmt::Debug for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bool::from(*self).fmt(f)
    }
}

/// C's `long double`. Accumulates compute in its full precision.
///
/// ```
/// use onesided::LongDouble;
///
/// assert_eq!(LongDouble::from(0.1).to_f64(), 0.1);
/// ```
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct LongDouble(u128);

impl LongDouble {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        self.number().into()
    }

    fn number(self) -> data::LongDouble {
        data::LongDouble(self.0.to_ne_bytes())
    }
}

impl From<f64> for LongDouble {
    fn from(value: f64) -> Self {
        Self(u128::from_ne_bytes(data::LongDouble::from(value).0))
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}

impl fmt::Debug for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_f64().fmt(f)
    }
}

/// A value and where it came from, for [`MinLoc`](crate::Op::MinLoc) and
/// [`MaxLoc`](crate::Op::MaxLoc). `V` is `f32`, `f64`, `i32`, `i64` or [`LongDouble`].
///
/// ```
/// # onesided::run(|world| {
/// use onesided::{Op, ValueIndex};
///
/// let mut best = world.expose(vec![ValueIndex::new(f64::INFINITY, -1)])?;
/// let mine = [ValueIndex::new(1.0 + world.rank() as f64, world.rank() as i32)];
/// best.fence(|epoch| epoch.accumulate(&mine, 0, 0, Op::MinLoc))?;
/// if world.rank() == 0 {
///     assert_eq!(best.local().load(0)?.index(), 0);
/// }
/// # best.free() }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct ValueIndex<V> {
    value: V,
    index: i32,
}

impl<V: Copy> ValueIndex<V> {
    /// Pairs `value` with `index`.
    pub const fn new(value: V, index: i32) -> Self {
        Self { value, index }
    }

    /// The value.
    pub const fn value(self) -> V {
        self.value
    }

    /// The index.
    pub const fn index(self) -> i32 {
        self.index
    }
}
