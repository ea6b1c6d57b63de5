//! Runs the scenarios of many seeds. `SEEDS` says how many, and `SEED` where to start.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, fs, thread};

use onesided::machine::{Ending, Outcome};

use crate::agents::{Plan, Transfers};
use crate::collections::Collection;
use crate::scenario::Scenario;

const LINES_SHOWN: usize = 60;
const FAILURES_SHOWN: usize = 20;

/// A family of scenarios, of which a seed picks one.
pub trait Seeded: Debug {
    const FAMILY: &str;
    /// How many `make test` runs.
    const SEEDS: u64;
    /// What some of that many must come across, or they show too little.
    const SIGHTS: &[&str] = &[];

    fn new(seed: u64) -> Self;

    fn name(&self) -> String;

    /// Also returns which of the sights it has come across.
    fn run(&self, is_traced: bool) -> (Outcome<()>, Vec<&'static str>);

    /// What is wrong with the outcome, if anything.
    fn complaint(&self, outcome: &Outcome<()>) -> Option<String>;
}

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name}={value} is not a whole number")))
}

/// The complaint of a seed, with the end of its trace. The whole goes to a file.
fn report<S: Seeded>(seed: u64) -> String {
    let scenario = S::new(seed);
    let (outcome, _) = scenario.run(true);
    let complaint = scenario.complaint(&outcome).expect("a seed that has failed fails again");
    let path = format!("{}/{}-{seed}.txt", env!("CARGO_TARGET_TMPDIR"), S::FAMILY);
    fs::write(&path, format!("{scenario:#?}\n{}\n", outcome.trace.join("\n"))).unwrap();
    let last = outcome.trace[outcome.trace.len().saturating_sub(LINES_SHOWN)..].join("\n");
    format!(
        "{last}\n\n{:?}\n\nseed {seed}: {complaint}\nThe scenario and the whole trace are in {path}.\n\
         `make test-sim SEED={seed}` replays it.",
        outcome.endings
    )
}

fn search<S: Seeded>() {
    let first = setting("SEED");
    let count = setting("SEEDS").unwrap_or(if first.is_some() { 1 } else { S::SEEDS });
    let (next, failed) = (AtomicU64::new(first.unwrap_or(0)), AtomicU64::new(0));
    let end = first.unwrap_or(0) + count;
    let seen = Mutex::new(BTreeMap::from_iter(S::SIGHTS.iter().map(|&sight| (sight, 0))));
    let search = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let wanted = |seed: &u64| *seed < end && failed.load(Relaxed) < FAILURES_SHOWN as u64;
        let failures = seeds.take_while(wanted).filter_map(|seed| {
            let scenario = S::new(seed);
            let (outcome, sights) = scenario.run(false);
            let has_killing = outcome.endings.iter().any(|end| matches!(end, Ending::Killed));
            for sight in sights.into_iter().chain(has_killing.then_some("a kill")) {
                *seen.lock().unwrap().entry(sight).or_default() += 1;
            }
            let complaint = scenario.complaint(&outcome)?;
            failed.fetch_add(1, Relaxed);
            Some((seed, scenario.name(), complaint.replace('\n', " ")))
        });
        Vec::from_iter(failures)
    };
    let mut failures = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let searches = Vec::from_iter((0..cores).map(|_| scope.spawn(search)));
        Vec::from_iter(searches.into_iter().flat_map(|search| search.join().unwrap()))
    });
    failures.sort();
    for (seed, name, complaint) in &failures {
        println!("seed {seed} ({name}): {complaint}");
    }
    if let Some(&(seed, ..)) = failures.first() {
        println!("\n{}\n", report::<S>(seed));
        panic!("seed {seed} of {} fails", S::FAMILY);
    }
    let seen = seen.into_inner().unwrap();
    println!("{count} seeds of {} pass, of which so many have each of {seen:?}", S::FAMILY);
    assert!(count < S::SEEDS || seen.values().all(|&seeds| seeds > 0), "the seeds miss something");
}

#[test]
fn every_seed_of_windows_keeps_the_rules() {
    search::<Scenario>();
}

#[test]
fn every_seed_of_collections_keeps_the_rules() {
    search::<Collection>();
}

#[test]
fn every_seed_of_agents_keeps_the_rules() {
    search::<Plan>();
}

#[test]
fn every_seed_of_transfers_keeps_the_rules() {
    search::<Transfers>();
}

/// In this seed a death ends the creation of a large window on some ranks, and not on others.
#[test]
fn a_rank_that_gave_a_window_up_still_answers_for_it() {
    let scenario = Scenario::new(36_443);
    assert_eq!(scenario.complaint(&scenario.run(false).0), None);
}

#[test]
fn a_seed_replays_exactly_and_tracing_changes_nothing() {
    replay::<Scenario>(24);
    replay::<Plan>(12);
}

fn replay<S: Seeded>(seeds: u64) {
    let mut digests = Vec::new();
    for seed in 0..seeds {
        let scenario = S::new(seed);
        let [plain, traced, again] = [false, true, true].map(|is_traced| scenario.run(is_traced).0);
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
