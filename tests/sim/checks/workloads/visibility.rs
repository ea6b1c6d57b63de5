//! Ok means done, and a timeout cancels nothing. After each flush, the origin looks straight into
//! its target's memory. Ranks go on after a death, which may fail only what it concerns.

use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{compute, is_alive};
use onesided::{Epoch, Op, Result, World};

use super::{dawdle, numbers};
use crate::kinds::{Kind, Site};
use crate::support::impatiently;

/// What the other ranks know of one, behind the runtime's back.
#[derive(Default)]
pub struct Witness {
    /// Null unless the rank is at work, or dead.
    memory: AtomicPtr<u64>,
    is_done: AtomicBool,
}

pub fn check(world: &World, kind: Kind, seed: u64, witnesses: &[Witness]) -> Result<()> {
    let (mine, len) = (&witnesses[world.rank()], [1, 4, 2000][numbers(seed, &[]).usize(..3)]);
    let attempt = || {
        let (window, site) = kind.open::<u64>(world, world.size() * len)?;
        mine.memory.store(site.local(&window).as_ptr().cast(), Relaxed);
        world.barrier()?;
        window.lock_all(|epoch| {
            work(world, epoch, &site, (seed, len), witnesses);
            Ok(())
        })?;
        site.close(window)
    };
    let outcome = attempt();
    mine.memory.store(std::ptr::null_mut(), Relaxed);
    mine.is_done.store(true, Relaxed);
    outcome
}

/// It returns once every rank that lives is done.
fn work(
    world: &World,
    epoch: &Epoch<u64>,
    site: &Site<u64>,
    (seed, len): (u64, usize),
    witnesses: &[Witness],
) {
    let (me, size) = (world.rank(), world.size());
    let (rng, mut values) = (&mut numbers(seed, &[me]), vec![Some(0); size]);
    for _ in 0..rng.usize(2..10) {
        let target = rng.usize(..size);
        let Some(value) = &mut values[target] else { continue };
        let outcome = raise(epoch, site, (target, me * len), len, value, rng);
        let memory = witnesses[target].memory.load(Relaxed);
        match outcome {
            _ if memory.is_null() => values[target] = None,
            Ok(()) => {
                // SAFETY: the target keeps its window until all are done, and no other thread runs.
                let found = unsafe { std::slice::from_raw_parts(memory.add(me * len), len) };
                assert!(found == vec![*value; len], "a flush returns before its data is visible");
            }
            Err(Failure { error, needs_lock }) => {
                let is_due = !is_alive(target) || needs_lock;
                let names_the_dead = error.rank().is_some_and(|rank| !is_alive(rank));
                assert!(is_due && names_the_dead, "an operation on rank {target} fails: {error}");
                values[target] = None;
            }
        }
    }
    witnesses[me].is_done.store(true, Relaxed);
    let mut pause = Duration::from_micros(1);
    while (0..size).any(|rank| is_alive(rank) && !witnesses[rank].is_done.load(Relaxed)) {
        if !world.progress() {
            compute(pause);
            pause = (2 * pause).min(Duration::from_millis(2));
        }
    }
}

struct Failure {
    error: onesided::Error,
    /// Whether the operation needs a lock that a dead rank may hold.
    needs_lock: bool,
}

/// Changes `len` words that hold `value`, and flushes them, repeating each wait that times out.
fn raise(
    epoch: &Epoch<u64>,
    site: &Site<u64>,
    (target, index): (usize, usize),
    len: usize,
    value: &mut u64,
    rng: &mut Rng,
) -> Result<(), Failure> {
    let (at, amount, needs_lock) = (site.at(target, index), rng.u64(1..1000), rng.bool());
    *value += amount;
    let mut attempt = || {
        let mut request = match needs_lock {
            true => epoch.raccumulate(vec![amount; len], target, at, Op::Sum)?,
            false => epoch.rput(vec![*value; len], target, at)?,
        };
        dawdle(rng);
        if rng.bool() {
            impatiently(rng, |wait| request.wait_with(wait))?;
        }
        drop(request);
        impatiently(rng, |wait| epoch.flush_with(Some(target), wait))
    };
    attempt().map_err(|error| Failure { error, needs_lock })
}
