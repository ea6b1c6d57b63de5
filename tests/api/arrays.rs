//! Arrays: what the generated programs leave out.

use std::hint::black_box;
use std::thread::{scope, sleep};
use std::time::Duration;

use harness::Setup;
use onesided::{Complex, Distribution, ErrorKind, Op, Request, Result, ValueIndex, Wait, World};

use crate::support::{OVER_TCP, Stopped, assert_all, impatient, meet, on, refused, within};

#[test]
fn a_bad_index_or_tile_refuses_the_whole_call() {
    on(2, |world| {
        let grid = world.array::<u64>([200, 100], Distribution::Cyclic)?;
        let mut indices = Vec::from_iter(0..20_000);
        indices[19_999] = 20_000;
        let range = ErrorKind::Range;
        refused(grid.scatter(&indices, &[1; 20_000], Op::Sum), range, &["entry 19999", "20000"]);
        refused(grid.gather(&indices), range, &["gather", "entry 19999", "20000"]);
        refused(grid.gather(&[[0, 0], [0, 100]]), range, &["entry 1", "[0, 100]", "[200, 100]"]);
        refused(grid.locate([0, 0, 0]), range, &["[0, 0, 0]"]);
        refused(grid.put([199..201, 0..1], &[1, 1]), range, &["put", "199..201", "[200, 100]"]);
        refused(grid.get(0..4), range, &["get", "0..4"]);
        refused(grid.get([0..usize::MAX, 0..usize::MAX]), range, &["get"]);
        refused(grid.put([0..2, 0..2], &[1; 3]), ErrorKind::Layout, &["4 elements", "3"]);
        refused(grid.scatter(&[0, 1], &[1], Op::Sum), ErrorKind::Layout, &["2 indices", "1 v"]);
        refused(grid.scatter(&[0], &[1], Op::MinLoc), ErrorKind::Op, &["MinLoc"]);
        refused(grid.fetch_add(&indices, &[1; 20_000]), range, &["fetch_and_op", "entry 19999"]);
        refused(grid.compare_and_swap(&[0, 1], &[0; 2], &[1]), ErrorKind::Layout, &["2 indices"]);
        grid.sync()?;
        assert_all(&grid.local().to_vec(), |_| 0);
        grid.free()
    });
}

#[test]
fn racing_batches_hand_out_each_ticket_and_claim_once() {
    on(3, |world| {
        let [tails, claims] = [(); 2].map(|()| world.array::<u64>(5000, Distribution::Cyclic));
        let (tails, claims, me) = (tails?, claims?, world.rank() as u64);
        let queues = Vec::from_iter((0..3000).map(|n| n % 7));
        let tickets = tails.fetch_add(&queues, &[1; 3000])?.wait()?;
        let mut all =
            Vec::from_iter(queues.iter().cycle().zip(world.allgatherv(&tickets)?.concat()));
        all.sort_unstable();
        assert!(
            all.chunk_by(|a, b| a.0 == b.0).all(|it| it.iter().zip(0..).all(|(a, n)| a.1 == n))
        );

        let places = Vec::from_iter(0..5000);
        let found = claims.compare_and_swap(&places, &[0; 5000], &[1 + me; 5000])?.wait()?;
        claims.sync()?;
        let winners = claims.gather(&places)?.wait()?;
        assert_all(&found, |place| if winners[place] == 1 + me { 0 } else { winners[place] });
        assert!(!winners.contains(&0));
        tails.free().and(claims.free())
    });
}

#[test]
fn structs_of_any_size_are_put_scattered_and_gathered() {
    fn check<const N: usize>(world: &World, len: usize) -> Result<()>
    where
        [[u8; 5]; N]: bytemuck::Pod,
    {
        let array = world.array::<[[u8; 5]; N]>(len, Distribution::Block)?;
        let value = |index: usize, round: u8| [[index as u8, (index >> 8) as u8, round, 7, 9]; N];
        let mine = Vec::from_iter((world.rank()..len).step_by(world.size()));
        if world.rank() == 0 {
            array.put(0..len, &vec![value(0, 1); len])?;
        }
        array.sync()?;
        let values = [2, 3].map(|round| mine.iter().map(move |&index| value(index, round)));
        array.scatter_replace(&mine.repeat(2), &Vec::from_iter(values.into_iter().flatten()))?;
        array.sync()?;
        assert_all(&array.gather(&Vec::from_iter(0..len))?.wait()?, |index| value(index, 3));
        array.free()
    }
    on(3, |world| check::<4>(world, 5000).and_then(|()| check::<4096>(world, 7)));
}

#[cfg(feature = "ndarray")]
#[test]
fn a_view_has_the_axes_of_the_local_part() {
    within(harness::job(4).only(&[Setup::AUTO]), |world| {
        let mut grid = world.array::<usize>([5, 7], Distribution::Cyclic)?;
        let [top, left] = [0, 1].map(|axis| grid.local_tile()[axis].start);
        grid.sync_local_view(|mut tile: ndarray::ArrayViewMut2<usize>| {
            tile.indexed_iter_mut().for_each(|((i, j), it)| *it = (top + 2 * i) * 7 + left + 2 * j)
        })?;
        assert_all(&grid.get([0..5, 0..7])?.wait()?, |index| index);
        let flat = grid.sync_local_view(|_: ndarray::ArrayViewMut1<usize>| ());
        refused(flat, ErrorKind::Layout, &["1 axes", "[5, 7]"]);
        grid.free()
    });
}

#[test]
fn arrays_that_differ_or_cannot_exist_are_refused_on_every_rank() {
    within(harness::job(3).only(&[Setup::AUTO]), |world| {
        let (odd, block) = (world.rank() == 1, Distribution::Block);
        let shapes = world.array::<u8>(if odd { [6, 4] } else { [4, 6] }, block);
        refused(shapes, ErrorKind::Type, &["[6, 4]", "[4, 6]"]);
        let ways = world.array::<u8>(9, if odd { Distribution::Cyclic } else { block });
        refused(ways, ErrorKind::Type, &["Cyclic", "Block"]);
        let huge = world.array::<u8>(if odd { [1 << 40; 2] } else { [1; 2] }, block);
        refused(huge, ErrorKind::Resource, &["overflows"]);
        refused(world.array::<u8>([0; 0], block), ErrorKind::Argument, &["axes"]);

        let mut empty = world.array::<u8>([0, 5], block)?;
        assert!(empty.get([0..0, 1..4])?.wait()?.is_empty());
        assert_eq!(empty.sync_local(|mine| mine.len())?, 0);
        empty.free()
    });
}

#[test]
fn elements_of_any_size_are_scattered_and_gathered() {
    on(3, |world| {
        let me = world.rank();
        let best = world.array::<ValueIndex<f64>>([5, 7], Distribution::Block)?;
        let bid = ValueIndex::new(1.0 + me as f64, me as i32);
        best.scatter(&[[4, 6], [0, 0], [2, 3]], &[bid; 3], Op::MaxLoc)?;
        best.sync()?;
        let found = best.gather(&[34, 17, 1, 0])?.wait()?;
        assert_eq!(Vec::from_iter(found.iter().map(|best| best.index())), [2, 2, 0, 2]);

        let waves = world.array::<Complex<f64>>(10, Distribution::Cyclic)?;
        waves.scatter(&[9, 4, 9], &[Complex::new(1.0, -1.0); 3], Op::Sum)?;
        waves.sync()?;
        assert_eq!(waves.gather(&[9])?.wait()?, [Complex::new(6.0, -6.0)]);

        // These are too large for a list of them to fit a message.
        let pages = world.array::<[u64; 4096]>(3, Distribution::Cyclic)?;
        pages.put(me..me + 1, &[[me as u64; 4096]])?;
        pages.sync()?;
        assert!(pages.gather(&[2, 0, 1, 2])?.wait()? == [2, 0, 1, 2].map(|owner| [owner; 4096]));
        best.free().and(waves.free()).and(pages.free())
    });
}

#[test]
fn long_lists_keep_their_order_when_credit_runs_out() {
    const LEN: usize = 200_000;
    let job = harness::job(2).only(&[Setup::AUTO, Setup::AUTO_TCP]);
    within(job.env("ONESIDED_IN_FLIGHT", "65536"), |world| {
        let array = world.array::<usize>(2000, Distribution::Block)?;
        let theirs = 1000 * (1 - world.rank());
        let indices = Vec::from_iter((0..LEN).map(|turn| theirs + turn % 1000));
        array.scatter(&indices, &Vec::from_iter(0..LEN), Op::Replace)?;
        array.flush()?;
        assert_all(&array.gather(&indices)?.wait()?, |turn| LEN - 1000 + turn % 1000);
        array.free()
    });
}

#[test]
fn threads_scatter_side_by_side_and_lose_nothing() {
    on(2, |world| {
        let counts = world.array::<u64>(100, Distribution::Cyclic)?;
        let indices = Vec::from_iter((0..20_000).map(|turn| turn * 7 % 100));
        let add = || counts.scatter(&indices, &[1; 20_000], Op::Sum).unwrap();
        scope(|threads| drop([threads.spawn(add), threads.spawn(add)]));
        counts.sync()?;
        assert_all(&counts.get(0..100)?.wait()?, |_| 800);
        counts.free()
    });
}

#[test]
fn reads_larger_than_the_memory_in_flight_arrive_in_every_way_of_waiting() {
    const LEN: usize = 3 << 20;
    within(harness::job(2).only(&[Setup::AUTO_TCP, Setup::RDMA_SHM]), |world| {
        let array = world.array::<usize>(LEN, Distribution::Block)?;
        if world.rank() == 0 {
            array.put(0..LEN, &Vec::from_iter(0..LEN))?;
            array.flush()?;
            drop(array.get(LEN / 2..LEN)?);
            assert_all(&array.get(0..LEN)?.wait()?, |index| index);

            let tail = || array.get(LEN - 100_000..LEN);
            let (mut pending, mut polled) = (vec![tail()?, tail()?], tail()?);
            while !polled.test()? {}
            let mut results = vec![polled.wait()?, crate::requests::block_on(tail()?)?];
            while let Some(index) = Request::wait_any(&mut pending, Wait::new())? {
                assert!(pending[index].test()?);
                results.push(pending.swap_remove(index).wait()?);
            }
            assert_eq!(results.len(), 4);
            results.iter().for_each(|tail| assert_all(tail, |index| LEN - 100_000 + index));
        }
        array.free()
    });
}

#[test]
fn a_read_from_a_stopped_rank_times_out_and_may_be_repeated_or_dropped() {
    within(harness::job(2).only(OVER_TCP), |world| {
        let mut array = world.array::<u8>(4, Distribution::Cyclic)?;
        array.sync_local(|mine| mine.fill(7))?;
        if let Some(stopped) = Stopped::by_rank_0(world, &[1])? {
            let (mut kept, dropped) = (array.gather(&[1, 2, 3])?, array.get(0..4)?);
            let moment = Wait::new().timeout(Duration::from_millis(30));
            refused(kept.wait_with(moment), ErrorKind::Timeout, &["rank 1"]);
            drop((dropped, stopped));
            assert_eq!(kept.wait()?, [7; 3]);
        }
        array.free()
    });
}

#[test]
fn only_the_same_call_on_the_same_array_lends_a_slice() {
    on(2, |world| {
        let [mut one, mut other] =
            [(); 2].map(|()| world.array::<u8>(2, Distribution::Block).unwrap());
        let lent = |_: &mut [u8]| panic!("a slice was lent");
        let is_first = world.rank() == 0;
        let arrays = if is_first { one.sync_local(lent) } else { other.sync_local(lent) };
        refused(arrays, ErrorKind::Argument, &["different", "sync_local"]);
        let calls = if is_first { one.sync_local(lent) } else { one.sync() };
        refused(calls, ErrorKind::Argument, &["different", "sync"]);
        one.put(0..2, &[1, 2])?;
        one.free().and(other.free())
    });
}

#[test]
fn a_rank_whose_sync_local_timed_out_cannot_write_to_a_lent_slice() {
    within(impatient(2).only(&[Setup::AUTO, Setup::AUTO_TCP]), |world| {
        let mut array = world.array::<u8>(2, Distribution::Block)?;
        if world.rank() == 0 {
            refused(array.sync_local(|_| ()), ErrorKind::Timeout, &["rank 1"]);
        }
        meet(world.rank(), "timed out")?;
        if world.rank() == 0 {
            refused(array.put(1..2, &[9]), ErrorKind::Epoch, &["sync_local"]);
            refused(array.scatter(&[1], &[9], Op::Sum), ErrorKind::Epoch, &["sync_local"]);
        }
        array.sync_local(|mine| {
            sleep(Duration::from_millis(20));
            assert_eq!(black_box(mine), [0]);
        })?;
        array.put(1..2, &[9])?;
        array.free()
    });
}
