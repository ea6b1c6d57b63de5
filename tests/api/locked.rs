//! Locked windows, waits on values, notified gets, and closures with their own errors.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use harness::Setup;
use onesided::{Error, ErrorKind, Lock, LockedWindow, Op, Result, Wait, WaitMode};
use rayon::prelude::*;

use crate::support::{Kind, assert_all, on, on_windows, refused, right, within};

#[test]
fn values_go_in_and_out_of_every_kind_of_window() {
    on(2, |world| {
        for kind in Kind::available() {
            let (window, site) = kind.open::<u64>(world, 300)?;
            let (table, peer) = (window.into_locked()?, right(world));
            for index in 0..300 {
                table.put(index as u64, peer, site.at(peer, index))?;
            }
            table.flush(peer)?;
            for index in 0..300 {
                table.add(1000, peer, site.at(peer, index))?;
                table.accumulate(3, peer, site.at(peer, index), Op::Product)?;
            }
            assert_eq!(table.fetch_add(0, peer, site.at(peer, 299))?, 3897);
            table.flush_all()?;
            assert_eq!(table.get(peer, site.at(peer, 1))?, 3003);
            refused(table.put(0, 2, 0), ErrorKind::Rank, &["2"]);
            refused(table.get(peer, site.at(peer, 1 << 40)), ErrorKind::Range, &[]);
            refused(table.lock_all(|_| Ok(())), ErrorKind::Epoch, &[]);

            let window = table.unlock()?;
            assert_all(&site.settled(world, &window)?, |index| 3 * (1000 + index as u64));
            site.close(window)?;
        }
        Ok(())
    });
}

#[test]
fn a_locked_window_is_shared_by_rayon_and_by_tokio_tasks() {
    async fn count(table: Arc<LockedWindow<u64>>) -> Result<u64> {
        (0..500).try_for_each(|_| table.add(1, 0, 0))?;
        let (_, seen) = table.rget_accumulate(Vec::new(), vec![0], 0, 0, Op::NoOp)?.await?;
        table.add(1, 0, 0).map(|()| seen[0])
    }
    on(2, |world| {
        let table = Arc::new(world.allocate::<u64>(1)?.into_locked()?);
        let executor =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let tasks = [(); 3].map(|()| executor.spawn(count(table.clone())));
        (0..500).into_par_iter().try_for_each(|_| table.add(1, 0, 0))?;
        for task in tasks {
            assert!(executor.block_on(task).unwrap()? >= 500);
        }
        drop(executor);
        let window = Arc::into_inner(table).unwrap().unlock()?;
        world.barrier()?;
        assert_eq!(
            window.local().load(0)?,
            if world.rank() == 0 { 2 * (3 * 501 + 500) } else { 0 }
        );
        window.free()
    });
}

#[test]
fn dropping_a_locked_window_gives_its_locks_back() {
    on(2, |world| {
        let mut window = world.allocate::<[u64; 64]>(1)?;
        if world.rank() == 0 {
            window.into_locked()?.put([7; 64], 1, 0)?;
            return world.barrier();
        }
        world.barrier()?;
        window.with_local(|mine| assert_eq!(mine, [[7; 64]]))
    });
}

#[test]
fn a_wait_for_a_value_ends_in_every_mode() {
    on(2, |world| {
        let flags = world.allocate::<u64>(1)?.into_locked()?;
        for (turn, mode) in (1..).zip([WaitMode::Spin, WaitMode::Adaptive, WaitMode::Block]) {
            if world.rank() == 0 {
                sleep(Duration::from_millis(5));
                flags.add(1, 1, 0)?;
            }
            assert_eq!(flags.wait_until(0, Wait::new().mode(mode), |flag| flag >= turn)?, turn);
            if world.rank() == 1 {
                flags.put(turn, 0, 0)?;
            }
        }
        let moment = Wait::new().timeout(Duration::from_millis(20));
        refused(flags.wait_until(0, moment, |flag| flag > 3), ErrorKind::Timeout, &["wait_until"]);
        refused(flags.wait_until(1, moment, |_| true), ErrorKind::Range, &["offset 1"]);
        flags.unlock()?.free()
    });
}

#[test]
fn a_target_may_overwrite_what_a_notified_get_has_read() {
    const LEN: usize = 100_000;
    on_windows::<u32>(2, LEN, |world, window, site| {
        let peer = right(world);
        for (turn, len) in (1..).zip([1, LEN]) {
            site.local(window).write(0, &vec![turn; LEN])?;
            world.barrier()?;
            let (mut read, zeros) = (vec![0; len], vec![0; LEN]);
            window.lock_all(|epoch| {
                epoch.get_notify(&mut read, peer, site.at(peer, 0), 3)?;
                window.wait_notifications(3, turn.into(), Wait::new())?;
                site.local(window).write(0, &zeros)
            })?;
            assert_all(&read, |_| turn);
        }
        let mut untouched = [9];
        let beyond =
            window.lock_all(|epoch| epoch.get_notify(&mut untouched, 0, site.at(0, 0), 16));
        refused(beyond, ErrorKind::Argument, &["16"]);
        assert_eq!(untouched, [9]);
        Ok(())
    });
}

#[test]
fn every_epoch_passes_on_the_programs_own_error_and_closes() {
    #[derive(Debug, PartialEq)]
    enum Fault {
        Mine,
        Runtime(ErrorKind),
    }
    impl From<Error> for Fault {
        fn from(error: Error) -> Self {
            Self::Runtime(error.kind())
        }
    }
    within(harness::job(2).only(&[Setup::AUTO_TCP]), |world| {
        let (mut window, peer) = (world.allocate::<u64>(1)?, right(world));
        let fail = |epoch: &onesided::Epoch<u64>| {
            epoch.accumulate(&[1], peer, 0, Op::Sum)?;
            Err::<(), _>(Fault::Mine)
        };
        let outcomes = [
            window.lock_fallible(Lock::Shared, peer, fail),
            window.lock_all_fallible(|epoch| epoch.scope_fallible(fail)),
            window.post_fallible(&[peer], |_| window.start_fallible(&[peer], fail)),
            window.fence_fallible(fail),
        ];
        assert!(outcomes.iter().all(|outcome| *outcome == Err(Fault::Mine)), "{outcomes:?}");
        assert_eq!(window.local().load(0)?, 4);
        assert_eq!(
            window.lock_fallible(Lock::Shared, 2, fail),
            Err(Fault::Runtime(ErrorKind::Rank))
        );
        assert_eq!(window.lock_all_fallible(|_| Ok::<_, Fault>(7)), Ok(7));
        window.free()
    });
}
