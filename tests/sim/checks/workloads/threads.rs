//! Threads of each rank share a locked window, and wait for their requests in every way.

use std::time::Duration;

use onesided::machine::{block_on, now, rest, threads};
use onesided::{Request, Result, Wait, World};

use super::{dawdle, numbers, times};
use crate::kinds::Kind;

const THREADS: usize = 3;

/// Each thread has a word of its own on every rank. All add to the last.
pub fn check(world: &World, kind: Kind, seed: u64) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let common = size * THREADS;
    let (window, site) = kind.open::<u64>(world, common + 1)?;
    let window = window.into_locked()?;
    let work = |thread| {
        let (rng, mut added) = (&mut numbers(seed, &[me, thread]), 0);
        for _ in 0..rng.usize(1..4) {
            let (target, value) = (rng.usize(..size), rng.u64(..));
            let mine = site.at(target, me * THREADS + thread);
            window.put(value, target, mine)?;
            for _ in 0..times(rng) {
                window.add(1, target, site.at(target, common))?;
                added += 1;
            }
            dawdle(rng);
            if rng.bool() { window.flush(target) } else { window.flush_all() }?;
            drop(window.rget(vec![0], target, mine)?);
            let mut request = window.rget(vec![0], target, mine)?;
            dawdle(rng);
            match rng.u8(..4) {
                0 => {
                    let start = now();
                    while !request.test()? {
                        rest(((now() - start) / 8).min(Duration::from_millis(5)));
                    }
                }
                1 => drop(Request::wait_any(std::slice::from_mut(&mut request), Wait::new())?),
                _ => {}
            }
            let found = if rng.bool() { block_on(request) } else { request.wait() }?;
            assert_eq!(found, [value], "a thread does not read what it has written and flushed");
            // The dropped request must not meet the next put.
            window.flush(target)?;
        }
        Ok(added)
    };
    let count = numbers(seed, &[me]).usize(1..=THREADS);
    let added = threads(count, work).into_iter().sum::<Result<u64>>()?;
    let window = window.unlock()?;
    let found = site.settled(world, &window)?[common];
    let [added, found] = world.allreduce([added, found], onesided::Op::Sum)?;
    assert_eq!(added, found, "an addition is lost or applied twice");
    site.close(window)
}
