//! The types that an accumulate works on, and its reductions.

/// Declares a `u8` enum together with the list of its variants, which decodes it.
macro_rules! coded_enum {
    ($(#[$outer:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$outer])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// The inverse of `as u8`.
            #[doc(hidden)]
            #[inline]
            pub fn from_code(code: u8) -> Option<Self> {
                Self::ALL.get(usize::from(code)).copied()
            }
        }
    };
}

coded_enum! {
    /// The type of the values that an accumulate combines.
    ///
    /// An `*Index` type is C's `struct { T value; int index; }` without its tail padding.
    Element {
        /// `i8`
        I8,
        /// `i16`
        I16,
        /// `i32`
        I32,
        /// `i64`
        I64,
        /// `i128`
        I128,
        /// `u8`, and untyped bytes.
        U8,
        /// `u16`
        U16,
        /// `u32`
        U32,
        /// `u64`
        U64,
        /// `u128`
        U128,
        /// `f32`
        F32,
        /// `f64`
        F64,
        /// C's `long double`, in 16 bytes.
        LongDouble,
        /// Two `f32`: the real part, then the imaginary.
        ComplexF32,
        /// Two `f64`: the real part, then the imaginary.
        ComplexF64,
        /// Two `long double`: the real part, then the imaginary.
        ComplexLongDouble,
        /// One byte, true unless zero.
        Bool,
        /// An `f32` and its index.
        F32Index,
        /// An `f64` and its index.
        F64Index,
        /// An `i16` and its index. No reduction writes the two bytes between them.
        I16Index,
        /// An `i32` and its index.
        I32Index,
        /// An `i64` and its index.
        I64Index,
        /// A `long double` and its index.
        LongDoubleIndex,
        /// A value and its index, both `f32`: Fortran's `MPI_2REAL`.
        F32Pair,
        /// A value and its index, both `f64`: Fortran's `MPI_2DOUBLE_PRECISION`.
        F64Pair,
        /// IEEE 754's float of 16 bits.
        F16,
        /// bfloat16: the upper half of an `f32`.
        Bf16,
        /// A float of 8 bits, in any format. It can be replaced and read, but not computed with.
        F8,
    }
}

coded_enum! {
    /// How an accumulate combines each of its elements with the target's.
    #[non_exhaustive]
    Op {
        /// The sum, of integers, reals or complex numbers. Integers wrap.
        Sum,
        /// The product, of integers, reals or complex numbers. Integers wrap.
        Product,
        /// The lesser integer or real. If either is NaN, the target stays as it is.
        Min,
        /// The greater integer or real. If either is NaN, the target stays as it is.
        Max,
        /// 1 if both integers or booleans are nonzero, else 0.
        LogicalAnd,
        /// 1 if either integer or boolean is nonzero, else 0.
        LogicalOr,
        /// 1 if just one of the integers or booleans is nonzero, else 0.
        LogicalXor,
        /// Bitwise and, of integers.
        BitAnd,
        /// Bitwise or, of integers.
        BitOr,
        /// Bitwise exclusive or, of integers.
        BitXor,
        /// The value-index pair with the lesser value; of equal values, the lesser index.
        MinLoc,
        /// The value-index pair with the greater value; of equal values, the lesser index.
        MaxLoc,
        /// The origin's element: an atomic put.
        Replace,
        /// The target's element: in a fetching call, an atomic get.
        NoOp,
    }
}

impl Element {
    /// The bytes that one element takes in a transfer.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::F8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::F32Index | Self::I16Index | Self::I32Index | Self::F32Pair => 8,
            Self::F64Index | Self::I64Index => 12,
            Self::I128 | Self::U128 | Self::LongDouble | Self::ComplexF64 | Self::F64Pair => 16,
            Self::LongDoubleIndex => 20,
            Self::ComplexLongDouble => 32,
        }
    }

    /// Whether this is a signed or unsigned integer.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 <= Self::U128 as u8
    }
}
