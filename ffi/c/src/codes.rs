//! The constants that C passes for the runtime's enums and flags.
//!
//! They are plain integers, since C may pass any value and a Rust enum may not hold it.

use onesided::raw::{Action, Assert, Element, Hints, Lock, Op};
use onesided::{Error, ErrorKind, Result, Route, WaitMode};

/// The type of the values that an accumulate or atomic works on, such as `ONESIDED_F64`.
pub type onesided_element = u32;
/// `int8_t`.
pub const ONESIDED_I8: onesided_element = 0;
/// `int16_t`.
pub const ONESIDED_I16: onesided_element = 1;
/// `int32_t`.
pub const ONESIDED_I32: onesided_element = 2;
/// `int64_t`.
pub const ONESIDED_I64: onesided_element = 3;
/// `__int128`.
pub const ONESIDED_I128: onesided_element = 4;
/// `uint8_t`, and plain bytes.
pub const ONESIDED_U8: onesided_element = 5;
/// `uint16_t`.
pub const ONESIDED_U16: onesided_element = 6;
/// `uint32_t`.
pub const ONESIDED_U32: onesided_element = 7;
/// `uint64_t`.
pub const ONESIDED_U64: onesided_element = 8;
/// `unsigned __int128`.
pub const ONESIDED_U128: onesided_element = 9;
/// `float`.
pub const ONESIDED_F32: onesided_element = 10;
/// `double`.
pub const ONESIDED_F64: onesided_element = 11;
/// `long double`.
pub const ONESIDED_LONG_DOUBLE: onesided_element = 12;
/// `float _Complex`.
pub const ONESIDED_COMPLEX_F32: onesided_element = 13;
/// `double _Complex`.
pub const ONESIDED_COMPLEX_F64: onesided_element = 14;
/// `long double _Complex`.
pub const ONESIDED_COMPLEX_LONG_DOUBLE: onesided_element = 15;
/// `bool`.
pub const ONESIDED_BOOL: onesided_element = 16;
/// `struct { float value; int index; }`.
pub const ONESIDED_F32_INDEX: onesided_element = 17;
/// `struct { double value; int index; }` without its tail padding: 12 bytes.
pub const ONESIDED_F64_INDEX: onesided_element = 18;
/// `struct { int16_t value; int index; }`. The hole between the two is never written.
pub const ONESIDED_I16_INDEX: onesided_element = 19;
/// `struct { int32_t value; int index; }`.
pub const ONESIDED_I32_INDEX: onesided_element = 20;
/// `struct { int64_t value; int index; }` without its tail padding: 12 bytes.
pub const ONESIDED_I64_INDEX: onesided_element = 21;
/// `struct { long double value; int index; }` without its tail padding: 20 bytes.
pub const ONESIDED_LONG_DOUBLE_INDEX: onesided_element = 22;
/// `struct { float value, index; }`.
pub const ONESIDED_F32_PAIR: onesided_element = 23;
/// `struct { double value, index; }`.
pub const ONESIDED_F64_PAIR: onesided_element = 24;
/// `_Float16`.
pub const ONESIDED_F16: onesided_element = 25;
/// bfloat16: the upper half of a `float`.
pub const ONESIDED_BF16: onesided_element = 26;
/// A float of 8 bits, in any format. Only `ONESIDED_REPLACE` and `ONESIDED_NO_OP` take it.
pub const ONESIDED_F8: onesided_element = 27;

/// How an accumulate combines the origin's value with the target's, such as `ONESIDED_SUM`.
pub type onesided_op = u32;
/// Adds. Integers wrap.
pub const ONESIDED_SUM: onesided_op = 0;
/// Multiplies. Integers wrap.
pub const ONESIDED_PRODUCT: onesided_op = 1;
/// Keeps the smaller.
pub const ONESIDED_MIN: onesided_op = 2;
/// Keeps the larger.
pub const ONESIDED_MAX: onesided_op = 3;
/// Logical and.
pub const ONESIDED_LOGICAL_AND: onesided_op = 4;
/// Logical or.
pub const ONESIDED_LOGICAL_OR: onesided_op = 5;
/// True if exactly one is true.
pub const ONESIDED_LOGICAL_XOR: onesided_op = 6;
/// Bitwise and.
pub const ONESIDED_BIT_AND: onesided_op = 7;
/// Bitwise or.
pub const ONESIDED_BIT_OR: onesided_op = 8;
/// Bitwise exclusive or.
pub const ONESIDED_BIT_XOR: onesided_op = 9;
/// Keeps the smaller value with its index; of equal values, the smaller index.
pub const ONESIDED_MIN_LOC: onesided_op = 10;
/// Keeps the larger value with its index; of equal values, the smaller index.
pub const ONESIDED_MAX_LOC: onesided_op = 11;
/// Stores the origin's value.
pub const ONESIDED_REPLACE: onesided_op = 12;
/// Leaves the target as it is: an atomic read, in a fetching call.
pub const ONESIDED_NO_OP: onesided_op = 13;

/// The kind of a window lock: an `ONESIDED_LOCK_*`.
pub type onesided_lock_kind = u32;
/// A lock that any number of ranks may hold together.
pub const ONESIDED_LOCK_SHARED: onesided_lock_kind = 0;
/// A lock that excludes all others.
pub const ONESIDED_LOCK_EXCLUSIVE: onesided_lock_kind = 1;

/// Promises that save work in a synchronisation: 0, or `ONESIDED_ASSERT_*` joined by `|`.
pub type onesided_assert = u32;
/// No conflicting lock is held or asked for; or, for start and post, the post has already happened.
pub const ONESIDED_ASSERT_NO_CHECK: onesided_assert = 1;
/// This rank has not stored to its window since the last synchronisation.
pub const ONESIDED_ASSERT_NO_STORE: onesided_assert = 2;
/// Nobody writes to this rank's window before the next synchronisation.
pub const ONESIDED_ASSERT_NO_PUT: onesided_assert = 4;
/// The fence completes no operation. All ranks say so, or none.
pub const ONESIDED_ASSERT_NO_PRECEDE: onesided_assert = 8;
/// The fence starts no epoch. All ranks say so, or none.
pub const ONESIDED_ASSERT_NO_SUCCEED: onesided_assert = 16;

/// How a window will be used: 0, or `ONESIDED_HINT_*` joined by `|`.
pub type onesided_hints = u32;
/// Accumulates from one origin need not apply in the order of issue.
pub const ONESIDED_HINT_UNORDERED_ACCUMULATES: onesided_hints = 1;
/// Every accumulate is one aligned 4- or 8-byte integer with a sum, a bitwise reduction, replace,
/// no-op or compare-and-swap. These then take no lock, and others are refused.
pub const ONESIDED_HINT_SINGLE_WORD_ATOMICS: onesided_hints = 2;
/// The segments of a shared window are 64-byte aligned instead of contiguous.
pub const ONESIDED_HINT_PADDED_SEGMENTS: onesided_hints = 4;

/// How a thread waits: an `ONESIDED_WAIT_*`.
pub type onesided_wait_mode = u32;
/// Waits as the setting `ONESIDED_WAIT` says.
pub const ONESIDED_WAIT_DEFAULT: onesided_wait_mode = 0;
/// Spins, then yields, then sleeps.
pub const ONESIDED_WAIT_ADAPTIVE: onesided_wait_mode = 1;
/// Keeps its core busy.
pub const ONESIDED_WAIT_SPIN: onesided_wait_mode = 2;
/// Sleeps at once.
pub const ONESIDED_WAIT_BLOCK: onesided_wait_mode = 3;

/// How operations reach a peer: an `ONESIDED_ROUTE_*`. Later versions may add routes.
pub type onesided_route = u32;
/// Loads and stores through shared memory.
pub const ONESIDED_ROUTE_MAPPED: onesided_route = 1;
/// UCX's put, get and atomics.
pub const ONESIDED_ROUTE_RDMA: onesided_route = 2;
/// Messages of many operations each, which the target applies.
pub const ONESIDED_ROUTE_FRAMED: onesided_route = 3;

// The flags pass through as they are, so the runtime must keep these values.
const _: () = {
    assert!(Assert::NO_CHECK.bits() == ONESIDED_ASSERT_NO_CHECK);
    assert!(Assert::NO_STORE.bits() == ONESIDED_ASSERT_NO_STORE);
    assert!(Assert::NO_PUT.bits() == ONESIDED_ASSERT_NO_PUT);
    assert!(Assert::NO_PRECEDE.bits() == ONESIDED_ASSERT_NO_PRECEDE);
    assert!(Assert::NO_SUCCEED.bits() == ONESIDED_ASSERT_NO_SUCCEED);
    assert!(Hints::UNORDERED_ACCUMULATES.bits() == ONESIDED_HINT_UNORDERED_ACCUMULATES);
    assert!(Hints::SINGLE_WORD_ATOMICS.bits() == ONESIDED_HINT_SINGLE_WORD_ATOMICS);
    assert!(Hints::PADDED_SEGMENTS.bits() == ONESIDED_HINT_PADDED_SEGMENTS);
};

/// Whether an accumulate of this element type may use this reduction. False if either is unknown.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_element_supports(element: onesided_element, op: onesided_op) -> bool {
    matches!((element_from(element), op_from(op)), (Ok(element), Ok(op)) if element.supports(op))
}

#[cold]
#[inline(never)]
fn unknown(kind: ErrorKind, code: u32, type_name: &str) -> Error {
    Error::new(kind, format_args!("{code} is not a valid {type_name}"))
}

#[inline(always)]
pub(crate) fn element_from(code: onesided_element) -> Result<Element> {
    let element = u8::try_from(code).ok().and_then(Element::from_code);
    element.ok_or_else(|| unknown(ErrorKind::Type, code, "onesided_element"))
}

#[inline(always)]
pub(crate) fn op_from(code: onesided_op) -> Result<Op> {
    let op = u8::try_from(code).ok().and_then(Op::from_code);
    op.ok_or_else(|| unknown(ErrorKind::Op, code, "onesided_op"))
}

pub(crate) fn accumulation(element: onesided_element, op: onesided_op) -> Result<Action> {
    Ok(Action::Accumulate(element_from(element)?, op_from(op)?))
}

#[inline(always)]
pub(crate) fn lock_from(code: onesided_lock_kind) -> Result<Lock> {
    match code {
        ONESIDED_LOCK_SHARED => Ok(Lock::Shared),
        ONESIDED_LOCK_EXCLUSIVE => Ok(Lock::Exclusive),
        _ => Err(unknown(ErrorKind::Argument, code, "onesided_lock_kind")),
    }
}

#[inline(always)]
pub(crate) fn assert_from(bits: onesided_assert) -> Result<Assert> {
    Assert::from_bits(bits).ok_or_else(|| unknown(ErrorKind::Argument, bits, "onesided_assert"))
}

pub(crate) fn hints_from(bits: onesided_hints) -> Result<Hints> {
    Hints::from_bits(bits).ok_or_else(|| unknown(ErrorKind::Argument, bits, "onesided_hints"))
}

pub(crate) fn wait_mode_from(code: onesided_wait_mode) -> Result<Option<WaitMode>> {
    match code {
        ONESIDED_WAIT_DEFAULT => Ok(None),
        ONESIDED_WAIT_ADAPTIVE => Ok(Some(WaitMode::Adaptive)),
        ONESIDED_WAIT_SPIN => Ok(Some(WaitMode::Spin)),
        ONESIDED_WAIT_BLOCK => Ok(Some(WaitMode::Block)),
        _ => Err(unknown(ErrorKind::Argument, code, "onesided_wait_mode")),
    }
}

pub(crate) fn route_code(route: Route) -> onesided_route {
    match route {
        Route::Mapped => ONESIDED_ROUTE_MAPPED,
        Route::Rdma => ONESIDED_ROUTE_RDMA,
        Route::Framed => ONESIDED_ROUTE_FRAMED,
        other => unreachable!("the route {other} has no constant"),
    }
}
