//! Ok means done: a failure reaches every scope, thread and request whose operation it lost.

use std::sync::Barrier;
use std::thread::{scope, sleep};
use std::time::Duration;

use harness::job;
use onesided::{Config, Epoch, ErrorKind, Hints, Request, Result, World};

use crate::support::{OVER_TCP, Stopped, meet, on, refused};

const UNTOUCHED: [u64; 4] = [0; 4];
const ROW: [u64; 4] = [7; 4];

/// Two threads each get a row in a scope. `between` runs once both have issued, and the second
/// scope ends only after the first.
fn get_twice(
    epoch: &Epoch<u64>,
    offset: usize,
    between: impl FnOnce(),
) -> [(Result<()>, [u64; 4]); 2] {
    let turn = Barrier::new(2);
    let get = |hold: Box<dyn FnOnce() + '_>| {
        let mut row = UNTOUCHED;
        let outcome = epoch.scope(|inner| {
            let issued = inner.get(&mut row, 1, offset);
            turn.wait();
            hold();
            issued
        });
        (outcome, row)
    };
    scope(|threads| {
        let second = threads.spawn(|| get(Box::new(|| _ = turn.wait())));
        let first = get(Box::new(between));
        turn.wait();
        [first, second.join().unwrap()]
    })
}

#[test]
fn a_death_fails_every_scope_and_request_that_it_left_without_data() {
    let outputs = job(2).keep_alive().try_run(|| {
        let world = World::init(&Config::new())?;
        let window = world.expose(ROW.to_vec())?;
        let pid = world.allgather(std::process::id())?[1];
        let _ = window.lock_all(|epoch| {
            epoch.fetch_add(0, 1, 0)?;
            let Some(target) = Stopped::by_rank_0(&world, &[1])? else { return meet(1, "never") };
            std::mem::forget(target);
            let request = epoch.rget(UNTOUCHED.to_vec(), 1, 0)?;
            let kill = || {
                assert!(harness::process::signal(pid, libc::SIGKILL));
                while epoch.flush(1).is_ok() {}
            };
            for (outcome, row) in get_twice(epoch, 0, kill) {
                assert!(outcome.is_err() || row == ROW, "a scope returned Ok without its data");
            }
            assert!(request.wait().ok().is_none_or(|row| row == ROW));
            println!("checked");
            Ok(())
        });
        Result::<()>::Ok(())
    });
    for output in outputs {
        assert!(output.stdout.contains("checked"), "{output}");
    }
}

#[test]
fn a_refusal_fails_every_scope_and_request_that_it_left_without_data() {
    on(2, |world| {
        let window = world.dynamic::<u64>()?;
        let outside = world.allgather(window.attach(ROW.to_vec())?)?[1].at(ROW.len());
        let mut requests = Vec::new();
        if world.rank() == 0 {
            // The end of the epoch may report the refusals once more.
            let _ = window.lock_all(|epoch| {
                for (outcome, _) in get_twice(epoch, outside, || ()) {
                    refused(outcome, ErrorKind::Range, &[]);
                }
                requests.extend((0..2).map(|_| epoch.rget(UNTOUCHED.to_vec(), 1, outside)));
                Ok(())
            });
        }
        let mut waits = requests.into_iter().map(|request| request.and_then(Request::wait));
        waits
            .next()
            .into_iter()
            .for_each(|after_epoch| refused(after_epoch, ErrorKind::Range, &[]));
        window.free()?;
        waits.for_each(|after_free| refused(after_free, ErrorKind::Range, &[]));
        Ok(())
    });
}

#[test]
fn a_scope_that_outlasts_the_job_fails_if_its_data_never_came() {
    job(2).run(|| {
        let world = World::init(&Config::new())?;
        let mut window = world.expose(ROW.to_vec())?;
        if world.rank() == 1 {
            // The lock keeps the get waiting to the end.
            let _ = window.with_local(|_| world.barrier().and_then(|()| world.finalize()).unwrap());
            return Ok(());
        }
        world.barrier()?;
        let _ = window.lock_all(|epoch| {
            let mut row = UNTOUCHED;
            let got =
                epoch.scope(|inner| inner.get(&mut row, 1, 0).and_then(|()| world.finalize()));
            assert!(got.is_err(), "a scope returned Ok with {row:?}");
            Ok(())
        });
        Result::<()>::Ok(())
    });
}

#[test]
fn a_scope_that_outlasts_the_job_gives_back_no_buffer_that_the_network_still_holds() {
    let outputs = job(3).only(&OVER_TCP[..2]).keep_alive().try_run(|| {
        let world = World::init(&Config::new())?;
        let (window, remnant) = (world.expose(ROW.to_vec())?, world.with_hints(Hints::empty()));
        let pids = world.allgather(std::process::id())?;
        let _ = window.lock_all(|epoch| {
            epoch.fetch_add(0, 1, 0)?;
            let Some(target) = Stopped::by_rank_0(&world, &[1])? else { return meet(1, "checked") };
            let mut row = UNTOUCHED;
            let got = epoch.scope(|inner| {
                inner.get(&mut row, 1, 0)?;
                // After a death, finalize waits neither for the stopped rank nor for the get.
                assert!(harness::process::signal(pids[2], libc::SIGKILL));
                assert!(world.finalize().is_err());
                Ok(())
            });
            drop(target);
            for _ in 0..100 {
                remnant.progress();
                sleep(Duration::from_millis(2));
            }
            meet(0, "checked")?;
            assert_eq!(std::hint::black_box(row), UNTOUCHED, "a get landed after its scope");
            assert!(got.is_err(), "a scope returned Ok without its data");
            println!("checked");
            Ok(())
        });
        Result::<()>::Ok(())
    });
    for output in outputs {
        let ended = output.stderr.contains("buffers are in flight");
        assert!(ended || output.stdout.contains("checked"), "{output}");
    }
}
