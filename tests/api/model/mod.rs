//! Generated programs, run on real ranks and compared with a sequential model.
//!
//! Every rank runs the same seeded generator, and the ranks agree on each verdict, so they also
//! shrink a failing program in step. `MODEL_SEED` and `MODEL_CASES` widen the search.

mod array;
mod collective;
pub mod mailbox;
pub mod map;
mod mishap;
mod pattern;
mod plan;
mod program;
mod run;

use onesided::{Result, World};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use program::{Program, programs};

use crate::collectives::CARRIERS;
use crate::support::{Kind, on, setting, within};

const RANKS: usize = 3;

/// Whether `program` did what the model says, on every rank.
fn agrees(world: &World, program: &Program) -> Result<bool> {
    let here = run::agrees(world, program)?;
    Ok(world.allgather(u8::from(here))? == [1; RANKS])
}

#[test]
fn generated_programs_match_a_sequential_model() {
    on(RANKS, |world| {
        let config = Config {
            cases: setting("MODEL_CASES", 100) as u32,
            rng_seed: RngSeed::Fixed(setting("MODEL_SEED", 1)),
            max_shrink_iters: 2000,
            failure_persistence: None,
            ..Config::default()
        };
        let verdict = TestRunner::new(config).run(&programs(RANKS, Kind::available()), |program| {
            match agrees(world, &program) {
                Ok(true) => Ok(()),
                Ok(false) => Err(TestCaseError::fail("the ranks and the model differ")),
                // The ranks are out of step now, so there can be no shrinking.
                Err(error) => world.abort(1, &format!("{error}, in {program:#?}")),
            }
        });
        verdict.unwrap_or_else(|failure| panic!("{failure}"));
        Ok(())
    });
}

fn seeds(default: u64) -> std::ops::Range<u64> {
    let first = setting("MODEL_SEED", 1);
    first..first + setting("MODEL_CASES", default)
}

#[test]
fn generated_programs_on_arrays_match_a_vector() {
    let largest = |seed| if seed % 6 == 0 { 40_000 } else { 300 };
    on(4, |world| seeds(12).try_for_each(|seed| array::check(world, seed, largest(seed))));
}

#[test]
fn generated_calls_on_arrays_happen_whole_or_not_at_all() {
    on(RANKS, |world| {
        let trial = mishap::Trial::new(world)?;
        seeds(6).try_for_each(|seed| trial.check(seed, 100_000))?;
        trial.finish()
    });
}

#[test]
fn generated_collectives_return_what_they_should_or_fail_on_all() {
    within(harness::job(6).only(CARRIERS), |world| {
        seeds(16).try_for_each(|seed| collective::check(world, seed, 20_000))
    });
}
