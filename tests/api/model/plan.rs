//! The sequential model, which also makes a program's outcome unique.
//!
//! A rank's memory is one *lane* per origin, which change hands every phase, and one common lane.
//! Where an origin's own operations would race, a flush goes between them, or in an epoch that has
//! no flush the later one is left out.

use std::fmt::Debug;
use std::ops::Range;

use onesided::{Integer, Layout, Op, Result};

use super::pattern::Pattern;
use super::program::{Form, Operation, Phase, Program, Verb};
use crate::kinds::Access;

pub trait Word: Integer + Into<u64> + PartialEq + Debug {
    /// The low bits of `value`.
    fn wrap(value: u64) -> Self {
        bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<Self>()])
    }
}

impl<T: Integer + Into<u64> + PartialEq + Debug> Word for T {}

/// One side of a step: a layout, where it is placed, and the indices that this comes to.
pub struct Side<T> {
    pub layout: Layout<T>,
    pub at: usize,
    pub indices: Vec<usize>,
}

/// An operation with all its arguments, and what it must fetch.
pub struct Step<T> {
    pub origin: usize,
    pub target: usize,
    pub verb: Verb,
    pub form: Form,
    pub flush_first: bool,
    pub near: Side<T>,
    pub far: Side<T>,
    pub data: Vec<T>,
    /// What a compare-and-swap expects.
    pub comparand: T,
    /// What a result buffer that starts as a copy of `data` ends as.
    pub fetched: Vec<T>,
}

/// An operation that no flush has completed yet.
struct Pending {
    route: (usize, usize),
    span: Range<usize>,
    verb: Verb,
}

impl Pending {
    fn races_with(&self, other: &Self) -> bool {
        let is_atomic = |verb| !matches!(verb, Verb::Put | Verb::Get);
        let overlap = self.span.start < other.span.end && other.span.start < self.span.end;
        let ordered = is_atomic(self.verb) && is_atomic(other.verb);
        let read_only = self.verb == Verb::Get && other.verb == Verb::Get;
        self.route == other.route && overlap && !ordered && !read_only
    }
}

pub struct Model<T> {
    /// Of every rank.
    pub memory: Vec<Vec<T>>,
    lane: usize,
    phases_done: usize,
}

impl<T: Word> Model<T> {
    pub fn new(program: &Program) -> Result<Self> {
        let mut lane = 1;
        for operation in program.phases.iter().flat_map(|phase| &phase.operations) {
            lane = lane.max(operation.position + operation.far.build::<T>()?.span.len());
        }
        let initial = |rank| {
            // Long lanes repeat a prime number of values, to keep the test quick.
            let len = (program.ranks + 1) * lane;
            noise(rank as u64, 211).repeat(len.div_ceil(211))[..len].to_vec()
        };
        Ok(Self { memory: (0..program.ranks).map(initial).collect(), lane, phases_done: 0 })
    }

    /// Applies `phase`, and returns the steps that do the same on real ranks.
    pub fn apply(&mut self, phase: &Phase) -> Result<Vec<Step<T>>> {
        let (mut steps, mut unflushed) = (Vec::new(), Vec::<Pending>::new());
        for operation in &phase.operations {
            let (mut step, span) = self.place(operation, phase.common)?;
            let pending = Pending { route: (step.origin, step.target), span, verb: step.verb };
            if unflushed.iter().any(|earlier| earlier.races_with(&pending)) {
                if matches!(phase.access, Access::Fence | Access::Post) {
                    continue;
                }
                step.flush_first = true;
                unflushed.retain(|earlier| earlier.route != pending.route);
            }
            unflushed.push(pending);
            self.perform(&mut step);
            steps.push(step);
        }
        self.phases_done += 1;
        Ok(steps)
    }

    fn place(&self, operation: &Operation, common: Op) -> Result<(Step<T>, Range<usize>)> {
        let &Operation { origin, target, form, .. } = operation;
        let ranks = self.memory.len();
        let (verb, lane) = match operation.verb {
            Verb::Contend => (Verb::Accumulate(common), ranks),
            verb => (verb, (origin + self.phases_done) % ranks),
        };
        let side = |pattern: &Pattern, start| {
            let built = pattern.build()?;
            let (at, indices) = built.starting_at(start);
            let span = start..start + built.span.len();
            Result::<_>::Ok((Side { layout: built.layout, at, indices }, span))
        };
        let (far, span) = side(&operation.far, lane * self.lane + operation.position)?;
        let (near, buffer) = side(&Pattern::of_len(far.indices.len(), operation.near), 0)?;
        let data = noise(operation.seed, buffer.len());
        let (fetched, comparand, flush_first) = (data.clone(), T::zeroed(), false);
        let step =
            Step { origin, target, verb, form, flush_first, near, far, data, comparand, fetched };
        Ok((step, span))
    }

    fn perform(&mut self, step: &mut Step<T>) {
        for (&near, &far) in step.near.indices.iter().zip(&step.far.indices) {
            let cell = &mut self.memory[step.target][far];
            let (old, new) = (*cell, step.data[near]);
            if !matches!(step.verb, Verb::Put | Verb::Accumulate(_)) {
                step.fetched[near] = old;
            }
            *cell = match step.verb {
                Verb::Put => new,
                Verb::Get | Verb::Contend => old,
                Verb::Accumulate(op) | Verb::GetAccumulate(op) | Verb::FetchAndOp(op) => {
                    T::wrap(combine(op, old.into(), new.into()))
                }
                Verb::CompareAndSwap { hits } => {
                    step.comparand = T::wrap(old.into() ^ u64::from(!hits));
                    if hits { new } else { old }
                }
            };
        }
    }
}

fn combine(op: Op, a: u64, b: u64) -> u64 {
    match op {
        Op::Sum => a.wrapping_add(b),
        Op::Product => a.wrapping_mul(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
        Op::LogicalXor => u64::from((a != 0) != (b != 0)),
        Op::Replace => b,
        Op::NoOp => a,
        _ => unreachable!("{op:?} is never generated"),
    }
}

fn noise<T: Word>(seed: u64, len: usize) -> Vec<T> {
    let mix = |index| seed.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(17);
    (1..=len as u64).map(|index| T::wrap(mix(index))).collect()
}
