//! Fence, post and start, and their misuse.

use std::panic::{self, AssertUnwindSafe};
use std::thread::{sleep, yield_now};
use std::time::Duration;

use onesided::{Assert, Epoch, ErrorKind, Lock, Op, Result};

use crate::support::{Access, left, on, on_windows, refused, right};

const NAP: Duration = Duration::from_millis(20);

fn nothing<T>(_: &Epoch<T>) -> Result<()> {
    Ok(())
}

#[test]
fn empty_groups_then_a_real_epoch() {
    on_windows::<usize>(3, 1, |world, window, site| {
        let (from, to) = (left(world), right(world));
        window.start(&[], nothing)?;
        window.post(&[], |_| Ok(()))?;
        window.post(&[], |exposure| exposure.test().map(|ended| assert!(ended)))?;
        window.post(&[from], |_| window.start(&[to], nothing))?;
        let mine = [world.rank()];
        window
            .post(&[from], |_| window.start(&[to], |epoch| epoch.put(&mine, to, site.at(to, 0))))?;
        assert_eq!(site.local(window).load(0)?, from);
        Ok(())
    });
}

#[test]
fn each_get_sees_the_round_of_a_slow_poster() {
    on(2, |world| {
        let window = world.allocate::<u32>(1)?;
        for round in 1..=1000 {
            if world.rank() == 0 {
                if round % 100 == 0 {
                    sleep(Duration::from_millis(1));
                }
                window.local().store(0, round)?;
                window.post(&[1], |_| Ok(()))?;
            } else {
                let mut seen = [0];
                window.start(&[0], |epoch| epoch.get(&mut seen, 0, 0))?;
                assert_eq!(seen, [round]);
            }
        }
        window.free()
    });
}

#[test]
fn an_exposure_tests_true_only_after_every_origin() {
    on_windows::<u32>(3, 1, |world, window, site| {
        if world.rank() != 0 {
            world.barrier()?;
            sleep(NAP * (world.rank() as u32 - 1));
            return window.start(&[0], |epoch| epoch.accumulate(&[1], 0, site.at(0, 0), Op::Sum));
        }
        window.post(&[2, 1], |exposure| {
            assert!(!exposure.test()?);
            world.barrier()?;
            while !exposure.test()? {
                yield_now();
            }
            assert_eq!(site.local(window).load(0)?, 2);
            assert!(exposure.test()?);
            Ok(())
        })
    });
}

#[test]
fn nothing_reaches_a_target_before_it_enters() {
    on_windows::<u32>(2, 1, |world, window, site| {
        for access in [Access::Fence, Access::Post] {
            if world.rank() == 1 {
                sleep(NAP);
                site.local(window).store(0, 1)?;
            }
            let data = &[2][..1 - world.rank()];
            access.run(world, window, 1, |epoch| epoch.put(data, 1, site.at(1, 0)))?;
            assert_eq!(site.local(window).load(0)?, 2 * world.rank() as u32);
        }
        Ok(())
    });
}

#[test]
fn every_kind_of_epoch_follows_every_other() {
    on_windows::<u32>(3, 1, |world, window, site| {
        let (peer, at) = (right(world), site.at(right(world), 0));
        for (first, second) in Access::EVERY.iter().flat_map(|a| Access::EVERY.map(|b| (a, b))) {
            first.run(world, window, peer, nothing)?;
            second.run(world, window, peer, |epoch| epoch.accumulate(&[1], peer, at, Op::Sum))?;
        }
        assert_eq!(site.settled(world, window)?, [25]);
        Ok(())
    });
}

#[test]
fn true_assertions_change_no_result() {
    on_windows::<u32>(3, 1, |world, window, site| {
        let (peer, at) = (right(world), site.at(right(world), 0));
        let add = |epoch: &Epoch<u32>| epoch.accumulate(&[1], peer, at, Op::Sum);
        // SAFETY: no rank stores, each has one origin, and a barrier puts posts before starts.
        unsafe { window.assume(Assert::NO_CHECK | Assert::NO_STORE) };
        window.post(&[left(world)], |_| world.barrier().and(window.start(&[peer], add)))?;
        window.fence(add)?;
        window.lock(Lock::Exclusive, peer, add)?;
        world.barrier()?;
        // SAFETY: it asserts nothing.
        unsafe { window.assume(Assert::empty()) };
        Access::Post.run(world, window, peer, add)?;
        assert_eq!(site.local(window).load(0)?, 4);
        Ok(())
    });
}

#[test]
fn locks_on_different_ranks_nest() {
    on_windows::<u32>(3, 1, |world, window, site| {
        let add = |epoch: &Epoch<u32>, rank| {
            let old = epoch.rget(vec![0], rank, site.at(rank, 0))?.wait()?;
            epoch.rput(vec![old[0] + 1], rank, site.at(rank, 0))?.wait()?;
            epoch.flush(rank)
        };
        for _ in 0..10 {
            window.lock(Lock::Exclusive, 0, |first| {
                add(first, 0)?;
                window.lock(Lock::Exclusive, 2, |second| add(second, 2).and(add(first, 0)))
            })?;
        }
        let total = site.settled(world, window)?[0];
        assert_eq!(world.allgather(total)?, [60, 0, 30]);
        Ok(())
    });
}

#[test]
fn misuse_of_epochs_is_refused_and_harms_nothing() {
    on_windows::<u32>(2, 1, |world, window, site| {
        let (me, peer) = (world.rank(), right(world));
        let add = |epoch: &Epoch<u32>| epoch.accumulate(&[1], peer, site.at(peer, 0), Op::Sum);
        let misuse = |outcome: Result<()>, word| refused(outcome, ErrorKind::Epoch, &[word]);

        window.lock(Lock::Shared, peer, |epoch| {
            misuse(window.lock(Lock::Shared, peer, nothing), "lock");
            misuse(window.lock_all(nothing), "lock");
            misuse(window.start(&[peer], nothing), "lock");
            misuse(epoch.put(&[9], me, site.at(me, 0)), "locks rank");
            misuse(epoch.flush(me), "locks rank");
            // Not even where another scope holds that lock.
            window.lock(Lock::Shared, me, |_| {
                misuse(epoch.fetch_add(9, me, site.at(me, 0)).map(drop), "locks rank");
                Ok(())
            })?;
            add(epoch)
        })?;
        window.lock_all(|epoch| {
            misuse(window.lock(Lock::Shared, peer, nothing), "lock");
            misuse(window.lock_all(nothing), "lock");
            misuse(window.start(&[], nothing), "lock");
            add(epoch)
        })?;
        window.post(&[peer], |_| {
            misuse(window.post(&[peer], |_| Ok(())), "post");
            window.start(&[peer], |epoch| {
                misuse(window.start(&[peer], nothing), "start");
                misuse(window.lock(Lock::Shared, peer, nothing), "start");
                misuse(window.lock_all(nothing), "start");
                misuse(epoch.put(&[9], me, site.at(me, 0)), "rank");
                misuse(epoch.flush(peer), "lock");
                add(epoch)
            })
        })?;
        window.fence(|epoch| {
            misuse(epoch.flush_all(), "lock");
            add(epoch)
        })?;

        refused(window.lock(Lock::Shared, 2, nothing), ErrorKind::Rank, &["2"]);
        refused(window.start(&[peer, 2], nothing), ErrorKind::Rank, &["2"]);
        refused(window.post(&[peer, peer], |_| Ok(())), ErrorKind::Rank, &["twice"]);
        Access::Post.run(world, window, peer, add)?;
        assert_eq!(site.local(window).load(0)?, 5);
        Ok(())
    });
}

#[test]
fn an_epoch_closes_after_an_error_or_a_panic() {
    on_windows::<u32>(2, 50_000, |world, window, site| {
        let (peer, at) = (right(world), site.at(right(world), 0));
        let mut round = 0;
        for (access, panics) in Access::EVERY.iter().flat_map(|a| [(a, false), (a, true)]) {
            let (mut ones, mut old) = (vec![1; 50_000], vec![u32::MAX; 50_000]);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                access.run(world, window, peer, |epoch| {
                    epoch.get_accumulate(&ones, &mut old, peer, at, Op::Sum)?;
                    if panics {
                        panic::resume_unwind(Box::new(()));
                    }
                    epoch.put(&[0], 9, 0)
                })
            }));
            ones.fill(1000);
            assert_eq!(outcome.ok().map(|returned| returned.is_err()), (!panics).then_some(true));
            assert!(old == [round; 50_000], "{access:?}");
            round += 1;
        }
        window.fence(nothing)?;
        assert!(site.local(window).to_vec() == [round; 50_000]);
        Ok(())
    });
}
