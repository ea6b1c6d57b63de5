//! What an origin can do with a region.

use std::thread;
use std::time::Duration;

use onesided::{Access, Agent, ErrorKind, Layout, Op, Request, Route, Wait, WaitMode};

use crate::support::{Way, assert_fails, counting, on_every_way};

#[test]
fn puts_and_gets_of_every_size_arrive() {
    on_every_way(|way| {
        let region = way.agent().allocate::<u8>(12 << 20, Access::ReadWrite)?;
        let remote = way.agent().open::<u8>(region.handle())?;
        assert_eq!((remote.route(), remote.len()), (way.route(), 12 << 20));
        let mut random = fastrand::Rng::with_seed(1);
        for len in [0, 1, 63, 2047, 2048, 16 << 10, (16 << 10) + 1, (256 << 10) + 3, 11 << 20] {
            let (mut data, mut seen, at) = (vec![0; len], vec![0; len], random.usize(..1000));
            random.fill(&mut data);
            let data = remote.rput(data, at)?.wait()?;
            region.local().read(at, &mut seen)?;
            assert!(seen == data, "a put of {len} bytes was done before it had arrived");
            assert!(remote.rget(vec![0; len], at)?.wait()? == data, "a get of {len} bytes");
        }
        Ok(())
    });
}

#[test]
fn a_programs_own_memory_is_served_and_given_back() {
    on_every_way(|way| {
        let region = way.agent().expose(vec![1_u32, 2, 3], Access::ReadWrite)?;
        let remote = way.agent().open::<u32>(region.handle())?;
        assert_eq!(remote.route(), if way == Way::Rdma { Route::Rdma } else { Route::Framed });
        remote.rput(vec![9], 1)?.wait()?;
        assert_eq!(region.free()?, [1, 9, 3]);

        let agent = way.agent();
        let empty = agent.expose(Vec::<u32>::new(), Access::Read)?;
        assert!(agent.open::<u32>(empty.handle())?.rget(vec![], 0)?.wait()?.is_empty());
        Ok(())
    });
}

#[test]
fn batches_and_layouts_pick_their_elements() {
    on_every_way(|way| {
        let region = counting(&way.agent(), 1_200_000, Access::ReadWrite)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        for (count, len) in [(5000, 1), (2000, 100), (2100, 513), (7, 40_000)] {
            let mut picks = Vec::from_iter((0..remote.len() / len).map(|block| block * len));
            fastrand::Rng::with_seed(2).shuffle(&mut picks);
            let (picks, local) = (&picks[..count], Vec::from_iter((0..count).map(|n| n * len)));
            let batch = remote.prepare(&local, picks, &vec![len; count], count * len)?;
            let expected =
                Vec::from_iter(picks.iter().flat_map(|&at| at as u64..(at + len) as u64));
            let blocks = remote.rget_batch(&batch, vec![0; count * len])?.wait()?;
            assert!(blocks == expected, "{count} blocks of {len}");

            let blocks = remote.raccumulate_batch(&batch, blocks, Op::Sum)?.wait()?;
            assert_eq!(
                region.local().load(picks[count - 1] + len - 1)?,
                2 * expected[count * len - 1]
            );
            remote.rput_batch(&batch, blocks)?.wait()?;
            assert!(region.local().to_vec().into_iter().eq(0..1_200_000));
        }
        let (column, pairs) = (Layout::strided(4, 1, 100)?, Layout::strided(2, 2, 3)?);
        let picked = remote.rget(pairs.at(1).of(vec![0; 6]), column.at(7))?.wait()?;
        assert_eq!(picked, [0, 7, 107, 0, 207, 307]);
        Ok(())
    });
}

/// On this host, the kernel reads the longer blocks.
#[test]
fn scattered_blocks_of_a_programs_own_memory_reach_scattered_places() {
    on_every_way(|way| {
        let region = way.agent().expose(Vec::from_iter(0..1_200_000_u64), Access::Read)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        for (count, len) in [(1, 512), (300, 130), (2100, 513)] {
            let (from, to) =
                (Layout::strided(count, len, 570)?, Layout::strided(len, count, 2101)?);
            let mut expected = vec![0; 2101 * len];
            for nth in 0..count * len {
                expected[nth / count * 2101 + nth % count] =
                    (7 + nth / len * 570 + nth % len) as u64;
            }
            assert!(remote.rget(to.at(0).of(vec![0; 2101 * len]), from.at(7))?.wait()? == expected);
        }
        Ok(())
    });
}

/// Through a ring, the owner gathers such blocks in place, and in a packet when the ring is full.
#[test]
fn a_long_read_of_irregular_blocks_arrives_whole_and_before_a_later_write() {
    on_every_way(|way| {
        let bytes = Vec::from_iter((0..12_000_000).map(|at| (at % 251) as u8));
        let region = way.agent().expose(bytes.clone(), Access::ReadWrite)?;
        let remote = way.agent().open::<u8>(region.handle())?;
        let blocks = (0..1500).map(|nth| (nth * 617 % 1500 * 7999, 1 + nth * 389 % 7000));
        let expected = blocks.clone().flat_map(|(at, len)| &bytes[at..][..len]);
        let expected = Vec::from_iter(expected.copied());
        let from = Layout::indexed(blocks.map(|(at, len)| (at as isize, len)))?;
        let read = remote.rget(vec![0; expected.len()], from.at(0))?;
        remote.rput(vec![255; bytes.len()], 0)?.wait()?;
        assert!(read.wait()? == expected);
        Ok(())
    });
}

#[test]
fn accumulates_of_many_origins_and_threads_all_count() {
    on_every_way(|way| {
        let region = way.agent().allocate::<u64>(300, Access::ReadWrite)?;
        let open = || way.agent().open::<u64>(region.handle());
        let remotes = [open()?, open()?];
        let mut tickets = thread::scope(|threads| {
            let work = |remote: &onesided::Remote<u64>| {
                let ticket = |_| {
                    drop(remote.raccumulate(vec![1; 299], 1, Op::Sum)?);
                    Ok(remote.rget_accumulate(vec![1], vec![0], 0, Op::Sum)?.wait()?.1[0])
                };
                (0..100).map(ticket).collect::<onesided::Result<Vec<_>>>().unwrap()
            };
            let workers = [0, 0, 1, 1]
                .map(|n| (&remotes[n], work))
                .map(|(remote, work)| threads.spawn(move || work(remote)));
            workers.map(|worker| worker.join().unwrap()).concat()
        });
        remotes.iter().try_for_each(|remote| remote.flush(Wait::new()))?;
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..400));
        assert_eq!(region.local().to_vec(), [400; 300]);
        Ok(())
    });
}

#[test]
fn operations_on_one_place_take_effect_in_order() {
    on_every_way(|way| {
        let region = way.agent().allocate::<u64>(1, Access::ReadWrite)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        for round in 0..200 {
            let requests = [
                remote.raccumulate(vec![5], 0, Op::Sum)?,
                remote.rput(vec![round], 0)?,
                remote.raccumulate(vec![1], 0, Op::Sum)?,
                remote.rget(vec![0], 0)?,
            ];
            assert_eq!(Request::wait_all(requests)?[3], [round + 1]);
        }
        Ok(())
    });
}

#[test]
fn atomics_fetch_old_values_in_order_with_other_operations() {
    on_every_way(|way| {
        let region = way.agent().allocate::<u64>(2, Access::ReadWrite)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        drop(remote.rput(vec![40], 1)?);
        assert_eq!(remote.fetch_add(2, 1)?, 40);
        assert_eq!(remote.compare_and_swap(41, 9, 1)?, 42);
        assert_eq!(remote.compare_and_swap(42, 9, 1)?, 42);
        assert_eq!(remote.fetch_and_op(12, 1, Op::Max)?, 9);
        assert_eq!(region.local().to_vec(), [0, 12]);
        assert_fails(remote.fetch_add(1, 2), ErrorKind::Range, "16..24");

        let constant = counting(&way.agent(), 1, Access::Read)?;
        let swapped = way.agent().open::<u64>(constant.handle())?.compare_and_swap(0, 1, 0);
        assert_fails(swapped, ErrorKind::Access, "only be read");
        Ok(())
    });
}

#[test]
fn a_notification_follows_what_was_written_and_read() {
    on_every_way(|way| {
        const LEN: usize = 300_000;
        let region = way.agent().allocate::<u64>(LEN, Access::ReadWrite)?;
        let remote = way.agent().open::<u64>(region.handle())?;
        for round in 1..=3 {
            drop(remote.rput(vec![round; LEN], 0)?);
            remote.notify(3)?;
            assert_eq!(region.wait_notifications(3, round, Wait::new())?, round);
            assert!(region.local().to_vec() == vec![round; LEN]);

            let reading = remote.rget(vec![0; LEN], 0)?;
            remote.notify(4)?;
            region.wait_notifications(4, round, Wait::new())?;
            region.local().write(0, &vec![0; LEN])?;
            assert!(reading.wait()? == vec![round; LEN]);
        }
        assert_eq!(region.notifications(0)?, 0);
        let briefly = Wait::new().timeout(Duration::from_millis(5));
        assert_fails(region.wait_notifications(0, 1, briefly), ErrorKind::Timeout, "a peer");
        assert_fails(remote.notify(16), ErrorKind::Argument, "counter 16");
        Ok(())
    });
}

#[test]
fn requests_end_in_every_wait_mode_and_as_futures() {
    on_every_way(|way| {
        let region = counting(&way.agent(), 64, Access::Read)?;
        for mode in [WaitMode::Spin, WaitMode::Block, WaitMode::Adaptive] {
            let remote = Agent::start(&way.config().wait(mode))?.open::<u64>(region.handle())?;
            let get = |at| remote.rget(vec![0], at);
            assert_eq!(get(1)?.wait()?, [1]);
            let mut pending = vec![get(2)?, get(2)?];
            while let Some(index) = Request::wait_any(&mut pending, Wait::new())? {
                assert_eq!(pending.swap_remove(index).wait()?, [2]);
            }
            let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
            assert_eq!(executor.block_on(get(3)?)?, [3]);
        }
        Ok(())
    });
}

#[test]
fn bad_calls_are_refused_and_change_nothing() {
    on_every_way(|way| {
        let region = counting(&way.agent(), 8, Access::Read)?;
        let agent = way.agent();
        let remote = agent.open::<u64>(region.handle())?;
        assert_eq!(remote.access(), Access::Read);
        assert_fails(remote.rput(vec![9], 0), ErrorKind::Access, "only be read");
        assert_fails(remote.raccumulate(vec![9], 0, Op::Sum), ErrorKind::Access, "only be read");
        assert_fails(remote.rget(vec![0; 2], 7), ErrorKind::Range, "56..72");
        assert_fails(remote.rget(vec![0], usize::MAX), ErrorKind::Range, "overflows");
        assert_fails(remote.prepare(&[0, 1], &[0, 8], &[1, 1], 2), ErrorKind::Range, "entry 1");
        assert_fails(agent.open::<f64>(region.handle()), ErrorKind::Type, "holds u64");
        assert_eq!(agent.open::<u8>(region.handle())?.len(), 64);
        assert_fails(
            agent.allocate::<u8>(1 << 50, Access::Read),
            ErrorKind::Resource,
            "cannot allocate",
        );

        let short = counting(&agent, 2, Access::Read)?;
        let batch = remote.prepare(&[0], &[7], &[1], 1)?;
        let elsewhere = agent.open::<u64>(short.handle())?.rget_batch(&batch, vec![0]);
        assert_fails(elsewhere, ErrorKind::Range, "outside");
        assert!(remote.rget(vec![0; 8], 0)?.wait()?.into_iter().eq(0..8));
        Ok(())
    });
}

#[test]
fn agents_with_different_settings_meet() {
    let route = |owner: Way, origin: Way| {
        let region = counting(&owner.agent(), 4, Access::Read).unwrap();
        let remote = origin.agent().open::<u64>(region.handle()).unwrap();
        assert_eq!(remote.rget(vec![0], 3).unwrap().wait().unwrap(), [3]);
        remote.route()
    };
    for other in [Way::Rings, Way::Tcp, Way::Rdma] {
        assert_eq!([route(Way::Mapped, other), route(other, Way::Mapped)], [Route::Framed; 2]);
    }
}
