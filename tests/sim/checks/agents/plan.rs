//! What a seed stands for: the agents, their regions, who visits which, and how each ends.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{Adapter, Blow, Cluster, Fault, Host, Noise};
use onesided::{Access, Config, Route};

use crate::scenario::{WAITS, noise, pick};

// A region has a word of its owner's, then words that all add to, and then a lane for each visit.
pub const OWN_WORD: usize = 0;
pub const SUMS: Range<usize> = 1..4;

/// Far longer than any wait for a peer that runs.
pub const LONG_STOP: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub cluster: Cluster,
    pub processes: Vec<Process>,
    pub regions: Vec<Region>,
    pub visits: Vec<Visit>,
}

#[derive(Debug)]
pub struct Process {
    pub seed: u64,
    pub host: usize,
    pub config: Config,
    pub exit: Exit,
    /// Whether it stays for a while after its work.
    pub lingers: bool,
}

/// How an agent ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Drop,
    Close,
    /// In the middle of things, after this many operations from or to it.
    CloseAfter(usize),
}

#[derive(Debug)]
pub struct Region {
    pub seed: u64,
    pub owner: usize,
    pub memory: Memory,
    pub access: Access,
    pub len: usize,
    pub end: End,
    /// The operations after which it ends, unless its visits do so first.
    pub lasts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Allocated,
    Owned,
    Borrowed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Revoke,
    Free,
    Drop,
}

#[derive(Debug)]
pub struct Visit {
    pub seed: u64,
    pub origin: usize,
    pub region: usize,
    /// The words that only this visit touches.
    pub lane: Range<usize>,
    pub operations: usize,
    /// What hits one of the two in mid-transfer. Its steps count from the operation of this number.
    pub fault: Option<(usize, Fault)>,
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        // The machine draws from the seed itself, and must not draw the same numbers.
        let rng = &mut Rng::with_seed(seed).fork();
        // The longest lanes take copies that go on in the background, and long to simulate.
        let longest =
            if rng.u8(..24) == 0 { 300_000 } else { pick(rng, &[4, 300, 300, 3_000, 40_000]) };
        let mut cluster = cluster(rng, longest);
        let processes = processes(rng, &cluster);
        let (mut regions, mut visits) = (Vec::new(), Vec::new());
        for region in 0..rng.usize(1..=if longest > 3_000 { 2 } else { 3 }) {
            let (owner, mut len) = (rng.usize(..processes.len()), SUMS.end);
            for _ in 0..rng.usize(1..=if longest > 3_000 { 2 } else { 3 }) {
                // Now and then an agent visits itself.
                let step = if rng.u8(..16) == 0 { 0 } else { rng.usize(1..processes.len()) };
                let (origin, lane) = ((owner + step) % processes.len(), len..len + longest);
                let operations = rng.usize(1..if longest > 3_000 { 8 } else { 24 });
                let fault = (rng.u8(..8) == 0).then(|| {
                    let rank = pick(rng, &[origin, owner]);
                    (rng.usize(1..=operations), fault(rng, rank, &[10, 100]))
                });
                visits.push(Visit { seed: rng.u64(..), origin, region, lane, operations, fault });
                len += longest;
            }
            regions.push(Region {
                seed: rng.u64(..),
                owner,
                memory: pick(
                    rng,
                    &[Memory::Allocated, Memory::Allocated, Memory::Owned, Memory::Borrowed],
                ),
                access: if rng.u8(..5) == 0 { Access::Read } else { Access::ReadWrite },
                len,
                end: pick(rng, &[End::Revoke, End::Revoke, End::Revoke, End::Free, End::Drop]),
                lasts: if rng.bool() { rng.usize(..16) } else { usize::MAX },
            });
        }
        // Too few seeds would revoke a mapping in the middle of a write by chance.
        if cluster.hosts.len() == 1 && rng.u8(..3) == 0 {
            cluster.noise.lag = Duration::from_micros(400);
            for region in &mut regions {
                (region.memory, region.access) = (Memory::Allocated, Access::ReadWrite);
                (region.end, region.lasts) = (End::Revoke, rng.usize(1..4));
            }
        }
        Self { seed, cluster, processes, regions, visits }
    }

    /// The origin and the owner.
    pub fn parties(&self, visit: usize) -> [usize; 2] {
        [self.visits[visit].origin, self.regions[self.visits[visit].region].owner]
    }

    pub fn concerns(&self, visit: usize, process: usize) -> bool {
        self.parties(visit).contains(&process)
    }

    pub fn visits_to(&self, region: usize) -> impl Iterator<Item = usize> {
        (0..self.visits.len()).filter(move |&visit| self.visits[visit].region == region)
    }
}

fn cluster(rng: &mut Rng, longest: usize) -> Cluster {
    let layouts: [&[usize]; 9] =
        [&[2], &[2], &[2], &[3], &[1, 1], &[1, 1], &[1, 1, 1], &[2, 1], &[2, 2]];
    let adapters =
        [Adapter::MLX5, Adapter::MLX5, Adapter::VERBS, Adapter::EFA, Adapter::TCP, Adapter::TCP];
    let (layout, usual, worker_flush) = (pick(rng, &layouts), pick(rng, &adapters), rng.bool());
    let hosts = layout.iter().map(|&ranks| {
        let adapter = if rng.u8(..8) == 0 { pick(rng, &adapters) } else { usual };
        Host { ranks, adapter: Adapter { worker_flush, ..adapter } }
    });
    let (hosts, ranks) = (hosts.collect(), layout.iter().sum());
    // A copy through a mapping takes no time, so only a lag lets a revocation fall into one.
    let mut noise = Noise { lag: Duration::from_micros(pick(rng, &[0, 5, 100])), ..noise(rng) };
    // A lane passes through a socket in a few dozen round trips, which must not add up to a stop.
    let socket_buffer = pick(rng, &[256, 4 << 10, 64 << 10, 4 << 20]).max(longest / 2);
    if socket_buffer < 8 * longest {
        noise.jitter = noise.jitter.min(Duration::from_micros(50));
    }
    Cluster {
        hosts,
        noise,
        socket_buffer,
        faults: Vec::from_iter(
            rng.choice(0..ranks)
                .filter(|_| rng.u8(..3) == 0)
                .map(|rank| fault(rng, rank, &[300, 1_000, 3_000])),
        ),
        processors: pick(rng, &[1, 64]),
        queue_depth: pick(rng, &[1, 8, 256]),
        may_debug: rng.u8(..4) != 0,
        ..Cluster::new(0, 0, Adapter::TCP)
    }
}

fn fault(rng: &mut Rng, rank: usize, most_steps: &[u64]) -> Fault {
    let stop = Blow::Stop(Duration::from_micros(pick(rng, &[100, 5_000, 400_000])));
    let blow = pick(rng, &[stop, Blow::Stop(LONG_STOP), Blow::Kill, Blow::Cut]);
    let steps = pick(rng, most_steps);
    Fault { rank, after_steps: rng.u64(..steps), blow }
}

fn processes(rng: &mut Rng, cluster: &Cluster) -> Vec<Process> {
    let routes = [None, None, None, None, Some(Route::Rdma), Some(Route::Framed)];
    let (usual, shm) = (pick(rng, &routes), rng.u8(..8) != 0);
    let process = |host| {
        let route = if rng.u8(..16) == 0 { pick(rng, &routes) } else { usual };
        let config = (cluster.config.clone().route(route).shm(shm).wait(pick(rng, &WAITS)))
            .in_flight(pick(rng, &[64 << 10, 8 << 20]))
            .listen(format!("192.0.2.{}", host + 1));
        let early = Exit::CloseAfter(rng.usize(..16));
        let exit =
            pick(rng, &[Exit::Drop, Exit::Drop, Exit::Close, Exit::Close, Exit::Close, early]);
        Process { seed: rng.u64(..), host, config, exit, lingers: rng.bool() }
    };
    cluster.placement().map(process).collect()
}
