//! The watchdog and timeouts say who is at fault for a long wait.

use std::time::{Duration, Instant};
use std::{fs, thread};

use harness::{Job, Launcher, Output, Setup, job, process};
use onesided::{Access, Agent, Config, Error, ErrorKind, Lock, Result, Wait, World};

use crate::cluster;

/// One of each way to take a lock: the CPU's, a frame's and the network's.
const ROUTES: &[Setup] = &[Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_TCP];
const LAST_LINE: &str = "onesided: this is the watchdog's report";

fn watched(ranks: usize) -> Job {
    job(ranks).only(ROUTES).env("ONESIDED_WATCHDOG", "400ms")
}

/// Stays out of the library until `done`.
fn compute_until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < harness::scaled(Duration::from_secs(30)), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Whether some rank has printed `words`.
fn is_printed(world: &World, words: &str) -> bool {
    let stderr = |rank| fs::read_to_string(harness::scratch().join(format!("{rank}.stderr")));
    (0..world.size()).any(|rank| stderr(rank).is_ok_and(|text| text.contains(words)))
}

fn compute_until_printed(world: &World, words: &str) {
    compute_until(|| is_printed(world, words));
}

#[track_caller]
fn assert_reported(outputs: Vec<Output>, expected: &[&str]) {
    for output in outputs {
        assert!(output.stderr.lines().all(|line| line.starts_with("onesided: ")), "{output}");
        for words in expected {
            assert!(output.stderr.contains(words), "no {words:?} in: {output}");
        }
    }
}

/// Rank 2 computes with the lock of rank 1, which rank 0 wants. Then rank 3 comes late to a fence.
fn stuck_on_lock_and_in_fence(world: &World) -> Result<()> {
    let mut window = world.allocate::<u64>(1)?;
    window.set_name("counters\n\u{1b}[2J");
    if world.rank() == 2 {
        window.lock(Lock::Exclusive, 1, |epoch| {
            epoch.fetch_add(1, 1, 0)?;
            world.barrier().map(|()| compute_until_printed(world, "held by"))
        })?;
    } else {
        world.barrier()?;
    }
    if world.rank() == 0 {
        assert_eq!(window.lock(Lock::Exclusive, 1, |epoch| epoch.fetch_add(1, 1, 0))?, 1);
    }
    world.barrier()?;
    window.set_name("halo");
    if world.rank() == 3 {
        compute_until_printed(world, "missing: rank 3");
    }
    window.fence(|_| Ok(()))?;
    window.free()
}

#[test]
fn the_watchdog_names_the_holder_and_the_latecomer_and_goes_on() {
    let expected = [
        r#" on window "counters\n\u{1b}[2J"; the lock of rank 1 is held by rank 2"#,
        "rank 2 is running, and not waiting",
        "in fence on window \"halo\"; missing: rank 3\n",
    ];
    let jobs = [Some(job(4).only(ROUTES)), cluster::two_by_two()];
    for job in jobs.into_iter().flatten().map(|job| job.env("ONESIDED_WATCHDOG", "400ms")) {
        assert_reported(job.run(|| onesided::run(stuck_on_lock_and_in_fence)), &expected);
    }
}

#[test]
fn the_watchdog_counts_the_operations_on_a_stopped_rank() {
    let outputs = watched(3).only(&ROUTES[1..]).run(|| {
        onesided::run(|world| {
            let (window, pids) = (world.allocate::<u64>(1)?, world.allgather(std::process::id())?);
            if world.rank() == 0 {
                window.lock_all(|epoch| {
                    epoch.fetch_add(0, 1, 0)?;
                    process::stop(pids[1]);
                    (0..5).try_for_each(|_| epoch.put(&[7], 1, 0))?;
                    epoch.flush(1)
                })?;
            } else if world.rank() == 2 {
                compute_until_printed(world, "outstanding");
                process::resume(pids[1]);
            }
            window.free()
        })
    });
    let expected =
        ["in flush on window 1; 5 operations outstanding on rank 1", "rank 1 is stopped"];
    assert_reported(outputs, &expected);
}

#[test]
fn the_watchdog_names_the_origin_that_has_not_completed() {
    let outputs = watched(3).only(&ROUTES[1..2]).run(|| {
        onesided::run(|world| {
            let window = world.allocate::<u64>(1)?;
            if world.rank() == 2 {
                compute_until_printed(world, "to complete");
            }
            match world.rank() {
                0 => window.post(&[1, 2], |_| Ok(()))?,
                _ => window.start(&[0], |_| Ok(()))?,
            }
            window.free()
        })
    });
    assert_reported(outputs, &["in wait on window 1; missing: rank 2 has yet to complete"]);
}

#[test]
fn a_large_job_prints_one_report() {
    let outputs = job(16).only(&ROUTES[..1]).env("ONESIDED_WATCHDOG", "1500ms").run(|| {
        onesided::run(|world| {
            if [5, 6, 11].contains(&world.rank()) {
                compute_until_printed(world, LAST_LINE);
                // Any second report would come within this time.
                thread::sleep(Duration::from_millis(1200));
            }
            world.barrier()
        })
    });
    for output in &outputs {
        assert_eq!(output.stderr.matches(LAST_LINE).count(), 1, "{output}");
    }
    assert_reported(
        outputs,
        &["ranks 0-4, 7-10, 12-15 have waited", "in barrier; missing: ranks 5, 6, 11\n"],
    );
}

#[track_caller]
fn assert_timeout(error: &Error, culprit: usize, words: &str) {
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Timeout, Some(culprit)), "{error}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}

/// Ends the rank once all of `ranks` have got here, in the middle of its epochs.
fn leave_together(world: &World, ranks: &[usize]) -> ! {
    eprintln!("rank {} is done", world.rank());
    ranks.iter().for_each(|rank| compute_until_printed(world, &format!("rank {rank} is done")));
    world.abort(7, "the test has passed")
}

#[test]
fn a_cycle_of_locks_is_a_deadlock() {
    let outputs = watched(3).env("ONESIDED_TIMEOUT", "1200ms").try_run(|| {
        onesided::run(|world| -> Result<()> {
            let (me, next) = (world.rank(), (world.rank() + 1) % 3);
            let windows = [world.allocate::<u64>(1)?, world.allocate(1)?, world.allocate(1)?];
            windows[me].lock(Lock::Exclusive, 0, |epoch| {
                epoch.fetch_add(1, 0, 0).and_then(|_| world.barrier())?;
                let outcome = windows[next].lock(Lock::Shared, 0, |epoch| epoch.flush(0));
                assert_timeout(&outcome.unwrap_err(), next, "deadlock: ranks 0-2 wait for");
                leave_together(world, &[0, 1, 2])
            })
        })
    });
    for output in outputs {
        assert!(output.stderr.contains("the test has passed"), "{output}");
        assert_eq!(output.stderr.matches("onesided:   deadlock: ranks 0-2").count(), 1, "{output}");
    }
}

#[test]
fn every_timeout_in_a_fence_names_the_missing_rank() {
    let outputs = job(4).only(&ROUTES[..1]).env("ONESIDED_TIMEOUT", "1s").try_run(|| {
        onesided::run(|world| -> Result<()> {
            let mut window = world.allocate::<u64>(1)?;
            window.set_name("halo");
            if world.rank() != 3 {
                let error = window.fence(|_| Ok(())).unwrap_err();
                assert_timeout(&error, 3, "missing: rank 3; rank 3 is running");
                assert!(
                    error.to_string().starts_with("fence on window \"halo\": timed"),
                    "{error}"
                );
            }
            leave_together(world, &[0, 1, 2])
        })
    });
    for output in outputs {
        assert!(output.stderr.contains("the test has passed"), "{output}");
    }
}

#[test]
fn an_agent_reports_its_own_wait_once() {
    let outputs = job(1).only(&ROUTES[..1]).launcher(Launcher::None).run(|| -> Result<()> {
        let agent = Agent::start(&Config::new().listen("lo").watchdog(Duration::from_millis(50)))?;
        let region = agent.allocate::<u64>(1, Access::ReadWrite)?;
        let waited =
            region.wait_notifications(0, 1, Wait::new().timeout(Duration::from_millis(400)));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::Timeout);
        Ok(())
    });
    for output in outputs {
        let report = " in wait for notifications for a peer, and goes on waiting\n";
        assert_eq!(output.stderr.matches(report).count(), 1, "{output}");
    }
}
