//! The programs that are generated.

use onesided::Op;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::pattern::{Pattern, patterns};
use crate::kinds::{Access, Kind};

#[derive(Clone, Debug)]
pub struct Program {
    pub ranks: usize,
    pub kind: Kind,
    /// The size of an element.
    pub width: usize,
    pub phases: Vec<Phase>,
}

/// One epoch on every rank, or one for each target where the epoch is a lock.
#[derive(Clone, Debug)]
pub struct Phase {
    pub access: Access,
    /// What all origins accumulate with where they meet. Its order does not matter.
    pub common: Op,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub origin: usize,
    pub target: usize,
    pub verb: Verb,
    pub form: Form,
    pub far: Pattern,
    /// Picks the pattern at the origin.
    pub near: u8,
    /// Small, so that operations often overlap.
    pub position: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Put,
    Get,
    Accumulate(Op),
    /// An accumulate into the lane that all origins share.
    Contend,
    GetAccumulate(Op),
    FetchAndOp(Op),
    CompareAndSwap {
        hits: bool,
    },
}

/// Which call to use, of those that the verb has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Borrowed,
    Owned,
    Batch,
}

const COMMUTING: [Op; 6] = [Op::Sum, Op::Product, Op::Max, Op::Min, Op::BitXor, Op::BitOr];
const WRITING: [Op; 8] =
    [Op::Sum, Op::Replace, Op::Product, Op::Max, Op::Min, Op::BitAnd, Op::BitXor, Op::LogicalXor];

pub fn programs(ranks: usize, kinds: Vec<Kind>) -> impl Strategy<Value = Program> {
    let phase = (select(&Access::EVERY[..]), select(&COMMUTING[..]), vec(operations(ranks), 0..30))
        .prop_map(|(access, common, operations)| Phase { access, common, operations });
    (select(kinds), select(&[8, 4, 2, 1][..]), vec(phase, 1..4))
        .prop_map(move |(kind, width, phases)| Program { ranks, kind, width, phases })
}

fn operations(ranks: usize) -> impl Strategy<Value = Operation> {
    let fetching = || prop_oneof![3 => select(&WRITING[..]), 1 => Just(Op::NoOp)];
    let verb = prop_oneof![
        3 => Just(Verb::Put),
        2 => Just(Verb::Get),
        3 => select(&WRITING[..]).prop_map(Verb::Accumulate),
        2 => Just(Verb::Contend),
        2 => fetching().prop_map(Verb::GetAccumulate),
        1 => fetching().prop_map(Verb::FetchAndOp),
        1 => any::<bool>().prop_map(|hits| Verb::CompareAndSwap { hits }),
    ];
    let form = select(&[Form::Borrowed, Form::Owned, Form::Batch][..]);
    let near = (0..6_u8).prop_map(|choice| 5 - choice);
    (0..ranks, 0..ranks, verb, form, patterns(), near, 0..12_usize, any::<u64>()).prop_map(
        |(origin, target, verb, form, far, near, position, seed)| {
            let is_single = matches!(verb, Verb::FetchAndOp(_) | Verb::CompareAndSwap { .. });
            let (far, near) = if is_single { (Pattern::Contiguous(1), 5) } else { (far, near) };
            Operation { origin, target, verb, form, far, near, position, seed }
        },
    )
}
