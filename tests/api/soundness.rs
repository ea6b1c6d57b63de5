//! What keeps safe code from a buffer in flight, or from a reference that a peer can write through.

use std::sync::Barrier;
use std::thread::{scope, sleep};
use std::time::Duration;

use harness::Setup;
use onesided::{ErrorKind, Lock, Op, Result};

use crate::support::{Access, OVER_TCP, Stopped, impatient, meet, on, refused, within};

#[test]
fn unsound_programs_do_not_compile() {
    harness::assert_none_compiles("tests/api/unsound");
}

#[test]
fn no_epoch_writes_through_a_local_slice() {
    on(2, |world| {
        let mut window = world.allocate::<u64>(1)?;
        for access in Access::EVERY {
            if world.rank() == 1 {
                window.with_local(|cells| {
                    cells[0] = 1;
                    world.barrier()?;
                    sleep(Duration::from_millis(20));
                    // SAFETY: the pointer comes from a reference.
                    assert_eq!(unsafe { cells.as_ptr().read_volatile() }, 1, "{access:?}");
                    Result::<()>::Ok(())
                })??;
            } else {
                world.barrier()?;
            }
            let data = &[2][..1 - world.rank()];
            access.run(world, &mut window, 1, |epoch| epoch.put(data, 1, 0))?;
            world.barrier()?;
            assert_eq!(window.local().load(0)?, 2 * world.rank() as u64);
        }
        window.free()
    });
}

#[test]
fn a_detach_waits_for_the_peers_that_hold_a_lock() {
    on(2, |world| {
        let mut window = world.dynamic::<u64>()?;
        let mine = window.attach(vec![0])?;
        let at = world.allgather(mine)?[1].at(0);
        if world.rank() == 0 {
            window.lock(Lock::Shared, 1, |epoch| {
                epoch.fetch_add(1, 1, at)?;
                world.barrier()?;
                sleep(Duration::from_millis(20));
                epoch.accumulate(&[1], 1, at, Op::Sum)
            })?;
        } else {
            world.barrier()?;
            assert_eq!(window.detach(mine)?, [2]);
        }
        window.free()
    });
}

#[test]
fn a_dropped_window_stays_reachable() {
    on(2, |world| {
        let window = world.expose(vec![5_u64; 1000])?;
        if world.rank() == 1 {
            drop(window);
            let reused = vec![0_u64; 1000];
            world.barrier().and(world.barrier())?;
            assert_eq!(std::hint::black_box(reused), [0; 1000]);
            return Ok(());
        }
        world.barrier()?;
        assert_eq!(window.lock_all(|epoch| epoch.fetch_add(1, 1, 999))?, 5);
        world.barrier()
    });
}

#[test]
fn a_close_that_timed_out_is_resumed_before_memory_is_lent() {
    within(impatient(2).only(&[Setup::AUTO, Setup::AUTO_TCP]), |world| {
        let mut window = world.allocate::<u64>(1)?;
        if world.rank() == 0 {
            refused(window.post(&[1], |_| Ok(())), ErrorKind::Timeout, &["rank 1"]);
            refused(
                window.with_local(|_| panic!("rank 1 may still write")),
                ErrorKind::Timeout,
                &[],
            );
        }
        meet(world.rank(), "timed out")?;
        match world.rank() {
            0 => assert_eq!(window.with_local(|cells| cells[0])?, 7),
            _ => window.start(&[0], |epoch| epoch.put(&[7], 0, 0))?,
        }
        window.free()
    });
}

#[test]
fn nested_unlocks_that_timed_out_are_both_resumed() {
    within(impatient(3).only(&[Setup::AUTO_TCP]), |world| {
        let window = world.allocate::<u64>(1)?;
        if let Some(_targets) = Stopped::by_rank_0(world, &[1, 2])? {
            let closed = window.lock(Lock::Exclusive, 1, |first| {
                first.put(&[1], 1, 0)?;
                window.lock(Lock::Exclusive, 2, |second| second.put(&[2], 2, 0))
            });
            refused(closed, ErrorKind::Timeout, &["unlock", "rank 2"]);
        }
        meet(world.rank(), "resumed")?;
        // A target that locked itself now could get in before the lock that is on its way.
        if world.rank() == 0 {
            window.lock_all(|_| Ok(()))?;
        }
        world.barrier()?;
        assert_eq!(window.lock_all(|epoch| epoch.local().load(0))?, world.rank() as u64);
        window.free()
    });
}

#[test]
fn resuming_an_unlock_leaves_another_threads_lock_alone() {
    within(impatient(2).only(&[Setup::AUTO_TCP, Setup::FRAMED_SHM]), |world| {
        let window = world.allocate::<u64>(2)?;
        if let Some(target) = Stopped::by_rank_0(world, &[1])? {
            let (issued, resumed) = (Barrier::new(2), Barrier::new(2));
            scope(|threads| {
                let successor = threads.spawn(|| {
                    issued.wait();
                    loop {
                        let mut entered = false;
                        let outcome = window.lock(Lock::Exclusive, 1, |epoch| {
                            entered = true;
                            resumed.wait();
                            epoch.put(&[2], 1, 1)
                        });
                        if entered {
                            return outcome;
                        }
                    }
                });
                let first = window.lock(Lock::Exclusive, 1, |epoch| {
                    issued.wait();
                    epoch.put(&[1], 1, 0)
                });
                refused(first, ErrorKind::Timeout, &["unlock"]);
                drop(target);
                let settled = window.lock(Lock::Shared, 0, |_| Ok(()));
                resumed.wait();
                settled.and(successor.join().unwrap())
            })?;
        }
        meet(world.rank(), "unlocked")?;
        assert_eq!(window.local().to_vec(), [[0, 0], [1, 2]][world.rank()]);
        window.free()
    });
}

#[test]
fn a_post_that_timed_out_leaves_the_buffers_of_other_epochs_alone() {
    within(impatient(2).only(&OVER_TCP[..2]), |world| {
        let window = world.expose(vec![7_u64])?;
        if let Some(target) = Stopped::by_rank_0(world, &[1])? {
            let mut row = [0];
            window.lock(Lock::Shared, 1, |epoch| {
                epoch.get(&mut row, 1, 0)?;
                refused(window.post(&[1], |_| Ok(())), ErrorKind::Timeout, &["rank 1"]);
                drop(target);
                Ok(())
            })?;
            assert_eq!(row, [7]);
        }
        meet(world.rank(), "timed out")
    });
}

#[test]
fn a_fence_that_timed_out_keeps_the_memory_from_being_lent() {
    within(impatient(2).only(&[Setup::AUTO, Setup::AUTO_TCP]), |world| {
        let mut window = world.allocate::<u64>(1)?;
        let mut entered = false;
        if world.rank() == 0 {
            let fenced = window.fence(|_| {
                entered = true;
                Ok(())
            });
            refused(fenced, ErrorKind::Timeout, &["fence"]);
            assert!(window.with_local(|_| panic!("rank 1 may still write")).is_err());
        }
        meet(world.rank(), "timed out")?;
        if !entered {
            let data = &[7][..world.rank()];
            window.fence(|epoch| epoch.put(data, 0, 0))?;
        }
        assert_eq!(window.with_local(|cells| cells[0])?, 7 * (1 - world.rank() as u64));
        window.free()
    });
}

#[test]
fn a_scope_that_cannot_get_its_buffer_back_ends_the_job() {
    let outputs = impatient(2).only(&OVER_TCP[..2]).try_run(|| {
        onesided::run(|world| {
            let window = world.allocate::<u64>(1)?;
            let Some(_target) = Stopped::by_rank_0(world, &[1])? else { return meet(1, "never") };
            let mut result = [0];
            let outcome = window.lock_all(|epoch| epoch.get(&mut result, 1, 0));
            println!("returned {outcome:?}");
            outcome
        })
    });
    for output in outputs {
        assert!(!output.status.success() && !output.stdout.contains("returned"), "{output}");
        assert!(output.stderr.contains("buffers are in flight"), "{output}");
    }
}
