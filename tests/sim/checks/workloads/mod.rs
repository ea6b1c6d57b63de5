//! The programs of scenarios. Each checks its own results, and panics if they are wrong.

mod bystanders;
mod counters;
mod exchanges;
mod locks;
mod threads;
mod visibility;

use std::time::Duration;

use fastrand::Rng;
use onesided::machine::compute;
use onesided::{Result, World};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::kinds::Kind;
use crate::model::program::{Program, programs};
use crate::model::{array, collective, mailbox, map, run};

use self::locks::Holders;
use self::visibility::Witness;

#[derive(Debug)]
pub enum Workload {
    Model(Program),
    Array { seed: u64, largest: usize },
    Collectives { seed: u64, largest: usize },
    Mailbox { seed: u64, largest: usize },
    Map { seed: u64, largest: usize },
    Locks(Kind, u64),
    Counters(Kind, u64),
    Bystanders(Kind, u64),
    Halos(Kind, u64),
    Notifications(Kind, u64),
    Regions(u64),
    Threads(Kind, u64),
    Visibility(Kind, u64),
}

impl Workload {
    pub fn draw(rng: &mut Rng, ranks: usize, kinds: &[Kind]) -> Self {
        let (kind, seed) = (kinds[rng.usize(..kinds.len())], rng.u64(..));
        // Large transfers take long to simulate, so few seeds have them.
        let largest = if rng.u8(..24) == 0 && ranks <= 8 { 40_000 } else { 300 };
        // Every rank works out the whole model, which takes too long for many ranks.
        match rng.u8(if ranks > 8 { 7 } else { 0 }..23) {
            0..6 => Self::Model(generated(rng, ranks, kind, largest)),
            6 => Self::Array { seed, largest },
            7 => Self::Collectives { seed, largest: largest / 2 },
            8..11 => Self::Locks(kind, seed),
            11..14 => Self::Counters(kind, seed),
            14..16 => Self::Halos(kind, seed),
            16 => Self::Notifications(kind, seed),
            17 => Self::Regions(seed),
            18..20 => Self::Threads(kind, seed),
            20 => Self::Bystanders(kind, seed),
            _ => Self::Visibility(kind, seed),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Model(program) => format!("Model({:?})", program.kind),
            _ => format!("{self:?}"),
        }
    }

    pub fn program(&self, ranks: usize) -> impl Fn(&World) -> Result<()> + Sync {
        let holders = Vec::from_iter((0..ranks).map(|_| Holders::default()));
        let witnesses = Vec::from_iter((0..ranks).map(|_| Witness::default()));
        move |world| match *self {
            Self::Model(ref program) => run::agrees(world, program)
                .map(|agrees| assert!(agrees, "the ranks and the sequential model differ")),
            Self::Array { seed, largest } => array::check(world, seed, largest),
            Self::Collectives { seed, largest } => collective::check(world, seed, largest),
            Self::Mailbox { seed, largest } => mailbox::check(world, seed, largest),
            Self::Map { seed, largest } => map::check(world, seed, largest),
            Self::Locks(kind, seed) => locks::check(world, kind, seed, &holders),
            Self::Counters(kind, seed) => counters::check(world, kind, seed),
            Self::Bystanders(kind, seed) => bystanders::check(world, kind, seed),
            Self::Halos(kind, seed) => exchanges::halos(world, kind, seed),
            Self::Notifications(kind, seed) => exchanges::notifications(world, kind, seed),
            Self::Regions(seed) => exchanges::regions(world, seed),
            Self::Threads(kind, seed) => threads::check(world, kind, seed),
            Self::Visibility(kind, seed) => visibility::check(world, kind, seed, &witnesses),
        }
    }
}

/// A program without the operations that span more than twice `largest` elements.
fn generated(rng: &mut Rng, ranks: usize, kind: Kind, largest: usize) -> Program {
    let source = TestRng::from_seed(RngAlgorithm::XorShift, &rng.u128(..).to_le_bytes());
    let mut runner = TestRunner::new_with_rng(Config::default(), source);
    let mut program = programs(ranks, vec![kind]).new_tree(&mut runner).unwrap().current();
    for phase in &mut program.phases {
        phase.operations.retain(|step| step.far.build::<u8>().unwrap().span.len() <= 2 * largest);
    }
    program
}

/// Numbers that are the same for whoever asks with the same `names`.
fn numbers(seed: u64, names: &[usize]) -> Rng {
    let mix = |seed, &name: &usize| Rng::with_seed(seed ^ name as u64).u64(..);
    Rng::with_seed(names.iter().fold(seed, mix))
}

/// Now and then falls behind the other ranks, or leaves work to the progress thread.
fn dawdle(rng: &mut Rng) {
    if rng.u8(..4) == 0 {
        compute(Duration::from_micros([1, 5, 30, 400, 3_000][rng.usize(..5)]));
    }
}

/// How often to repeat an operation: mostly once, and now and then in a burst.
fn times(rng: &mut Rng) -> u64 {
    if rng.u8(..6) == 0 { rng.u64(16..24) } else { 1 }
}
