//! Transfers and notifications from all agents to the first, which end at random points.
//!
//! Each transfer has a block of its own in each of the owner's regions.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{Outcome, announce, block_on, compute, is_alive, threads, until, was_cut};
use onesided::{
    Access, Agent, BlockRun, ErrorKind, Exposed, Peer, Result, Transfer, Wait, WaitMode,
};

use super::{Plan, SETTLING, pause};
use crate::scenario::pick;
use crate::seeds::Seeded;
use crate::support::impatiently;

const ROUNDS: usize = 4;
const MOST_AGENTS: usize = 4;
// What a byte may hold: as its owner had it, as its origin had it, and what either stores once it
// has been told that no transfer touches it.
const OWNERS: u8 = 1;
const ORIGINS: u8 = 2;
const POISON: u8 = 3;

/// It takes its machine, its faults and its settings from the plan of the same seed.
#[derive(Debug)]
pub struct Transfers {
    plan: Plan,
    regions: usize,
    block: usize,
}

/// What the agents tell each other outside the runtime.
struct Facts {
    metadata: ([u8; 1024], usize),
    addresses: [usize; 3],
    slots: [Slot; MOST_AGENTS * ROUNDS],
    is_over: [bool; MOST_AGENTS],
    sights: [bool; 3],
}

#[derive(Clone, Copy, Default)]
struct Slot {
    writes: bool,
    /// A call has promised that its notification arrives, or that it does not.
    is_delivered: bool,
    is_cancelled: bool,
    is_heard: bool,
}

impl Seeded for Transfers {
    const FAMILY: &str = "transfers";
    const SEEDS: u64 = 120;
    const SIGHTS: &[&str] = &["stopped in time", "cancelled too late", "peer lost"];

    fn new(seed: u64) -> Self {
        let (mut plan, rng) = (Plan::draw(seed), &mut Rng::with_seed(!seed));
        // The owner waits while all is quiet. A simulated spin then stretches each round to
        // milliseconds, and only one round in 64 looks at a quiet socket.
        let mode = pick(rng, &[WaitMode::Adaptive, WaitMode::Block]);
        plan.processes[0].config = plan.processes[0].config.clone().wait(mode);
        // A block passes through a socket in a few dozen round trips. The longest go on in the background.
        let block = pick(rng, &[1, 100, 5_000, 5_000, 90_000, 90_000, 800_000]);
        Self { regions: rng.usize(1..=3), block: block.min(8 * plan.cluster.socket_buffer), plan }
    }

    fn name(&self) -> String {
        self.plan.name()
    }

    fn run(&self, is_traced: bool) -> (Outcome<()>, Vec<&'static str>) {
        let (addresses, slots, is_over, sights) = Default::default();
        let facts =
            Mutex::new(Facts { metadata: ([0; 1024], 0), addresses, slots, is_over, sights });
        let live = |me: usize| {
            let agent = Agent::start(&self.plan.processes[me].config.clone().name(me.to_string()))?;
            let rng = &mut Rng::with_seed(self.plan.processes[me].seed);
            if me == 0 {
                return self.own(&agent, &facts);
            }
            let outcome = self.visit(&agent, (me, &facts), rng);
            update(&facts, |facts| facts.is_over[me] = true);
            outcome.or_else(|error| {
                let is_due = !is_alive(0) || was_cut(0) || was_cut(me);
                update(&facts, |facts| facts.sights[2] = true);
                if is_due && error.kind() == ErrorKind::PeerFailed { Ok(()) } else { Err(error) }
            })
        };
        // SAFETY: the facts are only numbers.
        let outcome = unsafe { self.plan.cluster.run_apart(self.plan.seed, is_traced, live) };
        let seen = Self::SIGHTS.iter().zip(facts.lock().unwrap().sights);
        (outcome, seen.filter_map(|(&sight, is_seen)| is_seen.then_some(sight)).collect())
    }

    fn complaint(&self, outcome: &Outcome<()>) -> Option<String> {
        self.plan.complaint(outcome)
    }
}

fn update(facts: &Mutex<Facts>, change: impl FnOnce(&mut Facts)) {
    change(&mut facts.lock().unwrap());
    announce();
}

impl Transfers {
    fn regions(
        &self,
        agent: &Agent,
        blocks: usize,
        value: u8,
    ) -> Result<Vec<Exposed<u8, Vec<u8>>>> {
        let expose = |_| agent.expose(vec![value; blocks * self.block], Access::ReadWrite);
        (0..self.regions).map(expose).collect()
    }

    fn own(&self, agent: &Agent, facts: &Mutex<Facts>) -> Result<()> {
        let (agents, block) = (self.plan.processes.len(), self.block);
        let len = (agents - 1) * ROUNDS * block;
        let (mapped, own) =
            (agent.allocate(len, Access::ReadWrite)?, self.regions(agent, len / block, OWNERS)?);
        mapped.local().write(0, &vec![OWNERS; len])?;
        // Of the regions in use, the first is allocated.
        let memory = || [mapped.local()].into_iter().chain(own[1..].iter().map(Exposed::local));
        let contents = |slot: usize| {
            let mut bytes = vec![0; self.regions * block];
            let parts = memory().zip(bytes.chunks_mut(block));
            parts.for_each(|(region, part)| region.read(slot * block, part).unwrap());
            bytes
        };
        let metadata = agent.metadata()?;
        let addresses = Vec::from_iter(memory().map(|region| region.as_ptr().addr()));
        update(facts, |facts| {
            facts.addresses[..addresses.len()].copy_from_slice(&addresses);
            facts.metadata.0[..metadata.len()].copy_from_slice(&metadata);
            facts.metadata.1 = metadata.len();
        });
        let slot_of = |slot: usize| facts.lock().unwrap().slots[slot];

        let listen = || {
            let (rng, mut counts) = (&mut Rng::with_seed(self.plan.seed), [0; MOST_AGENTS]);
            loop {
                pause(rng);
                let heard = match rng.bool() {
                    true => agent.wait_notifications(Wait::new()),
                    false => block_on(agent.next_notifications()),
                };
                let Ok(heard) = heard else { return };
                for notification in heard {
                    let sender: usize = notification.sender.parse().unwrap();
                    let [round] = notification.payload[..] else {
                        assert!(
                            notification.payload.iter().all(|&it| it == counts[sender]),
                            "out of order"
                        );
                        counts[sender] += 1;
                        continue;
                    };
                    let slot = (sender - 1) * ROUNDS + usize::from(round);
                    assert!(!slot_of(slot).is_heard, "a notification came twice");
                    update(facts, |facts| facts.slots[slot].is_heard = true);
                    match slot_of(slot).writes {
                        true => assert!(
                            contents(slot).iter().all(|&it| it == ORIGINS),
                            "it overtook its data"
                        ),
                        false => memory()
                            .for_each(|it| it.write(slot * block, &vec![POISON; block]).unwrap()),
                    }
                }
            }
        };
        let watch = || {
            let mut left_as = vec![None; (agents - 1) * ROUNDS];
            let are_over =
                || (1..agents).all(|it| facts.lock().unwrap().is_over[it] || !is_alive(it));
            loop {
                let next = || {
                    (0..left_as.len()).find(|&it| slot_of(it).is_cancelled && left_as[it].is_none())
                };
                until(|| next().is_some() || are_over());
                let Some(slot) = next() else { break };
                left_as[slot] = Some(contents(slot));
            }
            compute(SETTLING);
            for (slot, left_as) in left_as.into_iter().enumerate() {
                assert!(left_as.is_none_or(|it| it == contents(slot)), "a cancelled write went on");
                assert!(
                    !(slot_of(slot).writes && contents(slot).contains(&POISON)),
                    "a free block was read"
                );
            }
            agent.close(Wait::new()).unwrap();
        };
        threads(2, |thread| if thread == 0 { listen() } else { watch() });
        for slot in facts.lock().unwrap().slots {
            assert!(slot.is_heard || !slot.is_delivered, "a notification was lost");
            assert!(!(slot.is_heard && slot.is_cancelled), "a cancelled transfer notified");
        }
        Ok(())
    }

    fn visit(
        &self,
        agent: &Agent,
        (me, facts): (usize, &Mutex<Facts>),
        rng: &mut Rng,
    ) -> Result<()> {
        until(|| facts.lock().unwrap().metadata.1 > 0 || !is_alive(0));
        let (metadata, len) = facts.lock().unwrap().metadata;
        if len == 0 {
            return Ok(());
        }
        let peer = agent.connect(&metadata[..len], Wait::new())?;
        let (mut rounds, mut count) = (Vec::new(), 0);
        for round in 0..ROUNDS {
            for _ in 0..rng.usize(..3) {
                let payload = vec![count; pick(rng, &[0, 2, 40_000]).min(2 * self.block)];
                impatiently(rng, |wait| peer.notify(&payload, wait))?;
                count += 1;
            }
            rounds.push(self.transfer((agent, &peer), ((me - 1) * ROUNDS + round, facts), rng)?);
        }
        // A close that times out would cancel only reads without a notification, and there are none.
        match rng.bool() {
            true => impatiently(rng, |wait| peer.close(wait))?,
            false => impatiently(rng, |wait| agent.close(wait))?,
        }
        compute(SETTLING);
        for (slot, regions, holds) in rounds {
            let is_kept =
                |region: &Exposed<_, _>| region.local().to_vec().iter().all(|&it| it == holds);
            assert!(
                regions.iter().all(is_kept),
                "the local blocks of slot {slot} do not hold {holds}"
            );
            update(facts, |facts| facts.slots[slot].is_delivered |= holds != POISON);
        }
        Ok(())
    }

    /// Returns its slot and its local regions, with what those must hold in the end.
    #[expect(clippy::type_complexity, reason = "the comment names its parts")]
    fn transfer(
        &self,
        (agent, peer): (&Agent, &Peer),
        (slot, facts): (usize, &Mutex<Facts>),
        rng: &mut Rng,
    ) -> Result<(usize, Vec<Exposed<u8, Vec<u8>>>, u8)> {
        let (mut regions, writes) = (self.regions(agent, 1, ORIGINS)?, rng.bool());
        let run = |address| BlockRun::dense(address, self.block, 1);
        let local = agent.blocks(regions.iter().map(|region| run(region.address())))?;
        let addresses = facts.lock().unwrap().addresses;
        let remote =
            peer.blocks(addresses[..self.regions].iter().map(|it| run(it + slot * self.block)))?;
        let picks = Vec::from_iter(0..self.regions);
        let plan = if writes { Transfer::write } else { Transfer::read };
        let transfer = plan(&local, &picks, &remote, &picks)?;
        update(facts, |facts| facts.slots[slot].writes = writes);
        transfer.post_and_notify(&[(slot % ROUNDS) as u8])?;

        let is_stopped = match rng.u8(..6) {
            0 => impatiently(rng, |wait| transfer.wait(wait)).map(|()| false)?,
            1 => block_on(transfer.finished()).map(|()| false)?,
            2 => false,
            3 => {
                pause(rng);
                regions
                    .iter_mut()
                    .try_for_each(|region| impatiently(rng, |wait| region.revoke(wait)))?;
                poison(&regions);
                match transfer.wait(Wait::new()) {
                    Err(error) if error.kind() != ErrorKind::Revoked => return Err(error),
                    _ => return Ok((slot, regions, POISON)),
                }
            }
            _ => {
                pause(rng);
                let patience = Wait::new().timeout(Duration::from_secs(60));
                let had_finished = transfer.cancel(patience)?;
                match transfer.wait(Wait::new()) {
                    Err(error) if error.kind() != ErrorKind::Cancelled => return Err(error),
                    outcome => assert_eq!(outcome.is_ok(), had_finished),
                }
                update(facts, |facts| facts.sights[usize::from(had_finished)] = true);
                !had_finished
            }
        };
        if is_stopped {
            poison(&regions);
            // What was on its way when a line broke may still land.
            let is_sure = peer.is_connected() && !was_cut(0);
            update(facts, |facts| facts.slots[slot].is_cancelled = is_sure);
        }
        Ok((
            slot,
            regions,
            if is_stopped {
                POISON
            } else if writes {
                ORIGINS
            } else {
                OWNERS
            },
        ))
    }
}

fn poison(regions: &[Exposed<u8, Vec<u8>>]) {
    for memory in regions.iter().map(Exposed::local) {
        memory.write(0, &vec![POISON; memory.len()]).unwrap();
    }
}
