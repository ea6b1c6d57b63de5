//! A rank is killed at a seeded point, under a launcher that keeps the job alive.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use harness::{Job, Output, Setup, job, process, scaled};
use onesided::{Config, Error, ErrorKind, Lock, Op, Result, Window, World};

use crate::{cluster, workload};

const RANKS: usize = 4;
const LEN: usize = 1 << 17;
const NOTICE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Point {
    InTransfer,
    HoldingWindowLock,
    Accumulating,
    InFence,
}

#[derive(Clone, Copy, Debug)]
struct Kill {
    point: Point,
    victim: usize,
    /// The survivor whose locks everybody wants.
    owner: usize,
    delay: Duration,
}

impl Kill {
    /// Four seeds in a row cover all points.
    fn from_seed(seed: u64) -> Self {
        use Point::*;
        let mut random = fastrand::Rng::with_seed(seed);
        let victim = random.usize(..RANKS);
        Self {
            point: [InTransfer, HoldingWindowLock, Accumulating, InFence][seed as usize % 4],
            victim,
            owner: (victim + random.usize(1..RANKS)) % RANKS,
            delay: Duration::from_micros(random.u64(..30_000)),
        }
    }

    fn schedule(self) {
        thread::spawn(move || {
            thread::sleep(self.delay);
            fs::write(harness::scratch().join("death"), "").unwrap();
            process::signal(std::process::id(), libc::SIGKILL);
        });
    }

    fn since_death() -> Option<Duration> {
        let death = fs::metadata(harness::scratch().join("death")).ok()?.modified().unwrap();
        Some(SystemTime::now().duration_since(death).unwrap_or_default())
    }

    /// Works on a window of all ranks until that fails.
    fn work(self, world: &World, window: &mut Window<u64>) -> Result<()> {
        let Self { point, victim, owner, .. } = self;
        let dies = world.rank() == victim;
        let (data, mut read) = (vec![1; LEN], vec![0; LEN]);
        if let Point::HoldingWindowLock = point {
            if dies {
                return window.lock(Lock::Exclusive, owner, |epoch| {
                    // A lock may be taken lazily, but not later than this.
                    epoch.fetch_add(1, owner, 0)?;
                    world.barrier()?;
                    self.schedule();
                    loop {
                        epoch.rput(data.clone(), owner, 0)?.wait()?;
                    }
                });
            }
            world.barrier()?;
            let lock = [Lock::Shared, Lock::Exclusive][world.rank() % 2];
            return window.lock(lock, owner, |epoch| epoch.get(&mut read[..], owner, 0));
        }
        if dies {
            self.schedule();
        }
        loop {
            let peer = if dies { owner } else { victim };
            match point {
                Point::InTransfer => window.lock_all(|epoch| {
                    epoch.put(&data[..LEN / 2], peer, 0)?;
                    epoch.get(&mut read[..LEN / 2], peer, LEN / 2)
                })?,
                Point::InFence => window.fence(|epoch| epoch.put(&data[..8], owner, 0))?,
                // If the victim died without the lock, these never depend on it.
                _ if Self::since_death().is_some_and(|time| time > NOTICE / 20) => {
                    return world.barrier();
                }
                _ => window.lock_all(|epoch| epoch.accumulate(&data[..], owner, 0, Op::Sum))?,
            }
        }
    }

    fn rank(self) -> Result<()> {
        let world = World::init(&Config::new())?;
        let survivors: Vec<_> = (0..RANKS).filter(|&rank| rank != self.victim).collect();
        let mut doomed = world.allocate(LEN)?;
        let spared = (world.rank() != self.victim).then(|| {
            let group = world.subgroup(&survivors, 0).unwrap();
            (group.allocate(workload::LEN).unwrap(), group)
        });
        list_shared_memory();

        let outcome = world.barrier().and_then(|()| self.work(&world, &mut doomed));
        let error = outcome.expect_err("the death went unnoticed");
        eprintln!("{self:?}: {error}");
        let delay = Self::since_death().expect("an error came before the death");
        self.assert_named(&error);
        assert!(delay < scaled(NOTICE), "noticed only after {delay:?}");
        self.assert_named(&world.barrier().unwrap_err());

        let (mut window, group) = spared.expect("the victim is dead");
        workload::contend(&group, &window, 2)?;
        workload::check_totals(&group, &mut window, 2)?;
        window.free()?;
        workload::everything(&group, 1)?;
        self.assert_named(&world.finalize().unwrap_err());
        println!("survived, told after {} ms", delay.as_millis());
        Ok(())
    }

    #[track_caller]
    fn assert_named(self, error: &Error) {
        assert_eq!(
            (error.kind(), error.rank()),
            (ErrorKind::PeerFailed, Some(self.victim)),
            "{error}"
        );
        assert!(error.to_string().contains(&format!("rank {}", self.victim)), "{error}");
    }
}

/// Prints what could outlive this process, for [`assert_nothing_left`].
fn list_shared_memory() {
    println!("process {}", std::process::id());
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| !line.ends_with("(deleted)")) {
        line.find("/dev/shm/").inspect(|&start| println!("file {}", &line[start..]));
    }
}

fn assert_nothing_left(output: &Output) {
    let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let mut creators = segments.lines().filter_map(|line| line.split_whitespace().nth(4));
    let ours = |pid| output.stdout.lines().any(|line| line.strip_prefix("process ") == Some(pid));
    assert!(!creators.any(ours), "a SysV segment is left: {segments}{output}");
    let mut files = output.stdout.lines().filter_map(|line| line.strip_prefix("file "));
    assert_eq!(files.find(|file| Path::new(file).exists()), None, "{output}");
}

pub fn kill(job: &Job, seed: u64) {
    let kill = Kill::from_seed(seed);
    let job = job.clone().keep_alive().limit(Duration::from_secs(40));
    for output in job.try_run(|| kill.rank()) {
        let told: Vec<_> = output.stdout.lines().filter(|l| l.starts_with("survived")).collect();
        println!("seed {seed}, {}, {:?}: {told:?}", output.setup.name, kill.point);
        if output.setup.route() == "rdma" {
            // UCX may abort a survivor, so all that is promised is an end, with a message.
            let said = [format!("rank {}", kill.victim), "Fatal".into(), "Assertion".into()];
            let all = format!("{}{}", output.stdout, output.stderr);
            assert!(said.iter().any(|words| all.contains(words)), "seed {seed}: {output}");
        } else {
            assert_eq!(told.len(), RANKS - 1, "seed {seed}, {kill:?}: {output}");
        }
        assert_nothing_left(&output);
    }
}

#[test]
fn survivors_are_told_and_go_on() {
    let job = job(RANKS).only(&[Setup::AUTO, Setup::AUTO_TCP]);
    (0..4).for_each(|seed| kill(&job, seed));
}

#[test]
fn on_rdma_the_job_ends_with_a_message() {
    kill(&job(RANKS).only(&[Setup::RDMA_TCP]), 6);
    kill(&job(RANKS).only(&[Setup::RDMA_SHM]), 7);
}

#[test]
fn a_death_is_noticed_across_hosts() {
    let Some(job) = cluster::two_by_two() else { return };
    (8..10).for_each(|seed| kill(&job, seed));
}

#[test]
#[ignore = "takes minutes"]
fn many_kills() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let setups =
        [Setup::AUTO, Setup::AUTO_TCP, Setup::FRAMED_SHM, Setup::RDMA_SHM, Setup::RDMA_TCP];
    let mut jobs = setups.map(|setup| job(RANKS).only(&[setup])).to_vec();
    jobs.extend(cluster::two_by_two());
    let first: u64 = number("FIRST_SEED", 100);
    for seed in first..first + number("KILLS", 200) {
        kill(&jobs[seed as usize / 4 % jobs.len()], seed);
    }
}
