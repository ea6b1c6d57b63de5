//! Long runs of small operations with no flush between them, which every route gathers.

use std::thread;

use harness::{Setup, job};
use onesided::{Op, Result};

use crate::support::{Access, assert_all, on_windows, right, sleep_until, within};

/// Several times what a lane holds.
const BURST: usize = 1500;

#[test]
fn every_epoch_ends_the_bursts_in_it() {
    on_windows::<u64>(2, 8, |world, window, site| {
        for access in Access::EVERY {
            access.run(world, window, 0, |epoch| {
                let mut turns = 0..BURST / 4;
                turns.try_for_each(|turn| epoch.accumulate(&[1], 0, site.at(0, turn % 5), Op::Sum))
            })?;
        }
        let each = if world.rank() == 0 { 2 * Access::EVERY.len() * BURST / 20 } else { 0 };
        assert_all(&site.settled(world, window)?, |at| if at < 5 { each as u64 } else { 0 });
        Ok(())
    });
}

#[test]
fn no_accumulate_or_atomic_overtakes_a_burst() {
    on_windows::<u64>(2, 40, |world, window, site| {
        let (peer, sevens) = (right(world), [7; 40]);
        let at = site.at(peer, 0);
        window.lock_all(|epoch| {
            for length in [15, 16, 17, 40, 513] {
                let burst =
                    || (0..length).try_for_each(|_| epoch.accumulate(&[1], peer, at, Op::Sum));
                epoch.accumulate(&[0], peer, at, Op::Replace).and(burst())?;
                assert_eq!(epoch.fetch_add(0, peer, at)?, length);
                burst().and(epoch.accumulate(&[3], peer, at, Op::Product))?;
                assert_eq!(epoch.fetch_add(0, peer, at)?, 6 * length);
                burst().and(epoch.accumulate(&sevens, peer, at, Op::Replace)).and(burst())?;
                assert_eq!(epoch.fetch_add(0, peer, at)?, 7 + length);
            }
            Ok(())
        })
    });
}

#[test]
fn threads_lose_nothing_of_their_bursts_and_keep_their_order() {
    const THREADS: usize = 3;
    let values = Vec::from_iter((1..=BURST as u64).map(|value| [value]));
    within(job(2).only(&[Setup::AUTO, Setup::FRAMED_SHM]), |world| {
        let window = world.allocate::<u64>(1 + THREADS)?;
        window.lock_all(|epoch| {
            let work = |thread: usize| {
                values.iter().try_for_each(|_| epoch.accumulate(&[1], 0, 0, Op::Sum))?;
                let (peer, own) = (right(world), 1 + thread);
                values
                    .iter()
                    .try_for_each(|value| epoch.accumulate(value, peer, own, Op::Replace))?;
                // One thread's flush covers another's burst, or leaves it whole.
                if thread == 0 { epoch.flush_all() } else { Ok(()) }
            };
            thread::scope(|scope| {
                let threads = Vec::from_iter((0..THREADS).map(|it| scope.spawn(move || work(it))));
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })
        })?;
        world.barrier()?;
        let sum = if world.rank() == 0 { 2 * THREADS * BURST } else { 0 };
        assert_all(&window.local().to_vec(), |at| if at == 0 { sum } else { BURST } as u64);
        window.free()
    });
}

#[test]
fn a_burst_of_gets_in_a_large_window_fills_every_buffer() {
    const LEN: usize = 2 << 20;
    within(job(2).only(&[Setup::AUTO, Setup::FRAMED_SHM]), |world| {
        let window = world.allocate::<u64>(LEN)?;
        let place = |nth: usize| nth * 7919 % LEN;
        (0..BURST).try_for_each(|nth| window.local().store(place(nth), nth as u64))?;
        world.barrier()?;
        window.lock_all(|epoch| {
            let mut read = vec![u64::MAX; BURST];
            epoch.scope(|epoch| {
                let mut rooms = read.chunks_mut(1).enumerate();
                rooms.try_for_each(|(nth, room)| epoch.get(room, right(world), place(nth)))
            })?;
            assert_all(&read, |nth| nth as u64);
            Result::<()>::Ok(())
        })?;
        window.free()
    });
}

#[test]
fn a_burst_arrives_though_its_origin_makes_no_further_call() {
    within(job(2).only(&[Setup::AUTO]), |world| {
        let window = world.allocate::<u64>(1)?;
        window.lock_all(|epoch| {
            (0..100).try_for_each(|_| epoch.accumulate(&[1], right(world), 0, Op::Sum))?;
            sleep_until(|| Ok(window.local().load(0)? == 100))
        })?;
        window.free()
    });
}
