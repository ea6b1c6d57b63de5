//! What start-up, a window and a fence cost each rank as a job grows. Every rank has a host and an
//! adapter of its own, so that everything crosses the network.

use onesided::machine::{Adapter, Cluster, Counts, align, counts, memory};
use onesided::{Progress, Result, World};

use crate::support::{run, values};

/// The most on any rank.
#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    /// The bytes that are held afterwards, and were not before.
    memory: usize,
    messages: u64,
    bytes_sent: u64,
    /// Crossings of the network that follow each other.
    rounds: u64,
}

const STEPS: [&str; 4] =
    ["start-up", "creating a window", "two fences", "a first put between them"];

impl Cost {
    fn since(before: usize) -> Self {
        let Counts { messages, bytes: bytes_sent, crossings: rounds, .. } = counts();
        Self { memory: memory().saturating_sub(before), messages, bytes_sent, rounds }
    }

    fn max(self, other: Self) -> Self {
        Self {
            memory: self.memory.max(other.memory),
            messages: self.messages.max(other.messages),
            bytes_sent: self.bytes_sent.max(other.bytes_sent),
            rounds: self.rounds.max(other.rounds),
        }
    }
}

fn measure<R>(world: &World, step: impl FnOnce() -> Result<R>) -> Result<(R, Cost)> {
    align(world.size());
    let before = memory();
    Ok((step()?, Cost::since(before)))
}

fn costs(ranks: usize) -> [Cost; STEPS.len()] {
    let mut cluster = Cluster { finalizes: false, ..Cluster::new(ranks, 1, Adapter::MLX5) };
    // Linux gives one process too few mappings for the stacks of 32,768 threads.
    cluster.config = cluster.config.progress(Progress::Manual);
    let all = values(run(&cluster, 0, (), |world, ()| {
        let start_up = Cost::since(0);
        // The first window pays for the connections that all later ones share.
        let mut first = world.allocate::<u64>(1)?;
        first.fence(|_| Ok(()))?;
        let (mut window, creation) = measure(world, || world.allocate::<u64>(1))?;
        let (_, fences) = measure(world, || window.fence(|_| Ok(())))?;
        let next = (world.rank() + 1) % world.size();
        let (_, put) = measure(world, || window.fence(|epoch| epoch.put(&[7], next, 0)))?;
        assert_eq!(window.local().load(0)?, 7);
        Ok([start_up, creation, fences, put])
    }));
    let most = |most: [Cost; 4], one: [Cost; 4]| std::array::from_fn(|at| most[at].max(one[at]));
    all.into_iter().fold(Default::default(), most)
}

/// From `few` ranks to `many`, a window's memory is constant, and its rounds and messages grow as
/// the logarithm at most.
fn assert_flat((few, small): (usize, [Cost; 4]), (many, large): (usize, [Cost; 4])) {
    for (step, (small, large)) in STEPS.iter().zip(small.into_iter().zip(large)).skip(1) {
        let is_logarithmic = |of: fn(&Cost) -> u64| {
            of(&large) * u64::from(few.ilog2()) <= (of(&small) + 1) * u64::from(many.ilog2())
        };
        assert!(
            large.memory <= small.memory + small.memory / 4 + 1024
                && is_logarithmic(|cost| cost.rounds)
                && is_logarithmic(|cost| cost.messages),
            "{step}: {small:?} at {few} ranks, and {large:?} at {many}"
        );
    }
}

#[test]
fn a_window_stays_flat_as_ranks_grow() {
    assert_flat((64, costs(64)), (256, costs(256)));
}

#[test]
#[ignore = "it takes minutes and much memory; `make scale-sim` runs it"]
fn table_of_costs_at_scale() {
    println!("| simulated, per rank | ranks | memory, bytes | messages | bytes sent | rounds |");
    println!("|---|--:|--:|--:|--:|--:|");
    let rows = [64, 1024, 16_384].map(|ranks| {
        let costs = costs(ranks);
        for (step, Cost { memory, messages, bytes_sent, rounds }) in STEPS.iter().zip(costs) {
            println!("| {step} | {ranks} | {memory} | {messages} | {bytes_sent} | {rounds} |");
        }
        (ranks, costs)
    });
    assert_flat(rows[0], rows[2]);
}
