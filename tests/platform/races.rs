//! Narrow orders of events, each brought about on purpose.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use harness::{Setup, job, process};
use onesided::{Config, Lock, Progress, Result, World};

use crate::deaths::assert_named;

/// Polls only when woken, and runs `meanwhile` in between. A lost wake-up hangs it.
fn block_on<F: Future + Unpin>(mut future: F, meanwhile: impl Fn()) -> F::Output {
    #[derive(Default)]
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    let woken = Arc::new(Flag::default());
    let waker = Waker::from(woken.clone());
    loop {
        if let Poll::Ready(output) = Pin::new(&mut future).poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        while !woken.0.swap(false, SeqCst) {
            meanwhile();
        }
    }
}

/// Any call sends what is queued, and so may finish a request outside a round of progress.
#[test]
fn a_future_is_woken_when_another_call_sends_its_last_piece() {
    const LEN: usize = 400 << 10;
    job(2).only(&[Setup::FRAMED_SHM]).run(|| {
        onesided::run(|world| {
            let window = world.allocate::<u8>(LEN)?;
            window.lock_all(|epoch| {
                for _ in 0..100 * (1 - world.rank()) {
                    block_on(epoch.rput(vec![1; LEN], 1, 0)?, || _ = world.stats())?;
                }
                Ok(())
            })?;
            window.free()
        })
    });
}

/// A window's id comes round again after 1,024 creations.
#[test]
fn a_request_of_a_freed_window_ignores_later_windows() {
    job(2).only(&[Setup::FRAMED_SHM, Setup::RDMA_SHM]).run(|| {
        onesided::run(|world| {
            let window = world.expose(vec![7u8])?;
            let request = window.lock_all(|epoch| epoch.rget(vec![0], 0, 0))?;
            window.free()?;
            (1..1024).try_for_each(|_| world.allocate::<u8>(1)?.free())?;
            let namesake = world.allocate::<u8>(1)?;
            assert_eq!(request.wait()?, [7]);
            namesake.free()
        })
    });
}

/// The target lives, but the rank that holds its lock does not.
#[test]
fn polled_requests_behind_a_dead_lock_holder_fail() {
    let outputs = job(4).only(&[Setup::FRAMED_SHM]).keep_alive().try_run(|| -> Result<()> {
        let world = World::init(&Config::new())?;
        let (window, survivors) = (world.allocate::<u8>(1)?, world.subgroup(&[0, 1, 2], 0));
        if world.rank() == 3 {
            window.lock(Lock::Exclusive, 0, |epoch| {
                epoch.fetch_add(1, 0, 0)?;
                world.barrier()?;
                process::signal(std::process::id(), libc::SIGKILL);
                Ok(())
            })?;
        }
        // The holder may be gone before the others have left the barrier.
        _ = world.barrier();
        if world.rank() != 0 {
            _ = window.lock(Lock::Shared, 0, |epoch| {
                let mut request = epoch.rget(vec![0], 0, 0)?;
                let error = match world.rank() {
                    1 => block_on(request, thread::yield_now).err(),
                    _ => std::iter::repeat_with(|| request.test()).find_map(Result::err),
                };
                let error = error.expect("the get cannot have got past the lock");
                assert_named(&error, 3);
                println!("noticed");
                Ok(())
            });
        }
        survivors?.barrier()?;
        // SAFETY: ends the process, which cannot finalize with a rank missing.
        unsafe { libc::_exit(0) }
    });
    for output in outputs {
        assert_eq!(output.stdout.matches("noticed").count(), 2, "{output}");
    }
}

#[test]
fn polling_for_a_dead_origin_fails() {
    let setups = [Setup::AUTO, Setup::AUTO_TCP];
    let outputs = job(2).only(&setups).keep_alive().try_run(|| -> Result<()> {
        let world = World::init(&Config::new())?;
        let window = world.allocate::<u8>(1)?;
        _ = world.barrier();
        if world.rank() == 1 {
            process::signal(std::process::id(), libc::SIGKILL);
        }
        let notified = std::iter::repeat_with(|| window.notifications(0)).find_map(Result::err);
        let posted = window.post(&[1], |exposure| -> Result<()> {
            loop {
                exposure.test()?;
            }
        });
        for error in [notified, posted.err()].map(Option::unwrap) {
            assert_named(&error, 1);
        }
        println!("noticed");
        // SAFETY: ends the process, which cannot finalize with a rank missing.
        unsafe { libc::_exit(0) }
    });
    for output in outputs {
        assert!(output.stdout.contains("noticed"), "{output}");
    }
}

/// UCX refuses the endpoint before anything has looked at the peer's process.
#[test]
fn first_contact_with_a_rank_whose_death_is_unnoticed_fails_as_any_other() {
    let outputs = job(2).only(&[Setup::RDMA_SHM]).keep_alive().try_run(|| -> Result<()> {
        let world = World::init(&Config::new().progress(Progress::Manual))?;
        let window = world.allocate::<u8>(1)?;
        let victim = world.allgather(std::process::id())?[1];
        if world.rank() == 1 {
            loop {
                thread::park();
            }
        }
        process::signal(victim, libc::SIGKILL);
        while process::signal(victim, 0) {
            thread::yield_now();
        }
        let put = window.lock_all(|epoch| epoch.put(&[1], 1, 0));
        for error in [put, world.barrier()].map(Result::unwrap_err) {
            assert_named(&error, 1);
        }
        println!("noticed");
        // SAFETY: ends the process, which cannot finalize with a rank missing.
        unsafe { libc::_exit(0) }
    });
    for output in outputs {
        assert!(output.stdout.contains("noticed"), "{output}");
    }
}
