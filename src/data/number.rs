//! The reductions on single values, and the number types that Rust lacks.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

/// One reduction on values of type `T`. Implemented by a marker type, so that it inlines.
pub(super) trait Combine<T> {
    fn combine(target: T, origin: T) -> T;
}

macro_rules! reductions {
    ($($name:ident where ($($bounds:tt)+) |$target:ident, $origin:ident| $result:expr;)*) => {$(
        pub(super) struct $name;

        impl<T: $($bounds)+> Combine<T> for $name {
            #[inline(always)]
            fn combine($target: T, $origin: T) -> T {
                $result
            }
        }
    )*};
}

reductions! {
    Sum where (Add<Output = T>) |a, b| a + b;
    Product where (Mul<Output = T>) |a, b| a * b;
    Min where (PartialOrd) |a, b| if b < a { b } else { a };
    Max where (PartialOrd) |a, b| if b > a { b } else { a };
    All where (Truth) |a, b| T::from(a.is_true() & b.is_true());
    Any where (Truth) |a, b| T::from(a.is_true() | b.is_true());
    Odd where (Truth) |a, b| T::from(a.is_true() ^ b.is_true());
    And where (BitAnd<Output = T>) |a, b| a & b;
    Or where (BitOr<Output = T>) |a, b| a | b;
    Xor where (BitXor<Output = T>) |a, b| a ^ b;
}

/// An integer read as C reads it in a condition.
pub(super) trait Truth: Copy + PartialEq + From<bool> {
    #[inline(always)]
    fn is_true(self) -> bool {
        self != Self::from(false)
    }
}

impl<T: Copy + PartialEq + From<bool>> Truth for T {}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T> {
    re: T,
    im: T,
}

impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Mul for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

/// C's `long double`. A result keeps the padding bytes of its left operand.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LongDouble(pub [u8; 16]);

// Defined in long_double.c; they touch nothing but their arguments.
unsafe extern "C" {
    safe fn onesided_long_double_add(a: &mut LongDouble, b: &LongDouble);
    safe fn onesided_long_double_sub(a: &mut LongDouble, b: &LongDouble);
    safe fn onesided_long_double_mul(a: &mut LongDouble, b: &LongDouble);
    safe fn onesided_long_double_compare(a: &LongDouble, b: &LongDouble) -> c_int;
    pub(super) safe fn onesided_long_double_from(a: &mut LongDouble, value: f64);
    safe fn onesided_long_double_round(a: &LongDouble) -> f64;
}

impl From<f64> for LongDouble {
    fn from(value: f64) -> Self {
        let mut wide = Self([0; 16]);
        onesided_long_double_from(&mut wide, value);
        wide
    }
}

impl From<LongDouble> for f64 {
    fn from(value: LongDouble) -> Self {
        onesided_long_double_round(&value)
    }
}

macro_rules! long_double_operators {
    ($($operator:ident::$method:ident = $function:ident;)*) => {$(
        impl $operator for LongDouble {
            type Output = Self;

            fn $method(mut self, other: Self) -> Self {
                $function(&mut self, &other);
                self
            }
        }
    )*};
}

long_double_operators! {
    Add::add = onesided_long_double_add;
    Sub::sub = onesided_long_double_sub;
    Mul::mul = onesided_long_double_mul;
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = onesided_long_double_compare(self, other);
        (order != 2).then(|| order.cmp(&0))
    }
}
