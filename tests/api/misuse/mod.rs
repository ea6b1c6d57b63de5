//! Generated programs that are wrong but safe, run on real ranks under the eyes of canaries.
//!
//! A program is its seed. `MISUSE_SEED` is the first to run, and `MISUSE_CASES` their number.

#![forbid(unsafe_code)]

mod program;
mod record;
mod run;

use std::ops::Range;
use std::thread::scope;
use std::time::Duration;

use onesided::{Config, Result, World};

use program::{Program, RANKS, TIMEOUT};

use crate::support::setting;

/// Programs mostly sleep, so this many run side by side.
const LANES: u64 = 12;
/// Wrong programs leave work that never ends, so the runtime is replaced after this many.
const PROGRAMS_PER_RUNTIME: u64 = 120;

#[test]
fn wrong_programs_fail_without_harm() {
    let (first, cases) = (setting("MISUSE_SEED", 0), setting("MISUSE_CASES", 120));
    let job = harness::job(RANKS).limit(Duration::from_secs(120 + cases));
    let outputs = job.try_run(|| {
        onesided::run(|referee| {
            let end = first + cases;
            let mut starts = (first..end).step_by(PROGRAMS_PER_RUNTIME as usize);
            starts
                .try_for_each(|start| search(referee, start..end.min(start + PROGRAMS_PER_RUNTIME)))
        })
    });
    let mut finished = outputs.is_empty();
    for output in outputs {
        assert!(!output.stdout.contains("WRONG"), "{output}");
        // This is how a scope must end if load keeps its buffer in flight far past the timeout.
        if output.stderr.contains("buffers are in flight") {
            eprintln!("cut short: {output}");
        } else {
            output.assert_success();
            finished = true;
        }
    }
    assert!(finished, "no setup got to the end");
}

/// Runs the programs of `seeds` on a fresh runtime, and prints their faults.
fn search(referee: &World, seeds: Range<u64>) -> Result<()> {
    let config = Config::new().timeout(harness::scaled(TIMEOUT));
    let subject = World::init_with(&config, referee.rank(), RANKS, |mine, all| {
        let len = mine.len();
        all[referee.rank() * len..][..len].copy_from_slice(mine);
        Ok((0..RANKS)
            .try_for_each(|rank| referee.broadcast(&mut all[rank * len..][..len], rank))?)
    })?;
    let run_lane = |lane| -> Result<[usize; 2]> {
        let mut calls = [0; 2];
        for seed in seeds.clone().filter(|seed| seed % LANES == lane) {
            let program = Program::generate(seed);
            let members = Vec::from_iter(0..program.scripts.len());
            let Ok(referee) = referee.subgroup(&members, seed) else { continue };
            referee.barrier()?;
            let outcome = run::run(&program, seed, &subject, &referee)?;
            for fault in &outcome.faults {
                println!("WRONG with seed {seed}: {fault}");
            }
            if !outcome.faults.is_empty() {
                eprintln!("seed {seed} is {program:?}");
            }
            calls = [calls[0] + outcome.succeeded, calls[1] + outcome.failed];
        }
        Ok(calls)
    };
    let lanes = scope(|threads| {
        let lanes = Vec::from_iter((0..LANES).map(|lane| threads.spawn(move || run_lane(lane))));
        lanes.into_iter().map(|lane| lane.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    let [succeeded, failed] = [0, 1].map(|at| lanes.iter().map(|calls| calls[at]).sum::<usize>());
    println!("seeds {seeds:?}: {succeeded} calls succeeded, and {failed} failed");
    let is_full = seeds.end - seeds.start == PROGRAMS_PER_RUNTIME;
    assert!(!is_full || succeeded.min(failed) > 0, "the programs tried nothing");
    subject.finalize()
}
