//! What each action does to memory. Every route ends here.
//!
//! In all three functions, `operand` holds the action's operand and `result` has room for what it
//! fetches, packed; either may dangle if the action does not use it. The action is defined on its
//! element, and the memory holds whole elements.

use std::slice::from_raw_parts;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use crate::data::{Grid, Op, copy, reduce};
use crate::protocol::Action;

/// # Safety
/// See the module. The caller holds the accumulate lock if the action is atomic.
#[inline(always)]
pub(crate) unsafe fn apply_block(
    action: Action,
    target: *mut u8,
    len: usize,
    operand: *const u8,
    result: *mut u8,
) {
    // SAFETY: the caller vouches for all three ranges.
    unsafe {
        if action.fetches() {
            copy(result, target, len);
        }
        match action {
            Action::Get | Action::Accumulate(_, Op::NoOp) | Action::Fetch(_, Op::NoOp) => {}
            Action::Put => copy(target, operand, len),
            Action::Accumulate(element, op) | Action::Fetch(element, op) => {
                reduce(element, op, target, operand, len)
            }
            Action::CompareSwap(_) => {
                if equal(target, operand.add(len), len) {
                    copy(target, operand, len);
                }
            }
        }
    }
}

/// # Safety
/// As for [`apply_block`], with `base` plus the grid as the target.
#[inline]
pub(crate) unsafe fn apply(
    action: Action,
    base: *mut u8,
    grid: &Grid,
    operand: *const u8,
    result: *mut u8,
) {
    // SAFETY: the caller vouches for all three ranges.
    unsafe {
        if grid.is_contiguous() {
            return apply_block(
                action,
                base.wrapping_offset(grid.offset),
                grid.block,
                operand,
                result,
            );
        }
        if action.fetches() {
            grid.gather(base, result);
        }
        match action {
            Action::Put => grid.scatter(base, operand),
            Action::Accumulate(element, op) | Action::Fetch(element, op) if action.writes() => {
                grid.reduce(base, operand, element, op);
            }
            _ => {}
        }
    }
}

/// Applies an action with one atomic instruction, and no lock.
///
/// # Safety
/// See the module. [`Action::is_single_word`] holds for `target` and `len`.
pub(crate) unsafe fn apply_word(
    action: Action,
    target: *mut u8,
    len: usize,
    operand: *const u8,
    result: *mut u8,
) {
    macro_rules! on {
        ($atomic:ty, $word:ty) => {{
            let word = <$atomic>::from_ptr(target.cast());
            let argument = |index| operand.cast::<$word>().add(index).read_unaligned();
            let old = match action {
                Action::Accumulate(_, op) | Action::Fetch(_, op) => match op {
                    Op::Sum => word.fetch_add(argument(0), SeqCst),
                    Op::BitAnd => word.fetch_and(argument(0), SeqCst),
                    Op::BitOr => word.fetch_or(argument(0), SeqCst),
                    Op::BitXor => word.fetch_xor(argument(0), SeqCst),
                    Op::Replace => word.swap(argument(0), SeqCst),
                    _ => word.load(SeqCst),
                },
                _ => word
                    .compare_exchange(argument(1), argument(0), SeqCst, SeqCst)
                    .unwrap_or_else(|old| old),
            };
            if action.fetches() {
                result.cast::<$word>().write_unaligned(old);
            }
        }};
    }
    // SAFETY: the target is an aligned word of this width, and the caller vouches for the rest.
    unsafe { if len == 4 { on!(AtomicU32, u32) } else { on!(AtomicU64, u64) } }
}

/// # Safety
/// Both point to `len` readable bytes.
#[inline(always)]
unsafe fn equal(left: *const u8, right: *const u8, len: usize) -> bool {
    // SAFETY: as promised.
    let same = |len| unsafe { from_raw_parts(left, len) == from_raw_parts(right, len) };
    // Constant lengths compile to one comparison.
    match len {
        8 => same(8),
        4 => same(4),
        _ => same(len),
    }
}
