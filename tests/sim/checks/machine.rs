//! The simulator itself: it does what it says, and notices what it should.

use std::time::Duration;

use onesided::machine::{Adapter, Blow, Cluster, Ending, Fault, compute, memory, now};
use onesided::{ErrorKind, Progress, Result, Wait, WaitMode, World};

use crate::support::{run, values};

const MILLISECOND: Duration = Duration::from_millis(1);

fn pair(adapter: Adapter) -> Cluster {
    Cluster::new(2, 1, adapter)
}

#[track_caller]
fn violates(cluster: &Cluster, words: &str, program: fn(&World, ()) -> Result<()>) {
    let violation = run(cluster, 0, (), program).violation;
    assert!(violation.as_ref().is_some_and(|text| text.contains(words)), "{violation:?}");
}

/// How long rank 0 takes for `count` puts of `len` bytes, and their flush.
fn time_puts(world: &World, (count, len): (usize, usize)) -> Result<Duration> {
    let (window, data) = (world.allocate::<u8>(2 * count * len)?, vec![1; len]);
    let time = window.lock_all(|epoch| {
        if world.rank() != 0 {
            return Ok(Duration::ZERO);
        }
        epoch.put(&data, 1, 0)?;
        epoch.flush(1)?;
        let start = now();
        (0..count).try_for_each(|index| epoch.put(&data, 1, 2 * index * len))?;
        epoch.flush(1).map(|()| now() - start)
    })?;
    window.free().map(|()| time)
}

#[test]
fn transfers_take_what_the_cost_model_says() {
    for (puts, microseconds) in [((1, 8), 2), ((10_000, 8), 1000), ((1, 12_000_000), 1000)] {
        let time = values(run(&pair(Adapter::MLX5), 0, puts, time_puts))[0];
        let least = Duration::from_micros(microseconds);
        assert!(least <= time && time < least * 3 / 2, "{puts:?} took {time:?}");
    }
}

#[test]
fn a_put_may_be_invisible_until_it_is_flushed() {
    let seen = |held_puts| {
        let mut cluster = pair(Adapter::MLX5);
        cluster.noise.held_puts = held_puts;
        values(run(&cluster, 0, (), |world, ()| {
            let window = world.allocate::<u8>(1)?;
            let seen = window.lock_all(|epoch| {
                epoch.put(&[7], 1 - world.rank(), 0)?;
                epoch.flush_local_all()?;
                compute(MILLISECOND);
                let before = epoch.local().load(0)?;
                world.barrier()?;
                epoch.flush_all()?;
                world.barrier()?;
                Ok([before, epoch.local().load(0)?])
            })?;
            window.free().map(|()| seen)
        }))
    };
    assert_eq!((seen(0.0), seen(1.0)), (vec![[7, 7]; 2], vec![[0, 7]; 2]));
}

#[test]
fn only_an_adapter_serves_a_rank_that_makes_no_progress() {
    let time = |adapter| {
        let mut cluster = pair(adapter);
        cluster.config = cluster.config.progress(Progress::Manual);
        values(run(&cluster, 0, (), |world, ()| {
            let (window, start) = (world.allocate::<u64>(1)?, now());
            match world.rank() {
                0 => window.lock_all(|epoch| epoch.fetch_add(1, 1, 0)).map(drop)?,
                _ => compute(10 * MILLISECOND),
            }
            let time = now() - start;
            window.free().map(|()| time)
        }))[0]
    };
    assert!(time(Adapter::MLX5) < MILLISECOND);
    assert!(time(Adapter::VERBS) > 9 * MILLISECOND && time(Adapter::TCP) > 9 * MILLISECOND);
}

fn barriers(world: &World, (): ()) -> Result<Duration> {
    (0..1000).try_for_each(|_| world.barrier()).map(|()| now())
}

#[test]
fn a_stopped_rank_delays_the_others_and_a_killed_one_fails_them() {
    for cluster in [pair(Adapter::MLX5), pair(Adapter::TCP), Cluster::new(1, 2, Adapter::TCP)] {
        let with = |blow| {
            let faults = vec![Fault { rank: 1, after_steps: 500, blow }];
            run(&Cluster { faults, ..cluster.clone() }, 0, (), barriers)
        };
        assert!(values(run(&cluster, 0, (), barriers))[0] < 300 * MILLISECOND);
        assert!(values(with(Blow::Stop(300 * MILLISECOND)))[0] > 300 * MILLISECOND);
        let endings = with(Blow::Kill).endings;
        let [Ending::Failed(error), Ending::Killed] = &endings[..] else { panic!("{endings:?}") };
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(1)));
    }
}

#[test]
fn memory_is_counted_for_the_rank_that_holds_it() {
    let grown = values(run(&pair(Adapter::MLX5), 0, (), |world, ()| {
        let before = memory();
        let window = world.allocate::<u8>(world.rank() << 20)?;
        let grown = memory() - before;
        window.free().map(|()| grown >> 20)
    }));
    assert_eq!(grown, [0, 1]);
}

#[test]
fn a_panic_is_a_violation() {
    violates(&pair(Adapter::TCP), "rank 1 objects", |world, ()| {
        assert!(world.rank() == 0, "rank 1 objects");
        Ok(())
    });
}

#[test]
fn a_wait_that_cannot_end_is_a_violation() {
    let program = |world: &World, ()| {
        world.allocate::<u8>(1)?.wait_notifications(0, 1, Wait::new()).map(drop)
    };
    for mode in [WaitMode::Block, WaitMode::Spin] {
        let mut cluster = pair(Adapter::TCP);
        cluster.config = cluster.config.wait(mode);
        violates(&cluster, "nothing happens", program);
    }
    violates(&pair(Adapter::TCP), "a wait does not end", |world, ()| {
        loop {
            compute(1000 * MILLISECOND);
            world.barrier()?;
        }
    });
}

#[test]
fn freeing_a_posted_buffer_is_a_violation() {
    violates(&pair(Adapter::MLX5), "has freed", |world, ()| {
        let (window, buffer) = (world.allocate::<u8>(4096)?, Box::into_raw(Box::new([0; 4096])));
        window.lock_all(|epoch| {
            // SAFETY: none, on purpose. The simulator's heap stays mapped, and the network looks
            // before it touches.
            unsafe {
                epoch.get(&mut *buffer, 1 - world.rank(), 0)?;
                drop(Box::from_raw(buffer));
            }
            Ok(())
        })
    });
}
