//! Long runs of small operations with no flush between them, which every route gathers.

use std::thread;

use harness::{Setup, job};
use onesided::{Op, Result, Window, World};

use crate::support::{Access, assert_all, right, sleep_until, within};

/// Several times what a lane holds.
const BURST: usize = 1500;
/// In a mapped window of so many words, every burst takes a lane.
const LEN: usize = 2 << 20;

fn on_a_large_window(setups: &[Setup], body: impl FnOnce(&World, &mut Window<u64>) -> Result<()>) {
    within(job(2).only(setups), |world| {
        let mut window = world.allocate(LEN)?;
        body(world, &mut window).and_then(|()| window.free())
    });
}

const GATHERING: &[Setup] = &[Setup::AUTO, Setup::FRAMED_SHM];

#[test]
fn every_epoch_ends_the_bursts_in_it() {
    on_a_large_window(GATHERING, |world, window| {
        for (done, access) in (1..).zip(Access::EVERY) {
            access.run(world, window, 0, |epoch| {
                (0..BURST).try_for_each(|turn| epoch.accumulate(&[1], 0, turn % 5, Op::Sum))
            })?;
            world.barrier()?;
            let each = if world.rank() == 0 { done * 2 * BURST as u64 / 5 } else { 0 };
            (0..5)
                .for_each(|at| assert_eq!(window.local().load(at).ok(), Some(each), "{access:?}"));
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn no_accumulate_or_atomic_overtakes_a_burst() {
    on_a_large_window(GATHERING, |world, window| {
        let (peer, at, sevens) = (right(world), 0, [7; 40]);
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
    on_a_large_window(GATHERING, |world, window| {
        let window = &*window;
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
        let words = (0..=THREADS).map(|at| window.local().load(at)).collect::<Result<Vec<_>>>()?;
        assert_all(&words, |at| if at == 0 { sum } else { BURST } as u64);
        Ok(())
    });
}

#[test]
fn a_burst_of_gets_in_a_large_window_fills_every_buffer() {
    on_a_large_window(GATHERING, |world, window| {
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
        })
    });
}

#[test]
fn a_burst_arrives_though_its_origin_makes_no_further_call() {
    on_a_large_window(&[Setup::AUTO], |world, window| {
        window.lock_all(|epoch| {
            (0..100).try_for_each(|_| epoch.accumulate(&[1], right(world), 0, Op::Sum))?;
            sleep_until(|| Ok(window.local().load(0)? == 100))
        })
    });
}
