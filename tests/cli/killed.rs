//! The profile of a job that never comes to its end.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, process, thread};

use harness::{Launcher, Setup, job};
use onesided::{Access, Agent, Config, Lock, Result, World};

use crate::report::{assert_says, profile_folder, report};

/// Sends these processes the signal, once `is_saved` holds for the text of each file of the profile.
fn die_once(signal: i32, victims: &[u32], is_saved: impl Fn(&str) -> bool) -> ! {
    let folder = env::var_os("ONESIDED_PROFILE").unwrap();
    let files = || fs::read_dir(&folder).unwrap().flatten().map(|entry| entry.path());
    let is_ready = |path: PathBuf| {
        path.extension().is_some_and(|extension| extension == "part")
            || is_saved(&fs::read_to_string(path).unwrap())
    };
    while !files().all(is_ready) {
        thread::sleep(Duration::from_millis(10));
    }
    victims.iter().for_each(|&victim| _ = harness::process::signal(victim, signal));
    loop {
        thread::park();
    }
}

/// Rank 0 has a lock, for which rank 1 is waiting. That one dies first, or it would give up.
fn stuck(world: &World, signal: i32) -> Result<()> {
    let (mut cells, guard) = (world.allocate::<u64>(1)?, world.allocate::<u64>(1)?);
    guard.set_name("guard");
    let processes = world.allgather(process::id())?;
    cells.fence(|epoch| (0..50).try_for_each(|_| epoch.put(&[1], 1 - world.rank(), 0)))?;
    if world.rank() == 1 {
        world.barrier()?;
    }
    guard.lock(Lock::Exclusive, 0, |epoch| {
        epoch.put(&[1], 0, 0)?;
        epoch.flush(0)?;
        world.barrier()?;
        die_once(signal, &[processes[1], processes[0]], |text| {
            let last = text.lines().last().unwrap();
            let is_waiting = last.contains("\"window\":2,\"rank\":0");
            let is_rank_0 = text.contains("\"rank\":0,\"ranks\":2");
            if is_rank_0 { text.contains("\"barrier\"") } else { is_waiting }
        })
    })
}

#[test]
fn a_killed_job_leaves_its_figures_and_its_open_calls() {
    let ends = [
        (libc::SIGKILL, Setup::AUTO),
        (libc::SIGTERM, Setup::RDMA_SHM),
        (libc::SIGABRT, Setup::AUTO_TCP),
    ];
    for (signal, setup) in ends {
        let (_scratch, path) = &profile_folder();
        let job = job(2).only(&[setup]).env("ONESIDED_PROFILE", path);
        for output in job.try_run(|| onesided::run(|world| stuck(world, signal))) {
            assert!(!output.status.success(), "{output}");
            let summary = report(path, &[]).unwrap();
            let unfinished = ["Unfinished: ranks 0-1 ended without finalize", "Time by call site"];
            assert_says(&summary, &unfinished);
            let page = fs::read_to_string(path.join("report.html")).unwrap();
            assert_says(&page, &["<title>rank 0 → rank 1: 400 B</title>"]);
            let (_, open) = summary.split_once("Calls that had not returned").expect(&summary);
            let is_the_wait =
                |line: &str| line.starts_with("rank 1 ") && line.contains("rank 0 \"guard\"");
            assert!(open.lines().take(4).any(is_the_wait), "{summary}");
        }
    }
}

#[test]
fn so_does_an_agent() {
    let (_scratch, path) = &profile_folder();
    let job = job(1).launcher(Launcher::None).only(&[Setup::AUTO]).env("ONESIDED_PROFILE", path);
    let outputs = job.try_run(|| -> Result<()> {
        let (agent, owner) = (Agent::start(&Config::new())?, crate::agents::unobserved()?);
        let region = owner.allocate::<u64>(8, Access::ReadWrite)?;
        let remote = agent.open::<u64>(region.handle())?;
        remote.rput(vec![1; 8], 0)?.wait()?;
        die_once(libc::SIGKILL, &[process::id()], |text| text.contains("\"bytes\":64"))
    });
    for _ in outputs {
        assert_says(&report(path, &[]).unwrap(), &["Unfinished: rank 0", "1 operation, 64 B"]);
    }
}
