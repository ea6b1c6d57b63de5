//! The loops that reduce, compiled once per instruction set and chosen at run time.

use std::num::Wrapping;

use super::copy::{copy, load, store};
use super::isa::Isa;
use super::number::{All, And, Any, Combine, Max, Min, Odd, Or, Product, Sum, Xor};
use super::number::{Complex, LongDouble};
use super::{Element, Op};

/// Sets `target[i] = op(target[i], origin[i])` for the whole elements in `bytes`.
///
/// The pointers may have any alignment, and must be valid for `bytes`.
pub(crate) type Kernel = unsafe fn(target: *mut u8, origin: *const u8, bytes: usize);

impl Isa {
    #[inline]
    pub(super) fn kernel(self, element: Element, op: Op) -> Option<Kernel> {
        KERNELS[self as usize][element as usize][op as usize]
    }

    /// The loop that applies `C` to values of type `T`, in this instruction set's vectors.
    const fn vectorised<T: Copy, C: Combine<T>>(self) -> Kernel {
        match self {
            Self::Baseline => baseline::<T, C>,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => avx2::<T, C>,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => avx512::<T, C>,
        }
    }
}

/// The fastest kernel that this CPU can run, or `None` if `op` is not defined on `element`.
#[inline]
pub(crate) fn kernel(element: Element, op: Op) -> Option<Kernel> {
    Isa::widest().kernel(element, op)
}

impl Element {
    /// Whether MPI defines `op` on this type.
    #[inline]
    pub fn supports(self, op: Op) -> bool {
        Isa::Baseline.kernel(self, op).is_some()
    }
}

/// Runs the [`Kernel`] of a supported pair. The commonest single words need no call.
///
/// # Safety
/// Both pointers are valid for `bytes`.
#[inline(always)]
pub(crate) unsafe fn reduce(
    element: Element,
    op: Op,
    target: *mut u8,
    origin: *const u8,
    bytes: usize,
) {
    use Element::{F32, F64, I16Index, I32, I64, U32, U64};
    debug_assert!(element.supports(op));
    // SAFETY: each arm touches at most `bytes` of both buffers.
    unsafe {
        match (op, element, bytes) {
            (Op::Sum, F64, 8) => combine::<f64, Sum>(target, origin),
            (Op::Sum, I64 | U64, 8) => combine::<Wrapping<u64>, Sum>(target, origin),
            (Op::Sum, F32, 4) => combine::<f32, Sum>(target, origin),
            (Op::Sum, I32 | U32, 4) => combine::<Wrapping<u32>, Sum>(target, origin),
            (Op::Replace, _, _) if element != I16Index => copy(target, origin, bytes),
            (Op::NoOp, _, _) => {}
            _ => kernel(element, op).into_iter().for_each(|run| run(target, origin, bytes)),
        }
    }
}

/// [`reduce`] on slices of one length.
#[inline]
pub(crate) fn reduce_slice(element: Element, op: Op, target: &mut [u8], origin: &[u8]) {
    assert_eq!(target.len(), origin.len());
    // SAFETY: both slices have this many bytes.
    unsafe { reduce(element, op, target.as_mut_ptr(), origin.as_ptr(), origin.len()) }
}

#[inline(always)]
pub(super) unsafe fn combine<T, C: Combine<T>>(target: *mut u8, origin: *const u8) {
    // SAFETY: the caller's pointers are valid for a `T`.
    unsafe { store(target, C::combine(load(target), load(origin))) }
}

/// Defines the same loop under each set of CPU features, for the compiler to vectorise.
macro_rules! loops {
    ($($(#[$attribute:meta])* $name:ident;)*) => {$(
        $(#[$attribute])*
        unsafe fn $name<T, C: Combine<T>>(target: *mut u8, origin: *const u8, bytes: usize) {
            for index in 0..bytes / size_of::<T>() {
                let at = index * size_of::<T>();
                // SAFETY: the element at `at` lies within `bytes`.
                unsafe { combine::<T, C>(target.add(at), origin.add(at)) }
            }
        }
    )*};
}

loops! {
    baseline;
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    avx2;
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
    avx512;
}

/// Overwrites the value-index pairs that lose under the [`Op`] numbered `OP`, field by field.
unsafe fn locate<V: PartialOrd, I: PartialOrd, const OP: u8>(
    target: *mut u8,
    origin: *const u8,
    bytes: usize,
) {
    let index_at = size_of::<V>().next_multiple_of(align_of::<I>());
    let size = index_at + size_of::<I>();
    for at in (0..bytes / size).map(|pair| pair * size) {
        // SAFETY: the pair at `at` lies within `bytes`.
        unsafe {
            let (ours, theirs) = (target.add(at), origin.add(at));
            let (old, new) = (load::<V>(ours), load::<V>(theirs));
            let index = load::<I>(theirs.add(index_at));
            let wins = OP == Op::Replace as u8
                || if OP == Op::MinLoc as u8 { new < old } else { new > old }
                || (new == old && index < load(ours.add(index_at)));
            if wins {
                store(ours, new);
                store(ours.add(index_at), index);
            }
        }
    }
}

/// Expands to the kernel for `$op` among those listed, each made by `$make::<Type, Reduction>`.
macro_rules! choose {
    ($op:ident, $make:ident: $($case:ident => $type:ty, $reduction:ty;)*) => {
        match $op {
            $(Op::$case => Some($make!($type, $reduction)),)*
            _ => None,
        }
    };
}

const fn select(isa: Isa, element: Element, op: Op) -> Option<Kernel> {
    macro_rules! vector {
        ($type:ty, $reduction:ty) => {
            isa.vectorised::<$type, $reduction>()
        };
    }
    // For the types that gain nothing from wider vectors.
    macro_rules! scalar {
        ($type:ty, $reduction:ty) => {
            baseline::<$type, $reduction> as Kernel
        };
    }
    macro_rules! widened {
        ($type:ty, $reduction:ty) => {
            super::halves::reduce::<$type, $reduction> as Kernel
        };
    }
    // Only order depends on the sign, so the other kernels serve two types each.
    macro_rules! integer {
        ($make:ident, $type:ty, $bits:ty) => {
            choose! { op, $make:
                Sum => Wrapping<$bits>, Sum; Product => Wrapping<$bits>, Product;
                Min => $type, Min; Max => $type, Max;
                LogicalAnd => $bits, All; LogicalOr => $bits, Any; LogicalXor => $bits, Odd;
                BitAnd => $bits, And; BitOr => $bits, Or; BitXor => $bits, Xor;
            }
        };
    }
    macro_rules! real {
        ($make:ident, $type:ty) => {
            choose! { op, $make:
                Sum => $type, Sum; Product => $type, Product; Min => $type, Min; Max => $type, Max;
            }
        };
    }
    macro_rules! complex {
        ($make:ident, $part:ty) => {
            choose! { op, $make: Sum => $part, Sum; Product => Complex<$part>, Product; }
        };
    }

    match (element, op) {
        (_, Op::NoOp) => Some(|_, _, _| {}),
        (Element::I16Index, Op::Replace) => Some(locate::<i16, i32, { Op::Replace as u8 }>),
        (_, Op::Replace) => Some(copy),
        (Element::I8, _) => integer!(vector, i8, u8),
        (Element::I16, _) => integer!(vector, i16, u16),
        (Element::I32, _) => integer!(vector, i32, u32),
        (Element::I64, _) => integer!(vector, i64, u64),
        (Element::I128, _) => integer!(scalar, i128, u128),
        (Element::U8, _) => integer!(vector, u8, u8),
        (Element::U16, _) => integer!(vector, u16, u16),
        (Element::U32, _) => integer!(vector, u32, u32),
        (Element::U64, _) => integer!(vector, u64, u64),
        (Element::U128, _) => integer!(scalar, u128, u128),
        (Element::F8, _) => None,
        (Element::F16, _) => real!(widened, half::f16),
        (Element::Bf16, _) => real!(widened, half::bf16),
        (Element::F32, _) => real!(vector, f32),
        (Element::F64, _) => real!(vector, f64),
        (Element::LongDouble, _) => real!(scalar, LongDouble),
        (Element::ComplexF32, _) => complex!(vector, f32),
        (Element::ComplexF64, _) => complex!(vector, f64),
        (Element::ComplexLongDouble, _) => complex!(scalar, LongDouble),
        (Element::Bool, _) => {
            choose! { op, vector: LogicalAnd => u8, All; LogicalOr => u8, Any; LogicalXor => u8, Odd; }
        }
        (Element::F32Index, _) => pair::<f32, i32>(op),
        (Element::F64Index, _) => pair::<f64, i32>(op),
        (Element::I16Index, _) => pair::<i16, i32>(op),
        (Element::I32Index, _) => pair::<i32, i32>(op),
        (Element::I64Index, _) => pair::<i64, i32>(op),
        (Element::LongDoubleIndex, _) => pair::<LongDouble, i32>(op),
        (Element::F32Pair, _) => pair::<f32, f32>(op),
        (Element::F64Pair, _) => pair::<f64, f64>(op),
    }
}

const fn pair<V: PartialOrd, I: PartialOrd>(op: Op) -> Option<Kernel> {
    match op {
        Op::MinLoc => Some(locate::<V, I, { Op::MinLoc as u8 }>),
        Op::MaxLoc => Some(locate::<V, I, { Op::MaxLoc as u8 }>),
        _ => None,
    }
}

const OPS: usize = Op::ALL.len();
const ELEMENTS: usize = Element::ALL.len();
const ISAS: usize = Isa::ALL.len();

static KERNELS: [[[Option<Kernel>; OPS]; ELEMENTS]; ISAS] = {
    let mut table = [[[None; OPS]; ELEMENTS]; ISAS];
    let mut cell = 0;
    while cell < ISAS * ELEMENTS * OPS {
        let (isa, element, op) = (cell / OPS / ELEMENTS, cell / OPS % ELEMENTS, cell % OPS);
        table[isa][element][op] = select(Isa::ALL[isa], Element::ALL[element], Op::ALL[op]);
        cell += 1;
    }
    table
};
