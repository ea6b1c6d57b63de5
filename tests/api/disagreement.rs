//! Ranks that make different collective calls, and threads that race for one.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use bytemuck::Pod;
use harness::Setup;
use onesided::{ErrorKind, Result, World};

use crate::support::{Kind, impatient, meet, on, refused, within};

/// Checks that a call failed, and that its message names both `calls`.
#[track_caller]
fn mismatched<R>(outcome: Result<R>, calls: [&str; 2]) {
    let Err(error) = outcome else { panic!("one of {calls:?} satisfied the other") };
    assert!(calls.iter().all(|call| error.to_string().contains(call)), "{calls:?} in: {error}");
}

#[test]
fn a_free_that_meets_a_fence_fails_on_every_rank() {
    on(3, |job| {
        for (size, leaver) in [(2, 0), (2, 1), (3, 0), (3, 2)] {
            let Ok(world) = job.subgroup(&[0, 1, 2][..size], leaver as u64) else { continue };
            for kind in Kind::available() {
                let (mut window, _site) = kind.open::<u64>(&world, 1)?;
                window.fence(|_| Ok(()))?;
                if world.rank() == leaver {
                    mismatched(window.free(), ["free", "fence"]);
                    continue;
                }
                let fenced = window.fence(|_| -> Result<()> { panic!("{kind:?}: it opened") });
                mismatched(fenced, ["free", "fence"]);
                assert!(window.free().is_err(), "{kind:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_free_does_not_resume_a_fence_that_timed_out() {
    within(impatient(2), |world| {
        let mut window = world.expose(world.memory::<u64>(1)?)?;
        if world.rank() == 0 {
            refused(window.fence(|_| Ok(())), ErrorKind::Timeout, &["fence"]);
        }
        meet(world.rank(), "timed out")?;
        match world.rank() {
            0 => assert!(window.free().is_err(), "rank 1 is in an epoch on this memory"),
            _ => assert!(window.fence(|epoch| epoch.put(&[42], 0, 0)).is_err()),
        }
        Ok(())
    });
}

#[test]
fn no_collective_of_a_group_satisfies_another() {
    type Collective = (&'static str, fn(&World) -> Result<()>);
    let collectives: [Collective; 4] = [
        ("barrier", World::barrier),
        ("allgather", |group| group.allgather(()).map(drop)),
        ("broadcast", |group| group.broadcast::<u8>(&mut [], 1 - group.rank())),
        ("creat", |group| group.allocate::<u8>(1).map(drop)),
    ];
    on(2, |world| {
        let pairs = (0..4).flat_map(|first| (0..4).map(move |second| [first, second]));
        for (tag, pair) in (0..).zip(pairs.filter(|[first, second]| first != second)) {
            let group = world.subgroup(&[0, 1], tag)?;
            let (_, call) = collectives[pair[world.rank()]];
            mismatched(call(&group), pair.map(|index| collectives[index].0));
        }
        world.barrier()
    });
}

#[test]
fn a_retried_creation_works_or_fails_and_never_joins_the_abandoned_one() {
    within(impatient(2), |world| {
        let create = || world.subgroup(&[0, 1], 0)?.allocate::<u64>(1 << 16);
        if world.rank() == 0 {
            refused(create(), ErrorKind::Timeout, &["rank 1"]);
        }
        meet(world.rank(), "timed out")?;
        let created = create();
        // A barrier that times out may be repeated.
        let barrier = || while world.barrier().is_err_and(|e| e.kind() == ErrorKind::Timeout) {};
        barrier();
        let made = world.allgather(u8::from(created.is_ok()))?;
        assert_eq!(made[0], made[1], "{created:?}");
        let Ok(window) = created else { return Ok(()) };
        window.lock_all(|epoch| epoch.put(&[42], 1 - world.rank(), 0))?;
        barrier();
        assert_eq!(window.local().load(0)?, 42);
        window.free()
    });
}

#[test]
fn element_types_that_differ_are_refused_on_every_rank() {
    fn create<T: Pod + Send>(world: &World, kind: Kind) -> Result<()> {
        kind.open::<T>(world, 4).map(drop)
    }
    on(3, |world| {
        for kind in Kind::available() {
            let odd = world.rank() == 1;
            let sizes = if odd { create::<f64>(world, kind) } else { create::<u32>(world, kind) };
            refused(sizes, ErrorKind::Type, &["f64", "u32"]);
            let signs = if odd { create::<i32>(world, kind) } else { create::<u32>(world, kind) };
            refused(signs, ErrorKind::Type, &["i32", "u32"]);
        }
        world.allocate::<u32>(4)?.free()
    });
}

#[test]
fn element_types_are_alike_whatever_their_paths() {
    mod elsewhere {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct Bool(u8);
    }
    within(harness::job(2).only(&[Setup::AUTO]), |world| {
        if world.rank() == 0 {
            world.allocate::<usize>(1)?.free()?;
            world.allocate::<[onesided::Bool; 2]>(1)?.free()
        } else {
            world.allocate::<u64>(1)?.free()?;
            world.allocate::<[elsewhere::Bool; 2]>(1)?.free()
        }
    });
}

#[test]
fn one_post_admits_one_start() {
    const ROUNDS: u64 = 5;
    on(2, |world| {
        let mut window = world.allocate::<u64>(1)?;
        let pause = Duration::from_millis(10);
        for _ in 0..ROUNDS {
            world.barrier()?;
            if world.rank() == 0 {
                sleep(pause);
                window.post(&[1], |_| Ok(()))?;
                window.with_local(|cells| {
                    cells[0] = 0;
                    sleep(3 * pause);
                    assert_eq!(black_box(cells)[0], 0, "a peer wrote through a `&mut [T]`");
                })?;
                window.post(&[1], |_| Ok(()))?;
                assert_eq!(window.local().load(0)?, 42);
                continue;
            }
            let entered = AtomicUsize::new(0);
            let attempt = || {
                window.start(&[0], |epoch| {
                    sleep(pause * entered.fetch_add(1, SeqCst) as u32);
                    epoch.put(&[42], 0, 0)
                })
            };
            let persist = || {
                while let Err(error) = attempt() {
                    assert_eq!(error.kind(), ErrorKind::Epoch, "{error}");
                    sleep(pause / 10);
                }
            };
            scope(|threads| drop([threads.spawn(persist), threads.spawn(persist)]));
        }
        window.free()
    });
}

#[test]
fn one_barrier_releases_one_of_two_racing_threads() {
    on(2, |world| {
        let group = world.subgroup(&[0, 1], 0)?;
        if world.rank() == 1 {
            world.barrier()?;
            return group.barrier();
        }
        let outcomes = scope(|threads| {
            // The winner cannot return before the loser has let rank 1 in.
            let race = || group.barrier().inspect_err(|_| world.barrier().unwrap());
            [threads.spawn(race), threads.spawn(race)].map(|racer| racer.join().unwrap())
        });
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1, "{outcomes:?}");
        Ok(())
    });
}
