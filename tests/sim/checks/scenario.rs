//! What a seed stands for: a cluster, its faults and a program, and how the run may end.

use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{Adapter, Blow, Cluster, Ending, Fault, Host, Noise, Outcome};
use onesided::{Completion, ErrorKind, Progress, Route, WaitMode};

use crate::kinds::Kind;
use crate::seeds::Seeded;
use crate::workloads::Workload;

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub cluster: Cluster,
    pub workload: Workload,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Seeded for Scenario {
    const FAMILY: &str = "windows";
    const SEEDS: u64 = 400;

    fn new(seed: u64) -> Self {
        // The machine draws from the seed itself, and must not draw the same numbers.
        let rng = &mut Rng::with_seed(seed).fork();
        let (route, shm) = (pick(rng, &ROUTES), rng.u8(..8) != 0);
        let mut cluster = cluster(rng);
        cluster.config = (cluster.config.route(route).shm(shm))
            .completion(pick(rng, &[Completion::Flush, Completion::Flush, Completion::Atomic]))
            .progress(pick(rng, &[Progress::Auto, Progress::Thread, Progress::Manual]))
            .wait(pick(rng, &WAITS))
            .in_flight(pick(rng, &[64 << 10, 8 << 20]));
        let can_share = cluster.hosts.len() == 1 && shm && route.is_none();
        let kinds = &Kind::EVERY[..if can_share { 6 } else { 5 }];
        Self { seed, workload: Workload::draw(rng, cluster.ranks(), kinds), cluster }
    }

    fn name(&self) -> String {
        self.workload.name()
    }

    fn run(&self, is_traced: bool) -> (Outcome<()>, Vec<&'static str>) {
        let program = self.workload.program(self.cluster.ranks());
        // SAFETY: workloads keep in what they borrow only numbers, and addresses for this run.
        (unsafe { self.cluster.run(self.seed, is_traced, program) }, Vec::new())
    }

    fn complaint(&self, outcome: &Outcome<()>) -> Option<String> {
        let endings = &outcome.endings;
        // A rank that leaves after an error is as dead to those who still need it.
        let is_dead = |rank: usize| !matches!(endings[rank], Ending::Returned(()));
        let has_killing = endings.iter().any(|ending| matches!(ending, Ending::Killed));
        let is_due = |rank: usize, ending: &Ending<()>| match ending {
            Ending::Returned(()) | Ending::Killed | Ending::Unfinished => true,
            _ if !has_killing => false,
            Ending::Failed(error) => match error.kind() {
                ErrorKind::PeerFailed => {
                    error.rank().is_some_and(|named| named != rank && is_dead(named))
                }
                // Ranks that have heard of the death leave the others in the middle of a program.
                ErrorKind::Protocol => error.to_string().contains("called finalize"),
                _ => false,
            },
            Ending::Aborted(words) => words.contains("a scope cannot end while its buffers are"),
        };
        let undue = endings.iter().enumerate().find(|(rank, ending)| !is_due(*rank, ending));
        let undue = undue.map(|(rank, ending)| format!("rank {rank} ends as {ending:?}"));
        outcome.violation.clone().or(undue)
    }
}

const ROUTES: [Option<Route>; 6] =
    [None, None, None, Some(Route::Rdma), Some(Route::Rdma), Some(Route::Framed)];
pub const WAITS: [WaitMode; 5] =
    [WaitMode::Adaptive, WaitMode::Adaptive, WaitMode::Block, WaitMode::Block, WaitMode::Spin];

fn cluster(rng: &mut Rng) -> Cluster {
    let layouts: [&[usize]; 10] =
        [&[2], &[3], &[1, 1], &[1, 1], &[1, 1, 1], &[2, 1], &[1, 2], &[2, 2], &[1; 4], &[3, 1, 2]];
    // Past 32 ranks, a window learns of its members only as it needs them.
    let large: [&[usize]; 3] = [&[1; 33], &[4; 9], &[12, 1, 2, 20]];
    let layout = if rng.u8(..) == 0 { pick(rng, &large) } else { pick(rng, &layouts) };
    let family = rng.u8(..16);
    let (bitwise_atomics, worker_flush) = (rng.u8(..4) != 0, rng.u8(..4) != 0);
    let host = |&ranks: &usize| {
        let adapter = match family {
            0..8 => Adapter::MLX5,
            8..10 => Adapter::VERBS,
            10..13 => Adapter::TCP,
            13..15 => pick(rng, &[Adapter::MLX5, Adapter::MLX5, Adapter::VERBS, Adapter::TCP]),
            _ => Adapter::EFA,
        };
        Host { ranks, adapter: Adapter { bitwise_atomics, worker_flush, ..adapter } }
    };
    let hosts = Vec::from_iter(layout.iter().map(host));
    let ranks = layout.iter().sum();
    let faults = (0..pick(rng, &[0, 0, 0, 1, 1, 2])).map(|_| fault(rng, ranks)).collect();
    Cluster {
        hosts,
        faults,
        processors: pick(rng, &[1, 64]),
        queue_depth: pick(rng, &[1, 2, 8, 256]),
        max_message: pick(rng, &[8 << 10, 64 << 10, (512 << 10) + 256]),
        noise: noise(rng),
        ..Cluster::new(0, 0, Adapter::TCP)
    }
}

pub fn noise(rng: &mut Rng) -> Noise {
    Noise {
        jitter: Duration::from_nanos(pick(rng, &[0, 100, 3_000, 3_000, 50_000, 2_000_000])),
        held_puts: pick(rng, &[0.0, 0.5, 1.0]),
        preemption_period: pick(rng, &[None, Some(10), Some(100), Some(1000)]),
        lag: Duration::ZERO,
        silent_losses: rng.bool(),
    }
}

fn fault(rng: &mut Rng, ranks: usize) -> Fault {
    let steps = pick(rng, &[300, 3_000, 3_000, 10_000]);
    let stop = rng.bool().then(|| Duration::from_micros(pick(rng, &[100, 5_000, 30_000, 400_000])));
    Fault {
        rank: rng.usize(..ranks),
        after_steps: rng.u64(..steps),
        blow: stop.map_or(Blow::Kill, Blow::Stop),
    }
}
