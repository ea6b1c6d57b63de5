//! Contended accumulates and locks give exact totals.

use harness::{Setup, job};
use onesided::{Assert, Epoch, Lock, Op, Result, Route};

use crate::support::{assert_all, on_windows, within};

const ROUNDS: u64 = 200;

fn increment_by_swapping(epoch: &Epoch<u64>, rank: usize, at: usize) -> Result<()> {
    let mut expected = 0;
    loop {
        match epoch.compare_and_swap(expected, expected + 1, rank, at)? {
            found if found == expected => return Ok(()),
            found => expected = found,
        }
    }
}

#[test]
fn large_contended_sums_are_exact() {
    const LEN: usize = 40_000;
    on_windows::<f64>(4, LEN, |world, window, site| {
        let mine = vec![world.rank() as f64 + 1.0; LEN];
        window.lock_all(|epoch| {
            let mut targets = (0..5 * world.size()).map(|turn| turn % world.size());
            targets.try_for_each(|to| epoch.accumulate(&mine, to, site.at(to, 0), Op::Sum))
        })?;
        assert_all(&site.settled(world, window)?, |_| 50.0);
        Ok(())
    });
}

#[test]
fn a_fetch_add_is_atomic_with_a_long_sum() {
    on_windows::<u64>(3, 1024, |world, window, site| {
        window.lock_all(|epoch| {
            (0..ROUNDS).try_for_each(|_| match world.rank() {
                1 => epoch.accumulate(&[1; 1024], 0, site.at(0, 0), Op::Sum).and(epoch.flush(0)),
                2 => epoch.fetch_add(1, 0, site.at(0, 0)).map(drop),
                _ => Ok(()),
            })
        })?;
        let totals = site.settled(world, window)?;
        if world.rank() == 0 {
            assert_all(&totals, |index| if index == 0 { 2 * ROUNDS } else { ROUNDS });
        }
        Ok(())
    });
}

#[test]
fn short_sums_mix_with_swaps_on_other_words() {
    const SUMS: u32 = 2000;
    on_windows::<u32>(3, 8, |world, window, site| {
        let me = world.rank();
        window.lock_all(|epoch| {
            for round in 0..SUMS {
                epoch.accumulate(&[1; 5], 0, site.at(0, 0), Op::Sum)?;
                if round % 10 == 0 {
                    let old = epoch.fetch_and_op(round + 10, 0, site.at(0, 5 + me), Op::Replace)?;
                    assert_eq!(old, round);
                }
            }
            Ok(())
        })?;
        let words = site.settled(world, window)?;
        if me == 0 {
            assert_all(&words, |index| if index < 5 { 3 * SUMS } else { SUMS });
        }
        Ok(())
    });
}

#[test]
fn the_owner_and_its_peers_swap_one_word() {
    on_windows::<u64>(3, 1, |world, window, site| {
        window.lock_all(|epoch| {
            (0..ROUNDS / 2).try_for_each(|_| increment_by_swapping(epoch, 0, site.at(0, 0)))
        })?;
        let word = site.settled(world, window)?;
        assert_eq!(world.allgather(word[0])?, [3 * ROUNDS / 2, 0, 0]);
        Ok(())
    });
}

/// Rank 0 allocates from the runtime and the others from the heap, so one window has both routes.
#[test]
fn one_window_mixes_mapped_and_framed_targets() {
    within(job(3).only(&[Setup::AUTO]), |world| {
        let (mut memory, mut heap) = (world.memory::<u64>(2)?, [0; 2]);
        let mine = if world.rank() == 0 { &raw mut *memory } else { &raw mut heap[..] };
        // SAFETY: both are left alone until the window is freed, or the test has failed.
        let window = unsafe { world.expose_borrowed(mine) }?;
        let routes = [window.route_to(0)?, window.route_to(2)?];
        assert!(world.rank() != 1 || routes == [Route::Mapped, Route::Framed], "{routes:?}");
        window.lock_all(|epoch| {
            (0..3 * ROUNDS as usize).map(|turn| turn % 3).try_for_each(|target| {
                increment_by_swapping(epoch, target, 0)?;
                epoch.accumulate(&[1, 1], target, 0, Op::Sum)
            })
        })?;
        world.barrier()?;
        assert_eq!(window.local().to_vec(), [6 * ROUNDS, 3 * ROUNDS]);
        window.free()
    });
}

#[test]
fn unchecked_locks_keep_accumulates_atomic() {
    on_windows::<f64>(4, 1, |world, window, site| {
        // SAFETY: every lock on this window is shared.
        unsafe { window.assume(Assert::NO_CHECK) };
        for _ in 0..ROUNDS {
            window.lock(Lock::Shared, 0, |epoch| {
                epoch.accumulate(&[1.0], 0, site.at(0, 0), Op::Sum)
            })?;
        }
        let total = site.settled(world, window)?;
        assert_eq!(world.allgather(total[0])?[0], 4.0 * ROUNDS as f64);
        Ok(())
    });
}

#[test]
fn no_element_is_ever_half_replaced() {
    const LEN: usize = 300;
    on_windows::<u128>(3, LEN, |world, window, site| {
        window.lock_all(|epoch| {
            let (at, mut seen) = (site.at(0, 0), [0; LEN]);
            for round in 0..ROUNDS as usize {
                if world.rank() == 1 {
                    let fill = vec![[0, u128::MAX][round % 2]; LEN];
                    epoch.raccumulate(fill, 0, at, Op::Replace)?.wait()?;
                    epoch.flush(0)?;
                } else {
                    epoch.scope(|epoch| epoch.get_accumulate(&[], &mut seen, 0, at, Op::NoOp))?;
                    assert!(seen.iter().all(|element| [0, u128::MAX].contains(element)));
                }
            }
            Ok(())
        })
    });
}

#[test]
fn exclusive_locks_exclude_writers_and_readers() {
    const LEN: usize = 64;
    const TURNS: u64 = 40;
    on_windows::<u64>(4, LEN, |world, window, site| {
        let at = site.at(0, 0);
        let read = |epoch: &Epoch<u64>| {
            let cells = epoch.rget(vec![0; LEN], 0, at)?.wait()?;
            assert_all(&cells, |_| cells[0]);
            Ok(cells[0])
        };
        for turn in 0..TURNS {
            if world.rank() == 0 && !site.is_dynamic() {
                window.with_local(|cells| cells.iter_mut().for_each(|cell| *cell += 1))?;
            } else {
                // Written in two steps, so that an intruder would find the halves unequal.
                window.lock(Lock::Exclusive, 0, |epoch| {
                    let half = epoch.rput(vec![read(epoch)? + 1; LEN / 2], 0, at)?.wait()?;
                    epoch.flush(0)?;
                    epoch.rput(half, 0, site.at(0, LEN / 2)).map(drop)
                })?;
            }
            if turn % 2 == 0 { window.lock(Lock::Shared, 0, read) } else { window.lock_all(read) }?;
        }
        world.barrier()?;
        assert_eq!(window.lock_all(read)?, 4 * TURNS);
        Ok(())
    });
}

#[test]
fn readers_do_not_starve_a_writer() {
    on_windows::<u64>(4, 1, |world, window, site| {
        let at = site.at(0, 0);
        world.barrier()?;
        if world.rank() == 3 {
            return window.lock(Lock::Exclusive, 0, |epoch| epoch.put(&[1], 0, at));
        }
        while window.lock(Lock::Shared, 0, |epoch| epoch.rget(vec![0], 0, at)?.wait())? == [0] {}
        Ok(())
    });
}

/// The accumulate lock has a stripe for every 64 KiB, and the stripes come round after 1 MiB.
#[test]
fn sums_of_every_reach_are_atomic_with_each_other() {
    const STEP: usize = (64 << 10) / size_of::<u64>();
    const STEPS: usize = 18;
    on_windows::<u64>(3, STEPS * STEP + 1, |world, window, site| {
        let across = onesided::Layout::strided(STEPS, 1, STEP as isize)?;
        window.lock_all(|epoch| {
            (0..5 * STEPS).try_for_each(|round| {
                let edge = (1 + round % STEPS) * STEP;
                match world.rank() {
                    0 => epoch.accumulate(&[1; STEPS], 0, across.at(site.at(0, STEP)), Op::Sum),
                    1 => epoch.accumulate(&[0, 1], 0, site.at(0, edge - 1), Op::Sum),
                    _ => epoch.accumulate(&[1], 0, site.at(0, edge), Op::Sum),
                }
            })
        })?;
        let totals = site.settled(world, window)?;
        let is_edge = |index: usize| world.rank() == 0 && index > 0 && index.is_multiple_of(STEP);
        assert_all(&totals, |index| if is_edge(index) { 5 * STEPS as u64 + 10 } else { 0 });
        Ok(())
    });
}
