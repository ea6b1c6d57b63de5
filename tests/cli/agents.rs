//! Statistics, the profile and the watchdog, for agents.

use std::time::Duration;

use harness::{Job, Launcher, Setup, job};
use onesided::{Access, Agent, Config, ErrorKind, Op, Result, Wait};

use crate::report::{assert_says, profile_folder, report};

fn alone() -> Job {
    job(1).launcher(Launcher::None).only(&[Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_TCP])
}

pub fn unobserved() -> Result<Agent> {
    let mut config = Config::new().stats(false);
    config.set("profile", "off")?;
    Agent::start(&config)
}

/// Twice, on two regions of each of two owners at once: a put, a get and an accumulate of 64 bytes.
fn workload() -> Result<()> {
    let (agent, owners) = (Agent::start(&Config::new())?, [unobserved()?, unobserved()?]);
    let regions = [0, 0, 1, 1].map(|owner| owners[owner].allocate::<u64>(8, Access::ReadWrite));
    let regions = Result::<Vec<_>>::from_iter(regions)?;
    for _ in 0..2 {
        let remotes = regions.iter().map(|region| agent.open::<u64>(region.handle()));
        for remote in Result::<Vec<_>>::from_iter(remotes)? {
            remote.rput(vec![1; 8], 0)?.wait()?;
            remote.raccumulate(vec![1; 8], 0, Op::Sum)?.wait()?;
            assert_eq!(remote.rget(vec![0; 8], 0)?.wait()?, [2; 8]);
            remote.flush(Wait::new())?;
        }
    }
    agent.close(Wait::new())
}

#[test]
fn statistics_count_an_agents_operations() {
    for output in alone().env("ONESIDED_STATS", "yes").run(workload) {
        let counts = "onesided: agent puts=8 gets=8 accumulates=8 bytes=1536 ";
        assert_says(&output.stderr, &[counts, "onesided: agent bytes by route: "]);
        assert_eq!(output.stderr.lines().count(), 2, "{output}");
    }
}

#[test]
fn an_agents_profile_is_reported_by_owner() {
    for setup in [Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_TCP] {
        let (_scratch, path) = &profile_folder();
        for _ in alone().only(&[setup]).env("ONESIDED_PROFILE", path).run(workload) {
            let text = report(path, &[]).unwrap();
            assert_says(&text, &["24 operations", "\"the agent at 127.0.0.1:", "put 8 64 B "]);
            let of_an_owner = format!("\" (4 of them) remote {} 12 768 B ", setup.route());
            assert_eq!(text.matches(&of_an_owner).count(), 2, "{text}");
        }
    }
}

#[test]
fn the_watchdog_reports_an_agents_long_wait_once_and_lets_it_go_on() {
    let outputs = alone().env("ONESIDED_WATCHDOG", "0.05").run(|| {
        let agent = Agent::start(&Config::new())?;
        let region = agent.allocate::<u8>(1, Access::Read)?;
        let waited =
            region.wait_notifications(0, 1, Wait::new().timeout(Duration::from_millis(300)));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::Timeout);
        Result::<()>::Ok(())
    });
    for output in outputs {
        let report = " in wait for notifications for a peer, and goes on waiting\n";
        assert_eq!(output.stderr.matches(report).count(), 1, "{output}");
    }
}
