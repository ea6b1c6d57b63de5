//! Deaths, stops and the end of a job, at every moment at which they once went wrong.

use std::time::Duration;

use onesided::machine::{Adapter, Blow, Cluster, Ending, Fault, Outcome, compute, now};
use onesided::{ErrorKind, Request, Result, Route, WaitMode, World};

use crate::support::{run, values};

/// Runs `program` once for each of `steps`, with a fault that hits rank 0 there.
fn sweep<R: Copy + Send>(
    cluster: &Cluster,
    steps: impl Iterator<Item = u64>,
    blow: Blow,
    program: fn(&World, ()) -> Result<R>,
) -> impl Iterator<Item = Outcome<R>> {
    steps.map(move |after_steps| {
        let faults = vec![Fault { rank: 0, after_steps, blow }];
        let outcome = run(&Cluster { faults, ..cluster.clone() }, after_steps, (), program);
        assert_eq!(outcome.violation, None, "with a fault after {after_steps} steps");
        outcome
    })
}

fn sleepers(hosts: usize, ranks_per_host: usize, adapter: Adapter) -> Cluster {
    let mut cluster = Cluster::new(hosts, ranks_per_host, adapter);
    cluster.config = cluster.config.wait(WaitMode::Block);
    cluster.noise.jitter = Duration::from_micros(3);
    cluster
}

#[test]
fn no_rank_leaves_before_its_last_message() {
    let mut cluster = Cluster { queue_depth: 1, ..sleepers(6, 1, Adapter::TCP) };
    cluster.noise.jitter = Duration::from_micros(300);
    for seed in 0..200 {
        values(run(&cluster, seed, (), |_, ()| Ok(())));
    }
}

#[test]
fn a_long_stop_inside_finalize_fails_nobody() {
    let (cluster, stop) = (sleepers(4, 1, Adapter::TCP), Blow::Stop(Duration::from_secs(20)));
    for outcome in sweep(&cluster, (0..60).step_by(6), stop, |_, ()| Ok(())) {
        values(outcome);
    }
}

#[test]
fn a_rank_that_has_heard_of_a_death_does_not_sleep_on_it() {
    let mut cluster = sleepers(2, 1, Adapter::TCP);
    cluster.noise.jitter = Duration::ZERO;
    let program = |world: &World, ()| {
        world.barrier()?;
        if world.rank() == 0 {
            compute(Duration::from_millis(1));
            world.abort(1, "on purpose");
        }
        world.barrier()
    };
    let outcome = run(&cluster, 0, (), program);
    assert!(matches!(outcome.endings[..], [Ending::Aborted(_), Ending::Failed(_)]), "{outcome:?}");
    assert!(outcome.duration < Duration::from_millis(5), "{outcome:?}");
}

#[test]
fn a_death_during_a_creation_is_named_on_every_rank() {
    let program = |world: &World, ()| world.allocate::<u8>(1).map(drop);
    for outcome in sweep(&sleepers(3, 1, Adapter::TCP), 0..150, Blow::Kill, program) {
        for ending in outcome.endings {
            let Ending::Failed(error) = ending else { continue };
            assert!(error.kind() == ErrorKind::PeerFailed && error.rank().is_some(), "{error:?}");
        }
    }
}

/// Rank 1 sees its neighbour's process end, while its adapter still works through its puts.
#[test]
fn buffers_outlive_what_was_posted_to_a_dead_rank() {
    let mut cluster = Cluster::new(1, 2, Adapter::MLX5);
    cluster.config = cluster.config.route(Route::Rdma);
    cluster.noise.jitter = Duration::from_millis(10);
    let program = |world: &World, ()| {
        let window = world.allocate::<u8>(4096)?.into_locked()?;
        window.get(0, 0)?;
        world.barrier()?;
        // Neighbours are looked at 200 ms after start-up.
        compute(Duration::from_millis(199).saturating_sub(now()));
        if world.rank() == 0 {
            world.abort(1, "on purpose");
        }
        let puts = Vec::from_iter((0..16).map(|_| window.rput(vec![0; 4096], 0, 0)));
        puts.into_iter().for_each(|put| drop(put.and_then(Request::wait)));
        Ok(())
    };
    for seed in 0..20 {
        assert_eq!(run(&cluster, seed, (), program).violation, None, "seed {seed}");
    }
}
