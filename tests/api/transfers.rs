//! Put, get and notification.

use harness::{Launcher, Setup, job};
use onesided::{ErrorKind, Layout, Lock, Op, Result, Wait};

use crate::support::{
    Access, assert_all, each_window, left, meet, on_windows, refused, right, sleep_until, within,
};

/// Around every size at which a route might change its method.
const SIZES: [usize; 14] =
    [0, 1, 3, 8, 17, 255, 1024, 4097, 8192, 65_535, 65_537, 262_144, 300_001, 1 << 20];

/// Bytes that differ by position and by seed, without a short period.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|index| (index + seed) as u8 | 1).collect();
    period.repeat(len.div_ceil(251))[..len].to_vec()
}

#[test]
fn every_size_goes_there_and_back_in_every_epoch() {
    on_windows::<u8>(3, (1 << 20) + 8, |world, window, site| {
        let (peer, at) = (right(world), site.at(right(world), 3));
        for (round, len) in SIZES.into_iter().enumerate() {
            let access = Access::EVERY[round % Access::EVERY.len()];
            let sent = pattern(round + world.rank(), len);
            access.run(world, window, peer, |epoch| epoch.put(&sent, peer, at))?;

            let arrived = site.settled(world, window)?;
            assert!(arrived[3..3 + len] == pattern(round + left(world), len), "{len} {access:?}");
            assert_eq!((arrived[2], arrived[3 + len]), (0, 0));

            let mut back = vec![0; len + 2];
            let inner = &mut back[1..=len];
            access.run(world, window, peer, |epoch| epoch.get(inner, peer, at))?;
            assert!(back[1..=len] == sent, "{len} {access:?}");
            assert_eq!((back[0], back[len + 1]), (0, 0));
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn transfers_that_outgrow_the_cache_arrive_whole_and_in_rows() {
    const ROWS: usize = 4100;
    const ROW: usize = 4099;
    const STRIDE: usize = ROW + 64;
    within(job(2).only(&[Setup::AUTO, Setup::AUTO_TCP]), |world| {
        let (window, sent) = (world.expose(vec![0; ROWS * STRIDE])?, pattern(0, ROWS * ROW));
        let starts: [fn(usize) -> usize; 3] =
            [|row| row * ROW, |row| row * STRIDE, |row| row * STRIDE + row * row % 61];
        let mut expected = vec![0; ROWS * STRIDE];
        window.lock_all(|epoch| {
            for start in starts.into_iter().filter(|_| world.rank() == 0) {
                let rows = Layout::indexed((0..ROWS).map(|row| (start(row) as isize, ROW)))?;
                epoch.put(&sent, 1, rows.at(0))?;
                for (row, bytes) in sent.chunks(ROW).enumerate() {
                    expected[start(row)..][..ROW].copy_from_slice(bytes);
                }
                assert!(epoch.rget(vec![0; ROWS * STRIDE], 1, 0)?.wait()? == expected);
                assert!(epoch.rget(vec![0; ROWS * ROW], 1, rows.at(0))?.wait()? == sent);
            }
            Ok(())
        })?;
        meet(world.rank(), "done")?;
        window.free().map(drop)
    });
}

#[test]
fn data_is_there_when_a_flush_returns() {
    on_windows::<u8>(2, 1 << 20, |world, window, site| {
        // The signals go through files, so that they cannot queue behind the data.
        let signal = |name: &str| harness::scratch().join(name);
        let send = |name| std::fs::write(signal(name), "").unwrap();
        let receive = |name| sleep_until(|| Ok(std::fs::remove_file(signal(name)).is_ok()));
        window.lock_all(|epoch| {
            for len in (0..=20).map(|power| 1 << power) {
                let sent = pattern(2 * len, len);
                if world.rank() == 0 {
                    let request = epoch.rput(sent, 1, site.at(1, 0))?;
                    epoch.flush(1)?;
                    send("flushed");
                    receive("checked")?;
                    request.wait()?;
                } else {
                    receive("flushed")?;
                    let mut arrived = vec![0; len];
                    site.local(window).read(0, &mut arrived)?;
                    assert!(arrived == sent, "{len} bytes");
                    send("checked");
                }
            }
            Ok(())
        })
    });
}

#[test]
fn an_inner_scope_gives_its_buffer_back() {
    const LEN: usize = 20_000;
    on_windows::<u64>(2, 10 * LEN, |world, window, site| {
        let peer = right(world);
        window.lock_all(|epoch| {
            let mut buffer = vec![0; LEN];
            for round in 0..10 {
                buffer.fill(round as u64 + 1);
                epoch.scope(|epoch| epoch.put(&buffer, peer, site.at(peer, round * LEN)))?;
            }
            buffer.fill(0);
            epoch.flush(peer)?;
            for round in 0..10 {
                epoch.scope(|epoch| epoch.get(&mut buffer, peer, site.at(peer, round * LEN)))?;
                assert_all(&buffer, |_| round as u64 + 1);
            }
            Ok(())
        })
    });
}

#[test]
fn a_notification_follows_its_data_with_no_further_call() {
    const PIECES: usize = 250;
    const LEN: usize = 600;
    on_windows::<usize>(2, PIECES * LEN + 1, |world, window, site| {
        let data: Vec<usize> = (1..=PIECES * LEN).collect();
        let done = PIECES * LEN;
        window.lock_all(|epoch| {
            if world.rank() == 0 {
                for (piece, data) in data.chunks(LEN).enumerate() {
                    epoch.put_notify(data, 1, site.at(1, piece * LEN), 3)?;
                }
                return sleep_until(|| Ok(site.local(window).load(done)? == 1));
            }
            let mut seen = 0;
            while seen < PIECES {
                seen = window.wait_notifications(3, seen as u64 + 1, Wait::new())? as usize;
                // The end of the last piece counted is the likeliest to be late.
                assert_eq!(site.local(window).load(seen * LEN - 1)?, seen * LEN);
            }
            assert!(site.local(window).to_vec()[..done] == data);
            assert_eq!((window.notifications(3)?, window.notifications(2)?), (PIECES as u64, 0));
            epoch.put(&[1], 0, site.at(0, done))
        })
    });
}

#[test]
fn notifications_from_many_ranks_add_up() {
    on_windows::<usize>(4, 4, |world, window, site| {
        let mine = [world.rank() + 1];
        window.lock(Lock::Shared, 0, |epoch| {
            refused(epoch.put_notify(&mine, 0, site.at(0, 0), 16), ErrorKind::Argument, &["16"]);
            epoch.put_notify(&mine, 0, site.at(0, world.rank()), 15)?;
            epoch.put_notify(&[], 0, site.at(0, 0), 15)
        })?;
        if world.rank() == 0 {
            assert_eq!(window.wait_notifications(15, 8, Wait::new())?, 8);
            assert_all(&site.local(window).to_vec(), |rank| rank + 1);
        }
        Ok(())
    });
}

#[test]
fn window_memory_is_a_buffer_for_another_window() {
    on_windows::<usize>(2, 1000, |world, window, site| {
        let peer = right(world);
        let (from, to) = (world.expose(vec![world.rank() + 1; 1000])?, world.allocate(1000)?);
        window.lock(Lock::Exclusive, peer, |epoch| {
            epoch.put(from.local(), peer, site.at(peer, 0))?;
            epoch.flush(peer)?;
            epoch.get(to.local(), peer, site.at(peer, 0))
        })?;
        assert_all(&to.local().to_vec(), |_| world.rank() + 1);
        from.free().and(to.free())
    });
}

#[test]
fn a_lone_rank_does_everything_to_itself() {
    within(job(1).launcher(Launcher::None), |world| {
        each_window::<u32>(world, 4, |window, site| {
            let at = |index| site.at(0, index);
            let batch = window.prepare(0, &[0, 1], &[at(3), at(2)], &[1, 1], 2)?;
            for access in Access::EVERY {
                let (mut got, mut old) = ([0; 2], [0; 2]);
                access.run(world, window, 0, |epoch| {
                    epoch.put_notify(&[1, 2], 0, at(0), 0)?;
                    epoch.put_batch(&batch, &[4, 3])
                })?;
                access.run(world, window, 0, |epoch| {
                    epoch.get(&mut got, 0, at(0))?;
                    epoch.accumulate(&[10, 10], 0, at(2), Op::Product)?;
                    epoch.get_accumulate(&[1, 1], &mut old, 0, at(2), Op::Sum)?;
                    assert_eq!(epoch.fetch_add(1, 0, at(2))?, 31);
                    assert_eq!(epoch.compare_and_swap(41, 5, 0, at(3))?, 41);
                    Ok(())
                })?;
                assert_eq!((got, old), ([1, 2], [30, 40]));
                assert_eq!(site.local(window).to_vec(), [1, 2, 32, 5]);
            }
            assert_eq!(window.notifications(0)?, 5);
            window.lock_all(|epoch| {
                epoch.rput(vec![6], 0, at(0))?.wait()?;
                epoch.flush(0)?;
                epoch.raccumulate(vec![1], 0, at(0), Op::Sum)?.wait()?;
                let (_, old) =
                    epoch.rget_accumulate(vec![1], vec![0], 0, at(0), Op::Sum)?.wait()?;
                epoch.flush(0)?;
                assert_eq!((old, epoch.rget(vec![0], 0, at(0))?.wait()?), (vec![7], vec![8]));
                Result::Ok(())
            })
        })
    });
}
