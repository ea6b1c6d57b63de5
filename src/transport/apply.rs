//! What each action does to memory. Every route ends here.
//!
//! The caller holds the accumulate lock for an atomic action, unless it is on a single word.

use std::sync::atomic::Ordering::SeqCst;

use crate::data::{Blocks, Element, Op, Span, SpanMut};
use crate::protocol::Action;
use crate::protocol::list::List;

/// Fetches the old bytes if the action does, and then updates them.
#[inline(always)]
pub(super) fn apply(action: Action, target: SpanMut, operand: Span, result: SpanMut) {
    if action.fetches() {
        result.copy_from(target.read_only());
    }
    update(action, target, operand);
}

/// The half of an action that writes.
#[inline(always)]
pub(super) fn update(action: Action, target: SpanMut, mut operand: Span) {
    match action {
        Action::Get | Action::Accumulate(_, Op::NoOp) | Action::Fetch(_, Op::NoOp) => {}
        Action::Put => target.copy_from(operand),
        Action::Accumulate(element, op) | Action::Fetch(element, op) => {
            target.reduce(element, op, operand)
        }
        Action::CompareSwap(_) => {
            let new = operand.split_off(target.len());
            if target.equals(operand) {
                target.copy_from(new);
            }
        }
    }
}

/// As [`update`], for a grid.
#[inline(always)]
pub(super) fn update_blocks(action: Action, target: Blocks, operand: Span) {
    match (target.as_span(), action) {
        (Some(target), _) => update(action, target, operand),
        (_, Action::Put) => target.scatter(operand),
        (_, Action::Accumulate(element, op) | Action::Fetch(element, op)) if action.writes() => {
            target.reduce(element, op, operand)
        }
        _ => {}
    }
}

/// Does the action of `list` to each of its elements, and appends to `fetched` what that reads.
/// They all lie in `memory`.
pub(super) fn apply_list(list: &List, memory: SpanMut, fetched: &mut Vec<u8>) {
    #[inline(always)]
    fn each(list: &List, action: Action, size: usize, memory: SpanMut, fetched: &mut Vec<u8>) {
        let start = fetched.len();
        if action.fetches() {
            fetched.resize(start + list.len(), 0);
        }
        let results = &mut fetched[start..];
        list.visit(
            memory,
            size,
            #[inline(always)]
            |number, element| {
                if action.fetches() {
                    SpanMut::from(&mut results[number * size..][..size])
                        .copy_from(element.read_only());
                }
                let len = action.operand_len(size);
                update(action, element, list.operand[number * len..][..len].into())
            },
        );
    }
    // With constants, each of these loops is a few instructions.
    macro_rules! specialised {
        ($($action:expr, $size:literal;)*) => {
            match (list.action, list.size) {
                $((action, $size) if action == $action => each(list, $action, $size, memory, fetched),)*
                (Action::Accumulate(element, op), size) if list.action.writes() => {
                    let reduce = SpanMut::reducer(element, op);
                    list.visit(memory, size, |number, element| {
                        reduce(element, list.operand[number * size..][..size].into())
                    })
                }
                (action, size) => each(list, action, size, memory, fetched),
            }
        };
    }
    specialised! {
        Action::Get, 4;
        Action::Get, 8;
        Action::Get, 32;
        Action::Fetch(Element::U64, Op::Sum), 8;
        Action::CompareSwap(Element::U64), 8;
        Action::Accumulate(Element::F32, Op::Sum), 4;
        Action::Accumulate(Element::I32, Op::Sum), 4;
        Action::Accumulate(Element::U32, Op::Sum), 4;
        Action::Accumulate(Element::F64, Op::Sum), 8;
        Action::Accumulate(Element::I64, Op::Sum), 8;
        Action::Accumulate(Element::U64, Op::Sum), 8;
    }
}

/// Applies an action for which [`Action::is_single_word`] holds with one atomic instruction.
/// Returns the old bytes, at the front.
pub(super) fn update_word(action: Action, target: SpanMut, mut operand: Span) -> [u8; 8] {
    let mut old = [0; 8];
    macro_rules! on {
        ($word:expr, $type:ty) => {{
            let mut argument = || {
                let mut bytes = [0; size_of::<$type>()];
                SpanMut::from(&mut bytes[..]).copy_from(operand.split_off(size_of::<$type>()));
                <$type>::from_ne_bytes(bytes)
            };
            let value = match action {
                Action::Accumulate(_, op) | Action::Fetch(_, op) => match op {
                    Op::Sum => $word.fetch_add(argument(), SeqCst),
                    Op::BitAnd => $word.fetch_and(argument(), SeqCst),
                    Op::BitOr => $word.fetch_or(argument(), SeqCst),
                    Op::BitXor => $word.fetch_xor(argument(), SeqCst),
                    Op::Replace => $word.swap(argument(), SeqCst),
                    _ => $word.load(SeqCst),
                },
                _ => {
                    let (new, expected) = (argument(), argument());
                    $word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
                }
            };
            old[..size_of::<$type>()].copy_from_slice(&value.to_ne_bytes());
        }};
    }
    match (target.as_atomic_32(), target.as_atomic_64()) {
        (Some(word), _) => on!(word, u32),
        (_, Some(word)) => on!(word, u64),
        _ => unreachable!("a single word has been checked for its size and alignment"),
    }
    old
}
