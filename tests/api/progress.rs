//! A target that is busy or stopped, frames that gather, and the progress settings.

use std::collections::HashMap;
use std::time::Duration;

use harness::{Setup, job};
use onesided::{Epoch, ErrorKind, Lock, Op, Result, Wait, World};

use crate::support::{
    OVER_TCP, Stopped, assert_all, each_window, on_windows, refused, right, sleep_until, within,
};

#[test]
fn a_target_that_sleeps_outside_the_library_still_answers() {
    on_windows::<u64>(2, 3, |world, window, site| {
        let at = |index| site.at(1, index);
        site.local(window).store(0, 7)?;
        world.barrier()?;
        if world.rank() == 1 {
            // Only the origin's last put ends the sleep.
            return sleep_until(|| Ok(site.local(window).load(2)? == 1));
        }
        // Long enough for the target's progress thread to have gone to sleep too.
        std::thread::sleep(Duration::from_millis(20));
        window.lock(Lock::Exclusive, 1, |epoch| {
            assert_eq!(epoch.rget(vec![0], 1, at(0))?.wait()?, [7]);
            epoch.accumulate(&[5], 1, at(1), Op::Sum)
        })?;
        assert_eq!(window.lock_all(|epoch| epoch.fetch_add(1, 1, at(1)))?, 5);
        window.lock(Lock::Shared, 1, |epoch| epoch.put(&[1], 1, at(2)))
    });
}

#[test]
fn operations_leave_though_the_origin_makes_no_further_call() {
    on_windows::<u64>(2, 2, |world, window, site| {
        let peer = right(world);
        window.lock_all(|epoch| {
            epoch.put(&[1], peer, site.at(peer, 0))?;
            epoch.accumulate(&[2], peer, site.at(peer, 1), Op::Sum)?;
            sleep_until(|| Ok(site.local(window).to_vec() == [1, 2]))
        })
    });
}

#[test]
fn accumulates_to_a_stopped_target_return_at_once() {
    within(job(2).only(OVER_TCP), |world| {
        each_window::<u64>(world, 16, |window, site| {
            if let Some(target) = Stopped::by_rank_0(world, &[1])? {
                window.lock(Lock::Shared, 1, |epoch| {
                    // A call that waited for the target would never return.
                    for _ in 0..1000 {
                        epoch.accumulate(&[1; 16], 1, site.at(1, 0), Op::Sum)?;
                    }
                    let brief = Wait::new().timeout(Duration::from_millis(20));
                    refused(epoch.flush_with(Some(1), brief), ErrorKind::Timeout, &["rank 1"]);
                    drop(target);
                    Ok(())
                })?;
            }
            assert_all(&site.settled(world, window)?, |_| 1000 * world.rank() as u64);
            Ok(())
        })
    });
}

/// The fewest messages that rank 0, and then rank 1, sent during one of several runs of `burst`.
/// An origin that loses its core looks idle, and its frame rightly leaves early.
fn fewest_messages(world: &World, burst: impl Fn() -> Result<()>) -> Result<Vec<u64>> {
    let mut fewest = u64::MAX;
    let sent_during = |work: &dyn Fn() -> Result<()>| {
        let before = world.stats().messages;
        world.barrier()?;
        if world.rank() == 0 {
            work()?;
        }
        world.barrier()?;
        Result::<_>::Ok(world.stats().messages - before)
    };
    let barriers = sent_during(&|| Ok(()))?;
    for _ in 0..20 {
        fewest = fewest.min(sent_during(&burst)? - barriers);
    }
    world.allgather(fewest)
}

#[test]
fn a_burst_of_small_operations_takes_a_handful_of_messages() {
    within(job(2).only(&[Setup::AUTO_TCP, Setup::FRAMED_SHM]), |world| {
        let window = world.allocate::<u64>(2048)?;
        // On one host frames are small on purpose, so that both sides work at once.
        let most = if harness::setup().is_tcp() { 6 } else { 16 };
        type Operation = fn(&Epoch<u64>, usize) -> Result<()>;
        let operations: [Operation; 3] = [
            |epoch, at| epoch.put(&[1], 1, at),
            |epoch, at| epoch.accumulate(&[1], 1, at, Op::Sum),
            |epoch, at| epoch.get(onesided::Place::from(2047).of(epoch.local()), 1, at),
        ];
        for operation in operations {
            let sent = fewest_messages(world, || {
                window.lock_all(|epoch| {
                    (0..2048).step_by(2).try_for_each(|at| operation(epoch, at))?;
                    epoch.flush(1)
                })
            })?;
            assert!(sent.iter().all(|sent| (1..=most).contains(sent)), "{sent:?} messages");
        }
        let locked_put = || window.lock(Lock::Exclusive, 1, |epoch| epoch.put(&[1], 1, 0));
        assert_eq!(fewest_messages(world, locked_put)?, [1, 1]);
        window.free()
    });
}

#[test]
fn a_lock_that_is_held_delays_no_other_window() {
    on_windows::<u64>(2, 1, |world, window, site| {
        let other = world.allocate::<u64>(1)?;
        if world.rank() == 1 {
            window.lock(Lock::Exclusive, 1, |_| {
                world.barrier()?;
                other.wait_notifications(0, 1, Wait::new())?;
                assert_eq!(site.local(window).load(0)?, 0);
                Ok(())
            })?;
        } else {
            world.barrier()?;
            std::thread::scope(|threads| {
                let blocked = threads.spawn(|| {
                    window.lock(Lock::Shared, 1, |epoch| epoch.put(&[1], 1, site.at(1, 0)))
                });
                std::thread::sleep(Duration::from_millis(20));
                other.lock_all(|epoch| epoch.put_notify(&[1], 1, 0, 0))?;
                blocked.join().unwrap()
            })?;
        }
        assert_eq!(site.settled(world, window)?, [world.rank() as u64]);
        other.free()
    });
}

/// Far more than the smallest limit on bytes in flight, from every rank to every rank.
fn flood(world: &World) -> Result<()> {
    const LEN: usize = 20_000;
    each_window::<u64>(world, 2 * LEN, |window, site| {
        let (ones, mut copy) = (vec![1; LEN], vec![0; LEN]);
        window.lock_all(|epoch| {
            for target in 0..world.size() {
                epoch.put(&ones, target, site.at(target, LEN))?;
                for (index, piece) in ones.chunks(100).enumerate() {
                    epoch.accumulate(piece, target, site.at(target, 100 * index), Op::Sum)?;
                }
                epoch.accumulate(&ones, target, site.at(target, 0), Op::Sum)?;
            }
            Ok(())
        })?;
        window.fence(|epoch| epoch.get(&mut copy, right(world), site.at(right(world), 0)))?;
        assert_all(&copy, |_| 2 * world.size() as u64);
        Ok(())
    })
}

#[test]
fn every_progress_and_wait_setting_gets_the_work_done() {
    let settings = [
        ("ONESIDED_PROGRESS", "manual"),
        ("ONESIDED_PROGRESS", "thread"),
        ("ONESIDED_WAIT", "block"),
        ("ONESIDED_WAIT", "spin"),
        ("ONESIDED_IN_FLIGHT", "64k"),
    ];
    for (name, value) in settings {
        within(job(2).env(name, value), flood);
    }
}

#[test]
fn manual_progress_answers_only_when_called() {
    within(job(2).only(OVER_TCP).env("ONESIDED_PROGRESS", "manual"), |world| {
        let window = world.allocate::<u64>(1)?;
        let mark = |name| harness::scratch().join(name);
        if world.rank() == 1 {
            std::fs::write(mark("idle"), "").unwrap();
            sleep_until(|| Ok(mark("timed out").exists()))?;
            sleep_until(|| Ok(!world.progress() && window.local().load(0)? == 1))?;
        } else {
            sleep_until(|| Ok(mark("idle").exists()))?;
            window.lock_all(|epoch| {
                epoch.put(&[1], 1, 0)?;
                let brief = Wait::new().timeout(Duration::from_millis(50));
                refused(epoch.flush_with(None, brief), ErrorKind::Timeout, &[]);
                std::fs::write(mark("timed out"), "").unwrap();
                Ok(())
            })?;
        }
        window.free()
    });
}

/// How often each of the runtime's threads has gone to sleep.
fn naps_of_the_runtime() -> HashMap<u64, u64> {
    let statuses = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = statuses.flat_map(|task| std::fs::read_to_string(task?.path().join("status")));
    let naps = |status: String| {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        let number = |name| field(name).parse().unwrap();
        (field("Name:") == "onesided").then(|| (number("Pid:"), number("voluntary_ctxt_switches:")))
    };
    statuses.filter_map(naps).collect()
}

#[test]
fn a_neighbour_that_only_waits_for_a_rank_leaves_its_thread_asleep() {
    const ROUNDS: u64 = 100;
    // A spinning wait never sleeps, so no wake-up is for the program's sake.
    within(job(2).only(&[Setup::AUTO]).env("ONESIDED_WAIT", "spin"), |world| {
        let mut window = world.expose(vec![0_u64])?;
        let (before, start) = (naps_of_the_runtime(), std::time::Instant::now());
        let dawdle = || std::thread::sleep(Duration::from_millis(2 * world.rank() as u64));
        for _ in 0..ROUNDS {
            dawdle();
            world.barrier()?;
            dawdle();
            window.fence(|_| Ok(()))?;
        }
        // The thread that only looked for deaths may have ended meanwhile.
        let since = |(thread, naps)| naps - before.get(&thread).unwrap_or(&0);
        let naps: u64 = naps_of_the_runtime().into_iter().map(since).sum();
        // The thread looks round ten times a second, and then naps a few times.
        let unasked = start.elapsed().as_millis() / 10;
        assert!(world.rank() == 0 || naps < ROUNDS / 2 + unasked as u64, "{naps} naps");
        window.free().map(drop)
    });
}
