//! A call that fails has left nothing half done: no write, no lock, and no rank out of step.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use onesided::raw::{self, Assert, Backing, Buffer, Hints, Options, Shape, Target, Targets};
use onesided::{Config, Distribution, Epoch, ErrorKind, Lock, Op, Result, World};

use crate::support::{OVER_TCP, Stopped, assert_all, each_window, meet, on, refused};

fn patiently<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Timeout => {}
            outcome => return outcome,
        }
    }
}

/// Runs `body` on two ranks over TCP, where waits time out after a second.
fn impatiently(body: impl FnOnce(&World) -> Result<()>) {
    crate::support::within(crate::support::impatient(2).only(OVER_TCP), body);
}

#[test]
fn writes_to_an_array_that_are_repeated_after_timeouts_count_once() {
    const LEN: usize = 600_000;
    let job = crate::support::impatient(2).env("ONESIDED_IN_FLIGHT", "64KiB").only(&OVER_TCP[..2]);
    crate::support::within(job, |world| {
        let array = world.array::<u64>(LEN, Distribution::Block)?;
        let (indices, ones) = (Vec::from_iter(0..LEN), vec![1; LEN]);
        let mut writes = 0;
        if let Some(_owner) = Stopped::by_rank_0(world, &[1])? {
            let write = |nth| match nth % 2 {
                0 => array.scatter(&indices, &ones, Op::Sum),
                _ => array.accumulate(0..LEN, &ones, Op::Sum),
            };
            // What is in flight is bounded, so some write soon has to wait.
            let outcome = (0..8).try_for_each(|nth| write(nth).map(|()| writes += 1));
            refused(outcome, ErrorKind::Timeout, &["rank 1"]);
            assert_all(&array.local().to_vec(), |_| writes);
        }
        meet(world.rank(), "written")?;
        patiently(|| array.sync())?;
        let found = array.local().to_vec();
        let writes = world.allreduce(writes, Op::Sum)?;
        assert_all(&found, |_| writes);
        patiently(|| world.barrier())
    });
}

#[test]
fn an_atomic_that_is_repeated_after_a_timeout_applies_once() {
    impatiently(|world| {
        let window = world.expose(vec![40_u64, 7])?.into_locked()?;
        window.fetch_add(0, 1, 0)?;
        if let Some(target) = Stopped::by_rank_0(world, &[1])? {
            refused(window.fetch_add(2, 1, 0), ErrorKind::Timeout, &[]);
            drop(target);
            assert_eq!(patiently(|| window.fetch_add(2, 1, 0))?, 40);
            assert_eq!(patiently(|| window.fetch_add(2, 1, 0))?, 42);
            assert_eq!(patiently(|| window.get(1, 0))?, 44);
        }
        meet(world.rank(), "added")
    });
}

#[test]
fn an_emulated_accumulate_that_times_out_has_written_nothing() {
    crate::support::impatient(2).only(OVER_TCP).run(|| {
        let world = raw::World::init(&Config::new())?;
        let pids = world.gatherv(&[std::process::id()], None, raw::ElementType::UNTYPED)?;
        let target = Target { rank: 1, displacement: 0, shape: Shape::bytes(16) };
        // SAFETY: the runtime owns the memory, and an emulated call is done with its buffer on return.
        unsafe {
            let window = raw::Window::create(
                &world,
                Backing::Allocate(16),
                Options { hints: Hints::SINGLE_WORD_ATOMICS, ..Options::default() },
            )?;
            window.emulate_wide_atomics()?;
            let halves = [0.5_f64; 2];
            let add = || {
                window.issue(raw::Call::accumulate(
                    Buffer::bytes(halves.as_ptr().cast(), 16),
                    target,
                    raw::Element::F64,
                    Op::Sum,
                ))
            };
            window.lock_all(Assert::NO_CHECK)?;
            // Rank 1 must be past every collective call before it is stopped.
            meet(1 - world.rank(), "idle")?;
            if world.rank() == 0 {
                harness::process::stop(pids[1][0]);
                refused(add(), ErrorKind::Timeout, &[]);
                harness::process::resume(pids[1][0]);
                patiently(add)?;
                patiently(|| window.flush(1))?;
            }
            meet(world.rank(), "added")?;
            assert!(world.rank() == 0 || window.base().cast::<[f64; 2]>().read() == halves);
        }
        world.finalize()
    });
}

#[test]
fn a_panic_leaves_no_lock_held() {
    on(2, |world| {
        let fails = |body: &mut dyn FnMut()| assert!(catch_unwind(AssertUnwindSafe(body)).is_err());
        each_window::<u64>(world, 1, |window, site| {
            let touch = |epoch: &Epoch<u64>| -> Result<()> {
                epoch.fetch_add(1, 1, site.at(1, 0))?;
                panic!("a bad record")
            };
            if world.rank() == 0 {
                fails(&mut || drop(window.lock(Lock::Exclusive, 1, touch)));
                fails(&mut || drop(window.lock_all(|epoch| epoch.scope(touch))));
                fails(&mut || drop(window.with_local(|_| panic!("a bad record"))));
            }
            world.barrier()?;
            window.with_local(|_| ())?;
            match world.rank() {
                0 => fails(&mut || drop(window.fence(touch))),
                _ => window.fence(|_| Ok(()))?,
            }
            window.fence(|_| Ok(()))
        })?;

        let mut window = world.allocate::<u64>(1)?;
        if world.rank() == 0 {
            let locked = window.into_locked()?;
            locked.fetch_add(1, 1, 0)?;
            let worker =
                std::thread::spawn(move || panic!("a bad record after {:?}", locked.get(1, 0)));
            assert!(worker.join().is_err());
            world.barrier()?;
        } else {
            world.barrier()?;
            assert_eq!(window.with_local(|cells| cells[0])?, 1);
        }

        let mut array = world.array::<u64>(2, Distribution::Block)?;
        match world.rank() {
            0 => fails(&mut || drop(array.sync_local(|_| panic!("a bad record")))),
            _ => array.sync_local(|mine| mine[0] = 7)?,
        }
        array.sync()?;
        assert_eq!(array.get(0..2)?.wait()?, [0, 7]);
        array.free()
    });
}

#[test]
fn a_stopped_peer_does_not_hold_the_way_out_of_a_panic() {
    let job = harness::job(2).only(&OVER_TCP[..2]).limit(harness::scaled(Duration::from_secs(60)));
    crate::support::within(job, |world| {
        let (mut scoped, mut owned) = (world.allocate::<u64>(1)?, world.allocate::<u64>(1)?);
        if world.rank() == 1 {
            Stopped::by_rank_0(world, &[1])?;
            world.barrier()?;
            assert_eq!(
                [scoped.with_local(|cells| cells[0])?, owned.with_local(|cells| cells[0])?],
                [5, 6]
            );
            return world.barrier();
        }
        let locked = owned.into_locked()?;
        locked.get(1, 0)?;
        let mut target = None;
        let body = |epoch: &Epoch<u64>| -> Result<()> {
            epoch.fetch_add(0, 1, 0)?;
            target = Stopped::by_rank_0(world, &[1])?;
            let _unanswered = (epoch.rput(vec![5], 1, 0)?, epoch.rget(vec![0], 1, 0)?);
            locked.put(6, 1, 0)?;
            let _dropped = locked;
            panic!("a bad record")
        };
        assert!(catch_unwind(AssertUnwindSafe(|| scoped.lock(Lock::Exclusive, 1, body))).is_err());
        drop(target);
        world.barrier().and_then(|()| world.barrier())
    });
}

#[test]
fn a_refused_fence_or_free_fails_on_all_and_leaves_the_window_in_step() {
    harness::job(3).run(|| {
        let world = raw::World::init(&Config::new())?;
        let (me, none) = (world.rank(), Assert::empty());
        let cause = || onesided::Error::new(ErrorKind::Argument, "a bad argument");
        let target = Target { rank: (me + 1) % 3, displacement: 0, shape: Shape::bytes(1) };
        // SAFETY: the runtime owns the memory, the buffer is static, and one thread uses the window.
        unsafe {
            let window = raw::Window::create(&world, Backing::Allocate(1), Options::default())?;
            window.fence(none)?;
            for odd_one in 0..3 {
                let call = |call: &dyn Fn() -> Result<()>| {
                    if me == odd_one { Err(window.refuse(cause())) } else { call() }
                };
                refused(call(&|| window.free()), ErrorKind::Argument, &["bad argument"]);
                window.issue(raw::Call::accumulate(
                    Buffer::bytes(&1, 1),
                    target,
                    raw::Element::U8,
                    Op::Sum,
                ))?;
                refused(call(&|| window.fence(none)), ErrorKind::Argument, &["bad argument"]);
                window.fence(none)?;
                assert_eq!(usize::from(window.base().read()), odd_one + 1);
                window.fence(none)?;
            }
            window.free()?;
        }
        world.finalize()
    });
}

#[test]
fn elements_without_size_panic_in_no_collective() {
    on(2, |world| {
        refused(world.alltoallv(&[[(); 3]; 2]), ErrorKind::Type, &["no size"]);
        refused(world.allgatherv(&[(); 3]), ErrorKind::Type, &["no size"]);
        refused(world.gatherv(&[(); 3], 0), ErrorKind::Type, &["no size"]);
        world.broadcast(&mut [(); 3], 0)?;
        world.alltoall(&[(); 2], &mut [(); 2])?;
        assert_eq!(world.gather((), 0)?.is_some(), world.rank() == 0);
        assert_eq!(world.allgather(())?.len(), 2);
        Ok(())
    });
}
