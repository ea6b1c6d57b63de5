//! Minutes of mixed work, ending with exact totals and flat memory.

use std::time::{Duration, Instant};
use std::{env, thread};

use harness::{Job, Setup, job, process};
use onesided::{Op, Result, World};

use crate::{cluster, workload};

/// Allocators and UCX's pools grow in steps, by the deepest queue seen so far.
const MEMORY_SLACK: usize = 2 << 20;

fn duration() -> Duration {
    Duration::from_secs(env::var("SOAK_SECONDS").map_or(600, |text| text.parse().unwrap()))
}

fn soak(world: &World) -> Result<()> {
    let mut totals = world.allocate(workload::LEN)?;
    let mut dynamic = world.dynamic::<u64>()?;
    let next = (world.rank() + 1) % world.size();
    let (start, mut rounds, mut warm) = (Instant::now(), 0, None);
    // Rank 0's clock decides for all.
    while world.allgather(u8::from(start.elapsed() < duration()))?[0] == 1 {
        let began = Instant::now();
        workload::contend(world, &totals, 1)?;
        workload::everything(world, 1)?;

        let region = dynamic.attach(vec![0; 100])?;
        let theirs = world.allgather(region)?[next];
        dynamic.lock_all(|epoch| {
            (0..1000)
                .try_for_each(|i| epoch.accumulate(&[1][..], next, theirs.at(i % 100), Op::Sum))
        })?;
        world.barrier()?;
        assert_eq!(dynamic.detach(region)?, [10; 100]);

        rounds += 1;
        if start.elapsed() > duration() / 5 {
            warm.get_or_insert_with(|| (process::resident_bytes(), process::open_descriptors()));
        }
        // Pauses send the progress threads to sleep, so that waking is soaked too.
        thread::sleep((4 * began.elapsed()).min(Duration::from_millis(150)));
    }
    workload::check_totals(world, &mut totals, rounds)?;

    let (memory, descriptors) = warm.expect("a round after the warm-up");
    let now = process::resident_bytes();
    println!("{rounds} rounds; {} KiB when warm, {} KiB at the end", memory >> 10, now >> 10);
    assert!(now <= memory + MEMORY_SLACK);
    assert_eq!(process::open_descriptors(), descriptors);
    dynamic.free()?;
    totals.free()
}

fn run(job: Job) {
    // So that a hang says what it waits for.
    let job = job.env("ONESIDED_TIMEOUT", "60s");
    for output in job.limit(duration() + Duration::from_secs(120)).run(|| onesided::run(soak)) {
        print!("{output}");
    }
}

#[test]
#[ignore = "takes ten minutes"]
fn on_one_host() {
    run(job(4).only(&[Setup::AUTO]));
}

#[test]
#[ignore = "takes ten minutes"]
fn across_hosts() {
    let Some(job) = cluster::two_by_two() else { return };
    run(job);
}

#[test]
#[ignore = "takes ten minutes"]
fn on_rdma() {
    run(job(4).only(&[Setup::RDMA_TCP]));
}
