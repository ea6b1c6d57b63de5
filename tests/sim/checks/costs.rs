//! What operations cost on `rdma`, in simulated round trips, messages and memory.

use std::time::Duration;

use onesided::machine::{Adapter, Cluster, Counts, compute, counts, reset_counts};
use onesided::{Epoch, Hints, Lock, Op, Result, World};

use crate::kinds::{Kind, Site};
use crate::support::{run, values};

type Operation = fn(&Epoch<u64>, &Site<u64>) -> Result<()>;

const LEN: usize = 1 << 16;

/// What `operation` and its flush cost rank 0 the second time, in an epoch that nobody contends.
fn cost(adapter: Adapter, kind: Kind, hints: Hints, operation: Operation) -> Counts {
    let program = |world: &World, (kind, hints, operation): (Kind, Hints, Operation)| {
        let (window, site) = kind.open(&world.with_hints(hints), LEN)?;
        let measure = |epoch: &Epoch<u64>| {
            compute(Duration::from_micros(100));
            reset_counts();
            operation(epoch, &site).and_then(|()| epoch.flush(1)).map(|()| counts())
        };
        let cost = match world.rank() {
            0 => window.lock_all(|epoch| measure(epoch).and_then(|_| measure(epoch)))?,
            _ => Counts::default(),
        };
        site.close(window).map(|()| cost)
    };
    values(run(&Cluster::new(2, 1, adapter), 0, (kind, hints, operation), program))[0]
}

fn plain_cost(operation: Operation) -> Counts {
    cost(Adapter::MLX5, Kind::Allocated, Hints::empty(), operation)
}

const PUT: Operation = |epoch, site| epoch.put(&[1], 1, site.at(1, 0));
const GET: Operation = |epoch, site| epoch.rget(vec![0], 1, site.at(1, 0)).map(drop);
const FETCH_ADD: Operation = |epoch, _| epoch.fetch_add(1, 1, 0).map(drop);
const SWAP: Operation = |epoch, _| epoch.compare_and_swap(0, 1, 1, 0).map(drop);

#[test]
fn a_put_or_a_get_takes_one_round_trip() {
    for cost in [PUT, GET].map(plain_cost) {
        assert_eq!((cost.round_trips(), cost.messages, cost.for_target_cpu), (1, 1, 0));
    }
}

#[test]
fn an_atomic_takes_one_round_trip_with_the_single_word_hint() {
    for atomic in [FETCH_ADD, SWAP] {
        let cost = cost(Adapter::MLX5, Kind::Allocated, Hints::SINGLE_WORD_ATOMICS, atomic);
        assert_eq!((cost.round_trips(), cost.messages, cost.for_target_cpu), (1, 1, 0));
    }
}

#[test]
fn an_atomic_takes_two_round_trips_at_most() {
    for cost in [FETCH_ADD, SWAP].map(plain_cost) {
        assert!(cost.round_trips() <= 2, "{cost:?}");
    }
}

#[test]
fn scattered_accumulates_take_few_round_trips_and_messages() {
    let cost = plain_cost(|epoch, _| {
        (0..1024).try_for_each(|index| epoch.accumulate(&[1], 1, index * 7919 % LEN, Op::Sum))
    });
    assert!(cost.round_trips() <= 4 && cost.messages <= 16, "{cost:?}");
}

#[test]
fn a_known_region_takes_two_round_trips_without_the_targets_cpu() {
    for operation in [PUT, GET] {
        let cost = cost(Adapter::MLX5, Kind::Dynamic, Hints::empty(), operation);
        assert!(cost.round_trips() <= 2 && cost.for_target_cpu == 0, "{cost:?}");
    }
}

#[test]
fn without_adapter_atomics_a_small_accumulate_travels_in_a_frame() {
    let cost = cost(Adapter::VERBS, Kind::Allocated, Hints::empty(), FETCH_ADD);
    assert_eq!((cost.round_trips(), cost.atomics), (1, 0));
}

#[test]
fn the_messages_for_a_lock_stay_flat_as_contenders_grow() {
    const TURNS: u64 = 4;
    let per_acquisition = |contenders| {
        let all = values(run(&Cluster::new(contenders, 1, Adapter::MLX5), 0, (), |world, ()| {
            let (window, before) = (world.allocate::<u64>(1)?, counts().messages);
            for _ in 0..TURNS {
                window.lock(Lock::Exclusive, 0, |epoch| epoch.put(&[1], 0, 0))?;
            }
            let messages = counts().messages - before;
            window.free().map(|()| messages)
        }));
        all.iter().sum::<u64>() as f64 / (TURNS * contenders as u64) as f64
    };
    let (few, many) = (per_acquisition(4), per_acquisition(256));
    assert!(many <= 1.5 * few, "{few:.1} messages with 4 contenders, and {many:.1} with 256");
}
