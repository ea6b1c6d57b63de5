//! Requests, and the ways to wait for them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use harness::{Setup, job, process};
use onesided::{ErrorKind, Lock, Op, Request, Result, Wait, WaitMode};

use crate::support::{
    OVER_TCP, Stopped, assert_all, impatient, meet, on, on_windows, refused, right, within,
};

/// The least executor: it polls only when woken, so a lost wake-up hangs it.
pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn any_number_of_rputs_may_be_outstanding() {
    on(2, |world| {
        for count in [255, 70_000] {
            let window = world.expose(vec![0; count])?;
            if world.rank() == 0 {
                let buffers = window.lock_all(|epoch| {
                    let requests = (0..count).map(|slot| epoch.rput(vec![slot + 1], 1, slot));
                    Request::wait_all(requests.collect::<Result<Vec<_>>>()?)
                })?;
                assert_all(&buffers.concat(), |slot| slot + 1);
            }
            assert_all(&window.free()?, |slot| (slot + 1) * world.rank());
        }
        Ok(())
    });
}

#[test]
fn every_way_of_waiting_yields_the_data() {
    const LEN: usize = 3000;
    on_windows::<usize>(2, 8 * LEN, |world, window, site| {
        site.local(window).write(0, &Vec::from_iter(0..8 * LEN))?;
        world.barrier()?;
        let peer = right(world);
        let check = |part: usize, data: Vec<usize>| assert_all(&data, |index| part * LEN + index);
        let escaped = window.lock_all(|epoch| {
            let get = |part| epoch.rget(vec![0; LEN], peer, site.at(peer, part * LEN));
            let all = || (0..8).map(get).collect::<Result<Vec<_>>>();

            let mut tested = get(1)?;
            while !tested.test()? {
                thread::yield_now();
            }
            check(1, tested.wait()?);

            for mode in [WaitMode::Adaptive, WaitMode::Spin, WaitMode::Block] {
                let mut request = get(2)?;
                request.wait_with(Wait::new().mode(mode))?;
                assert!(request.test()?);
                check(2, request.wait()?);
            }

            (0..).zip(Request::wait_all(all()?)?).for_each(|(part, data)| check(part, data));

            let (mut pending, mut parts) = (all()?, Vec::from_iter(0..8));
            while let Some(index) = Request::wait_any(&mut pending, Wait::new())? {
                assert!(pending[index].test()?);
                check(parts.swap_remove(index), pending.swap_remove(index).wait()?);
            }
            assert!(parts.is_empty());

            block_on(async {
                for (part, request) in all()?.into_iter().enumerate().rev() {
                    check(part, request.await?);
                }
                Result::<()>::Ok(())
            })?;
            get(7)
        })?;
        check(7, thread::spawn(|| escaped.wait()).join().unwrap()?);
        Ok(())
    });
}

#[test]
fn a_future_completes_without_a_progress_thread() {
    within(job(2).env("ONESIDED_PROGRESS", "manual"), |world| {
        let window = world.expose(vec![world.rank()])?;
        let theirs = window.lock_all(|epoch| block_on(epoch.rget(vec![9], right(world), 0)?))?;
        assert_eq!(theirs, [right(world)]);
        window.free().map(drop)
    });
}

#[test]
fn a_future_sleeps_until_the_timeout_and_may_be_awaited_again_or_dropped() {
    within(impatient(2).only(&OVER_TCP[..2]).env("ONESIDED_WAIT", "block"), |world| {
        let window = world.expose(vec![7; 100_000])?.into_locked()?;
        window.get(right(world), 0)?;
        if let Some(stopped) = Stopped::by_rank_0(world, &[1])? {
            let (mut kept, mut polls) = (window.rget(vec![0; 100_000], 1, 0)?, 0);
            let counted = poll_fn(|context| {
                polls += 1;
                Pin::new(&mut kept).poll(context)
            });
            refused(block_on(counted), ErrorKind::Timeout, &["get", "rank 1"]);
            assert!(polls < 1000, "it was polled {polls} times");

            // A thread that drives progress keeps the progress thread, and so its clock, asleep.
            let (mut dropped, is_over) = (window.rget(vec![0; 9], 1, 0)?, AtomicBool::new(false));
            thread::scope(|threads| {
                threads.spawn(|| {
                    while !is_over.load(Relaxed) {
                        world.progress();
                    }
                });
                let outcome = block_on(&mut dropped);
                is_over.store(true, Relaxed);
                refused(outcome, ErrorKind::Timeout, &["rank 1"]);
            });
            drop((dropped, stopped));
            assert_all(&block_on(kept)?, |_| 7);
        }
        meet(world.rank(), "resumed")?;
        window.unlock()?.free().map(drop)
    });
}

#[test]
fn dropped_requests_finish_and_their_buffers_are_freed() {
    const LEN: usize = 32 << 10;
    const ROUNDS: u64 = 400;
    on(2, |world| {
        let window = world.expose(vec![0_u64; LEN])?;
        let before = process::resident_bytes();
        window.lock_all(|epoch| {
            for round in 0..ROUNDS * (1 - world.rank() as u64) {
                drop(epoch.raccumulate(vec![1; LEN], 1, 0, Op::Sum)?);
                // This would take over the buffer's memory, had it been freed too early.
                std::hint::black_box(vec![u64::MAX; LEN]);
                if round % 10 == 0 {
                    epoch.flush(1)?;
                }
            }
            Ok(())
        })?;
        let grown = process::resident_bytes().saturating_sub(before);
        assert!(grown < ROUNDS as usize * LEN * 8 / 2, "{grown} bytes");
        assert_all(&window.free()?, |_| ROUNDS * world.rank() as u64);
        Ok(())
    });
}

#[test]
fn a_timeout_cancels_nothing() {
    within(job(2).only(OVER_TCP), |world| {
        let window = world.expose(vec![5_u64])?;
        if let Some(target) = Stopped::by_rank_0(world, &[1])? {
            window.lock_all(|epoch| {
                let mut requests = [epoch.rget_accumulate(vec![1], vec![0], 1, 0, Op::Sum)?];
                for mode in [WaitMode::Adaptive, WaitMode::Spin, WaitMode::Block] {
                    let brief = Wait::new().mode(mode).timeout(Duration::from_millis(10));
                    refused(requests[0].wait_with(brief), ErrorKind::Timeout, &["rank 1"]);
                    refused(Request::wait_any(&mut requests, brief), ErrorKind::Timeout, &[]);
                    refused(epoch.flush_with(None, brief), ErrorKind::Timeout, &["rank 1"]);
                    assert!(!requests[0].test()?);
                }
                drop(target);
                assert_eq!(Request::wait_all(requests)?[0].1, [5]);
                Ok(())
            })?;
        }
        assert_eq!(window.free()?, [5 + world.rank() as u64]);
        Ok(())
    });
}

#[test]
fn a_stopped_rank_delays_no_request_to_another() {
    within(job(3).only(OVER_TCP), |world| {
        let window = world.expose(vec![world.rank()])?;
        if let Some(stopped) = Stopped::by_rank_0(world, &[2])? {
            window.lock_all(|epoch| {
                let mut requests = vec![epoch.rget(vec![0], 2, 0)?];
                for _ in 0..100 {
                    requests.push(epoch.rget(vec![0], 1, 0)?);
                    assert_eq!(Request::wait_any(&mut requests, Wait::new())?, Some(1));
                    assert_eq!(requests.remove(1).wait()?, [1]);
                    epoch.flush(1)?;
                }
                drop(stopped);
                assert_eq!(Request::wait_all(requests)?, [[2]]);
                Ok(())
            })?;
        }
        window.free().map(drop)
    });
}

/// The worker flush that the first request starts also waits for the later get from rank 2.
#[test]
fn a_worker_flush_that_ends_late_does_not_hang_free() {
    within(job(3).only(&[Setup::RDMA_TCP]).limit(Duration::from_secs(30)), |world| {
        let window = world.allocate::<u64>(1)?;
        if world.rank() != 0 {
            Stopped::by_rank_0(world, &[1, 2])?;
            return window.free();
        }
        window.lock(Lock::Shared, 2, |second| {
            let stopped = window.lock(Lock::Shared, 1, |first| {
                first.flush(1).and(second.flush(2))?;
                let mut stopped = Stopped::by_rank_0(world, &[1, 2])?.unwrap();
                let request = first.rget(vec![1], 1, 0)?;
                second.get(second.local(), 2, 0)?;
                stopped.resume_one();
                assert_eq!(request.wait()?, [0]);
                Ok(stopped)
            })?;
            // Time for the answer to the unlock, after which nothing is due from rank 1.
            thread::sleep(Duration::from_millis(100));
            drop(stopped);
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn each_completion_mode_takes_its_own_path() {
    within(job(2).only(&[Setup::RDMA_TCP, Setup::RDMA_TCP_ATOMIC]), |world| {
        let window = world.allocate::<u64>(512)?;
        window.lock_all(|epoch| {
            // The first operation also takes the lock.
            epoch.put(&[0], right(world), 0)?;
            epoch.flush_all()?;
            let before = world.stats();
            for _ in 0..20 {
                epoch.rput(vec![1; 512], right(world), 0)?.wait()?;
                epoch.rget(vec![0; 512], right(world), 0)?.wait()?;
            }
            let after = world.stats();
            let flushes = after.worker_flushes - before.worker_flushes;
            let atomics = after.atomic_completions - before.atomic_completions;
            let (taken, other) =
                if harness::setup().is_atomic() { (atomics, flushes) } else { (flushes, atomics) };
            assert!(taken >= 20 && other == 0, "{flushes} flushes and {atomics} atomics");
            Ok(())
        })?;
        window.free()
    });
}
