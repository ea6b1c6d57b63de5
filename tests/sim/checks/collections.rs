//! Mailboxes and maps: seeds with faults, and their memory under pressure and at scale.

use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{
    Adapter, Blow, Cluster, Ending, Fault, Outcome, align, compute, counts, memory,
};
use onesided::{ErrorKind, Op, Progress, Result, WaitMode, World};

use crate::model::{mailbox, map};
use crate::scenario::Scenario;
use crate::seeds::Seeded;
use crate::support::{run, values};
use crate::workloads::Workload;

/// What the documentation of `Mailbox` promises.
const BOUND: usize = 12 << 20;

/// The cluster and the faults of a seed of windows, with a program on a collection.
#[derive(Debug)]
pub struct Collection(Scenario);

impl Seeded for Collection {
    const FAMILY: &str = "collections";
    const SEEDS: u64 = 80;
    const SIGHTS: &[&str] = &["a kill"];

    fn new(seed: u64) -> Self {
        let (scenario, rng) = (Scenario::new(seed), &mut Rng::with_seed(!seed));
        let is_large = rng.u8(..8) == 0 && scenario.cluster.ranks() <= 8;
        let (seed, largest) = (rng.u64(..), if is_large { 12_000 } else { 200 });
        let workload = match rng.bool() {
            true => Workload::Mailbox { seed, largest },
            false => Workload::Map { seed, largest },
        };
        Self(Scenario { workload, ..scenario })
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn run(&self, is_traced: bool) -> (Outcome<()>, Vec<&'static str>) {
        self.0.run(is_traced)
    }

    fn complaint(&self, outcome: &Outcome<()>) -> Option<String> {
        self.0.complaint(outcome)
    }
}

fn hosts(ranks: usize) -> Cluster {
    let mut cluster = Cluster { finalizes: false, ..Cluster::new(ranks, 1, Adapter::MLX5) };
    cluster.config = cluster.config.progress(Progress::Manual).wait(WaitMode::Block);
    cluster
}

#[test]
fn items_that_take_two_hops_arrive_once_and_in_order() {
    values(run(&hosts(67), 0, (), |world, ()| {
        mailbox::check(world, 5, 400)?;
        map::check(world, 5, 100)
    }));
}

#[test]
fn common_keys_cost_their_owners_little() {
    let sent = values(run(&hosts(2), 0, (), |world, ()| {
        let (mut map, keys) =
            (world.map::<u64, u64>()?, Vec::from_iter((0..40_000).map(|n| n % 8)));
        map.update(&keys, &vec![1; keys.len()], Op::Sum)?;
        map.sync()?;
        assert!(map.get(&keys)?.into_iter().all(|count| count == Some(10_000)));
        map.free().map(|()| counts().bytes)
    }));
    // One by one, the writes would take 360 KB, and the lookups 800 KB.
    assert!(sent.iter().all(|&bytes| bytes < 20_000), "{sent:?}");
}

#[test]
fn a_death_ends_a_drain_that_would_never_end() {
    let outcome = run(&Cluster::new(4, 1, Adapter::TCP), 0, (), |world, ()| {
        let mut mailbox = world.mailbox::<u8>()?;
        if world.rank() == 2 {
            Fault { rank: 2, after_steps: 200, blow: Blow::Kill }.prepare();
        }
        // No rank ever waits.
        mailbox.send(world.rank(), 0)?;
        mailbox.drain(|_, out| {
            compute(Duration::from_millis(1));
            out.send(world.rank(), 0)
        })
    });
    assert_eq!(outcome.violation, None);
    for rank in [0, 1, 3] {
        let Ending::Failed(error) = &outcome.endings[rank] else { panic!("{:?}", outcome.endings) };
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(2)), "{error}");
    }
}

/// Large, so that few make many megabytes. The first word counts the generations that are to come.
type Heavy = [u64; 512];

/// Each rank sends `count` items, and each has `fan_out` offspring for `depth` generations. Returns
/// the items that all have handled, and the most memory that any rank has added.
fn flood(world: &World, (count, fan_out, depth): (u64, u64, u64)) -> Result<[usize; 2]> {
    let (mut mailbox, rng) = (world.mailbox::<Heavy>()?, &mut Rng::with_seed(world.rank() as u64));
    let (before, mut most, mut handled) = (memory(), 0, 0);
    // The last generation all goes to rank 0, which is slow.
    let owner = |rng: &mut Rng, left| if left == 0 { 0 } else { rng.usize(..world.size()) };
    let mut first = rng.fork();
    mailbox.exchange(
        |out| (0..count).try_for_each(|_| out.send(owner(&mut first, depth), [depth; 512])),
        |item, out| {
            (most, handled) = (most.max(memory()), handled + 1);
            if world.rank() == 0 && handled % 16 == 0 {
                compute(Duration::from_micros(200));
            }
            let Some(left) = item[0].checked_sub(1) else { return Ok(()) };
            (0..fan_out).try_for_each(|_| out.send(owner(rng, left), [left; 512]))
        },
    )?;
    Ok([world.allreduce(handled, Op::Sum)?, world.allreduce(most.saturating_sub(before), Op::Max)?])
}

#[test]
fn memory_is_bounded_whatever_handlers_send_to_a_slow_rank() {
    // Were nothing held back, each of these would leave over 20 MiB with some rank.
    for (count, fan_out, depth) in [(6000, 0, 0), (6000, 1, 2), (1, 2, 13)] {
        let [handled, most] = values(run(&hosts(3), 1, (count, fan_out, depth), flood))[0];
        let each: u64 = (0..=depth as u32).map(|generation| fan_out.pow(generation)).sum();
        assert_eq!(handled as u64, 3 * count * each);
        assert!(most < BOUND, "{most} bytes with {fan_out} offspring for {depth} generations");
    }
}

#[test]
fn a_frontier_that_must_exceed_the_bound_does_not_deadlock() {
    for seed in 0..2 {
        let handled = values(run(&hosts(3), seed, (), |world, ()| {
            let (mut mailbox, mut handled) = (world.mailbox::<Heavy>()?, 0);
            // A long spine, each of whose items has teeth. The first has more than the backlog holds.
            mailbox.send(world.rank(), [45; 512])?;
            mailbox.drain(|item, out| {
                handled += 1;
                let Some(left) = item[0].checked_sub(1) else { return Ok(()) };
                out.send((world.rank() + 1) % 3, [left; 512])?;
                (0..if left == 44 { 1500 } else { 30 }).try_for_each(|n| out.send(n % 3, [0; 512]))
            })?;
            Ok(handled)
        }));
        assert_eq!(handled.iter().sum::<usize>(), 3 * (46 + 1500 + 44 * 30));
    }
}

/// Every rank sends `items` of 256 bytes to ranks all over. Returns the most memory that the mailbox
/// added on any, and the most messages that any sent.
fn scatter_widely(ranks: usize, items: usize) -> [usize; 2] {
    let all = values(run(&hosts(ranks), 0, items, |world, items| {
        align(world.size());
        let (before, mut most, mut handled) = (memory(), 0, 0);
        let mut mailbox = world.mailbox::<[u64; 32]>()?;
        let to = |number: usize| (world.rank() + number * 7919) % world.size();
        mailbox.exchange(
            |out| (0..items).try_for_each(|number| out.send(to(number), [to(number) as u64; 32])),
            |item, _| {
                assert_eq!(item, [world.rank() as u64; 32]);
                (most, handled) = (most.max(memory()), handled + 1);
                Ok(())
            },
        )?;
        assert_eq!(handled, items);
        Ok([most.max(memory()) - before, counts().messages as usize])
    }));
    [0, 1].map(|column| all.iter().map(|row| row[column]).max().unwrap())
}

#[test]
#[ignore = "it takes minutes and over 15 GB; run it by name, in the profile `optimized`"]
fn table_of_costs_of_a_mailbox() {
    println!("| simulated, per rank | items | memory, bytes | messages |\n|--:|--:|--:|--:|");
    for (ranks, items) in [(64, 8_000), (128, 8_000), (16_384, 4)] {
        let [most, messages] = scatter_widely(ranks, items);
        println!("| {ranks} | {items} | {most} | {messages} |");
        assert!(most < BOUND);
    }
}
