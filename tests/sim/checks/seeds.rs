//! Runs the scenarios of many seeds. `SEEDS` says how many, and `SEED` where to start.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, fs, thread};

use onesided::machine::Ending;

use crate::scenario::Scenario;

const SEEDS: u64 = 400;
const LINES_SHOWN: usize = 60;
const FAILURES_SHOWN: usize = 20;

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name}={value} is not a whole number")))
}

/// The complaint of a seed, with the end of its trace. The whole goes to a file.
fn report(seed: u64) -> String {
    let scenario = Scenario::new(seed);
    let outcome = scenario.run(true);
    let complaint = scenario.complaint(&outcome).expect("a seed that has failed fails again");
    let path = format!("{}/seed-{seed}.txt", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&path, format!("{scenario:#?}\n{}\n", outcome.trace.join("\n"))).unwrap();
    let mut text = outcome.trace[outcome.trace.len().saturating_sub(LINES_SHOWN)..].join("\n");
    let Scenario { cluster, workload, .. } = scenario;
    write!(text, "\n\n{cluster:?}\n{}\n{:?}\n\n", workload.name(), outcome.endings).unwrap();
    text + &format!(
        "seed {seed}: {complaint}\nThe whole trace is in {path}.\n\
         `make test-sim SEED={seed}` replays it."
    )
}

#[test]
fn every_seed_keeps_the_rules() {
    let first = setting("SEED");
    let count = setting("SEEDS").unwrap_or(if first.is_some() { 1 } else { SEEDS });
    let (next, failed) = (AtomicU64::new(first.unwrap_or(0)), AtomicU64::new(0));
    let end = first.unwrap_or(0) + count;
    let killings = AtomicU64::new(0);
    let search = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let wanted = |seed: &u64| *seed < end && failed.load(Relaxed) < FAILURES_SHOWN as u64;
        let failures = seeds.take_while(wanted).filter_map(|seed| {
            let scenario = Scenario::new(seed);
            let outcome = scenario.run(false);
            let has_killing = outcome.endings.iter().any(|end| matches!(end, Ending::Killed));
            killings.fetch_add(has_killing.into(), Relaxed);
            let complaint = scenario.complaint(&outcome)?;
            failed.fetch_add(1, Relaxed);
            Some((seed, scenario.workload.name(), complaint.replace('\n', " ")))
        });
        Vec::from_iter(failures)
    };
    let mut failures = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let searches = Vec::from_iter((0..cores).map(|_| scope.spawn(search)));
        Vec::from_iter(searches.into_iter().flat_map(|search| search.join().unwrap()))
    });
    failures.sort();
    for (seed, workload, complaint) in &failures {
        println!("seed {seed} ({workload}): {complaint}");
    }
    if let Some(&(seed, ..)) = failures.first() {
        println!("\n{}\n", report(seed));
        panic!("seed {seed} fails");
    }
    println!("{count} seeds pass, of which {} kill a rank", killings.into_inner());
}

/// In this seed a death ends the creation of a large window on some ranks, and not on others.
#[test]
fn a_rank_that_gave_a_window_up_still_answers_for_it() {
    let scenario = Scenario::new(36_443);
    assert_eq!(scenario.complaint(&scenario.run(false)), None);
}

#[test]
fn a_seed_replays_exactly_and_tracing_changes_nothing() {
    let mut digests = Vec::new();
    for seed in 0..24 {
        let scenario = Scenario::new(seed);
        let [plain, traced, again] = [false, true, true].map(|is_traced| scenario.run(is_traced));
        assert_eq!((plain.digest, plain.duration), (traced.digest, traced.duration), "seed {seed}");
        assert!(!traced.trace.is_empty() && traced.trace.len() == again.trace.len(), "seed {seed}");
        for (first, second) in traced.trace.iter().zip(&again.trace) {
            assert_eq!(first, second, "seed {seed}");
        }
        digests.push(plain.digest);
    }
    digests.sort_unstable();
    assert!(digests.is_sorted_by(|one, other| one < other), "two seeds ran alike");
}
