//! What `rdma` has to get right on real adapters.

use std::time::Duration;

use onesided::Op;
use onesided::machine::{Adapter, Cluster, compute, now};

use crate::support::{run, values};

#[test]
fn one_origins_operations_on_one_location_take_effect_in_order() {
    let mut cluster = Cluster::new(2, 1, Adapter::MLX5);
    (cluster.noise.jitter, cluster.noise.held_puts) = (Duration::from_micros(3), 0.5);
    for seed in 0..100 {
        let found = values(run(&cluster, seed, (), |world, ()| {
            let (window, other) = (world.allocate::<u64>(1)?, 1 - world.rank());
            let mut found = [0];
            window.lock_all(|epoch| {
                epoch.put(&[1], other, 0)?;
                epoch.put(&[10], other, 0)?;
                epoch.accumulate(&[100], other, 0, Op::Sum)?;
                epoch.get(&mut found, other, 0)
            })?;
            window.free().map(|()| found[0])
        }));
        assert_eq!(found, [110; 2], "seed {seed}");
    }
}

#[test]
fn a_mixed_job_keeps_atomics_apart() {
    for odd_one in [Adapter::VERBS, Adapter::TCP] {
        let mut cluster = Cluster::new(3, 1, Adapter::MLX5);
        cluster.hosts[2].adapter = odd_one;
        let mut tickets = values(run(&cluster, 0, (), |world, ()| {
            let window = world.allocate::<u64>(1)?;
            let ticket = window.lock_all(|epoch| epoch.fetch_add(1, 0, 0))?;
            window.free().map(|()| ticket)
        }));
        tickets.sort_unstable();
        assert_eq!(tickets, [0, 1, 2]);
    }
}

#[test]
fn a_sleeping_target_answers_within_a_millisecond_without_events() {
    let time = values(run(&Cluster::new(2, 1, Adapter::EFA), 0, (), |world, ()| {
        let window = world.allocate::<u64>(1)?;
        compute(Duration::from_millis(if world.rank() == 0 { 310 } else { 2000 }));
        let start = now();
        window.lock_all(|epoch| epoch.fetch_add(1, 1, 0))?;
        let time = now() - start;
        window.free().map(|()| time)
    }))[0];
    assert!(time <= Duration::from_millis(1), "it took {time:?}");
}
