//! A peer that is stopped or cut off, and then comes back.

use std::time::Duration;

use harness::{Hosts, MATRIX, Setup, job, process};
use onesided::{Error, ErrorKind, Lock, Op, Result, Wait, World};

use crate::cluster;

/// Rank 0 accumulates into `target` while it is away, and times out on the flush.
fn outlast_absence(world: &World, target: usize, set_present: impl Fn(bool)) -> Result<()> {
    const LEN: usize = 500;
    const COUNT: u64 = 300;
    let mut window = world.expose(vec![0u64; LEN])?;
    if world.rank() == 0 {
        let ones = [1; LEN];
        window.lock_all(|epoch| {
            epoch.fetch_add(0, target, 0)?;
            set_present(false);
            (0..COUNT).try_for_each(|_| epoch.accumulate(&ones[..], target, 0, Op::Sum))?;
            let flush =
                || epoch.flush_with(Some(target), Wait::new().timeout(Duration::from_millis(100)));
            let outcomes = [flush(), flush()];
            set_present(true);
            for outcome in outcomes {
                assert_names(&outcome.unwrap_err(), target, "flush");
            }
            epoch.flush(target)
        })?;
    }
    world.barrier()?;
    let expected = if world.rank() == target { COUNT } else { 0 };
    window.with_local(|memory| assert_eq!(memory, [expected; LEN]))?;
    window.free().map(drop)
}

#[track_caller]
fn assert_names(error: &Error, rank: usize, operation: &str) {
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Timeout, Some(rank)), "{error}");
    for words in [&format!("rank {rank}"), "window", operation] {
        assert!(error.to_string().contains(words), "no {words:?} in: {error}");
    }
}

#[test]
fn a_stopped_peer_times_out_and_loses_nothing() {
    job(2).only(MATRIX).run(|| {
        onesided::run(|world| {
            let pid = world.allgather(std::process::id())?[1];
            outlast_absence(world, 1, |present| {
                if present { process::resume(pid) } else { process::stop(pid) }
            })
        })
    });
}

#[test]
fn a_cut_link_times_out_and_loses_nothing() {
    let Some(job) = cluster::two_by_two() else { return };
    job.only(&[Setup::AUTO, Setup::RDMA_SHM])
        .run(|| onesided::run(|world| outlast_absence(world, 3, Hosts::set_link)));
}

#[test]
fn the_timeout_setting_ends_a_wait_for_a_stopped_lock_holder() {
    let job = job(3).only(&[Setup::AUTO, Setup::AUTO_TCP]).env("ONESIDED_TIMEOUT", "2s");
    job.run(|| {
        onesided::run(|world| {
            let window = world.allocate::<u64>(1)?;
            let holder = world.allgather(std::process::id())?[2];
            let meet = || loop {
                match world.barrier() {
                    Err(error) if error.kind() == ErrorKind::Timeout => {}
                    outcome => break outcome,
                }
            };
            if world.rank() == 2 {
                window.lock(Lock::Exclusive, 0, |epoch| {
                    epoch.fetch_add(1, 0, 0)?;
                    meet().and(meet())
                })?;
            } else {
                meet()?;
                if world.rank() == 0 {
                    process::stop(holder);
                    let outcome = window.lock(Lock::Exclusive, 0, |_| Ok(()));
                    process::resume(holder);
                    let error = outcome.unwrap_err();
                    assert_names(&error, 2, "lock");
                    assert!(
                        error.to_string().contains("held by rank 2; rank 2 is stopped"),
                        "{error}"
                    );
                }
                meet()?;
            }
            window.lock(Lock::Exclusive, 0, |epoch| epoch.fetch_add(1, 0, 0))?;
            meet()?;
            assert_eq!(window.lock(Lock::Shared, 0, |epoch| epoch.fetch_add(0, 0, 0))?, 4);
            window.free()
        })
    });
}
