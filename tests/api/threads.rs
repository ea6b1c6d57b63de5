//! Many threads on one window, or one world.

use std::thread;

use onesided::{ErrorKind, Lock, Op, Result};

use crate::support::{
    Access, assert_all, each_window, on, on_windows, refused, right, sleep_until,
};

const THREADS: usize = 4;

/// Runs `body(thread)` on each of `count` threads.
fn in_parallel(count: usize, body: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let body = &body;
        let threads = Vec::from_iter((0..count).map(|thread| scope.spawn(move || body(thread))));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn threads_share_a_lock_epoch() {
    const ROUNDS: usize = 50;
    on_windows::<usize>(2, 2 + THREADS, |world, window, site| {
        let peer = right(world);
        window.lock_all(|epoch| {
            in_parallel(THREADS, |thread| {
                let own = site.at(peer, 2 + thread);
                let mut last = None;
                for round in 0..ROUNDS {
                    let ticket = Some(epoch.fetch_add(1, peer, site.at(peer, 0))?);
                    assert!(ticket > std::mem::replace(&mut last, ticket));
                    epoch.accumulate(&[1, 1], 0, site.at(0, 0), Op::Sum)?;

                    let (sent, mut back) = ([round + thread], [0]);
                    epoch.scope(|epoch| epoch.put(&sent, peer, own))?;
                    if round % 2 == 0 { epoch.flush(peer) } else { epoch.flush_all() }?;
                    epoch.scope(|epoch| epoch.get(&mut back, peer, own))?;
                    assert_eq!(back, sent);
                }
                Ok(())
            })
        })?;
        let each = THREADS * ROUNDS;
        let expected = if world.rank() == 0 { [3 * each, 2 * each] } else { [each, 0] };
        assert_eq!(site.settled(world, window)?[..2], expected);
        Ok(())
    });
}

#[test]
fn threads_share_an_active_epoch() {
    on_windows::<usize>(3, 64, |world, window, site| {
        for access in [Access::Fence, Access::Post] {
            access.run(world, window, 0, |epoch| {
                in_parallel(THREADS, |_| {
                    let mut targets = (0..30).map(|turn| turn % world.size());
                    targets
                        .try_for_each(|to| epoch.accumulate(&[1; 64], to, site.at(to, 0), Op::Sum))
                })
            })?;
        }
        assert_all(&site.local(window).to_vec(), |_| 2 * 30 * THREADS);
        Ok(())
    });
}

#[test]
fn threads_lock_a_rank_each() {
    on_windows::<usize>(3, 1, |world, window, site| {
        in_parallel(world.size(), |target| {
            (0..30).try_for_each(|_| {
                window.lock(Lock::Exclusive, target, |epoch| {
                    let old = epoch.rget(vec![0], target, site.at(target, 0))?.wait()?;
                    epoch.rput(vec![old[0] + 1], target, site.at(target, 0)).map(drop)
                })
            })
        })?;
        assert_eq!(site.settled(world, window)?, [90]);
        Ok(())
    });
}

#[test]
fn threads_make_windows_on_a_subgroup_each() {
    on(2, |world| {
        in_parallel(THREADS, |thread| {
            let group = world.subgroup(&[1, 0], thread as u64)?;
            for round in 0..5 {
                let mark = [100 * thread + round];
                assert_eq!(group.allgather(mark)?, [mark; 2]);
                each_window::<usize>(&group, 1, |window, site| {
                    let peer = right(&group);
                    window.fence(|epoch| epoch.put(&mark, peer, site.at(peer, 0)))?;
                    assert_eq!(site.local(window).to_vec(), mark);
                    Ok(())
                })?;
            }
            Ok(())
        })
    });
}

#[test]
fn two_threads_cannot_make_windows_on_one_group_at_once() {
    on(2, |world| {
        let mark = harness::scratch().join("refused");
        if world.rank() == 1 {
            sleep_until(|| Ok(mark.exists()))?;
            return world.allocate::<u8>(1)?.free();
        }
        in_parallel(2, |_| match world.allocate::<u8>(1) {
            Ok(window) => window.free(),
            second => {
                refused(second, ErrorKind::Argument, &["another thread"]);
                std::fs::write(&mark, "").unwrap();
                Ok(())
            }
        })
    });
}
