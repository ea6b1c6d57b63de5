//! A rank is killed at a seeded point, under a launcher that keeps the job alive.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use harness::{Job, Output, Setup, job, scaled};
use onesided::{Config, Lock, Op, Result, Window, World};

use crate::deaths::{
    assert_named, assert_survivors, deadly_to_read, die_after, meet_and_kill, note_death,
    since_death, survivors,
};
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
    /// Halfway through a copy from its buffer, which may be into a survivor's receive queue.
    InCopy,
}

#[derive(Clone, Copy, Debug)]
pub struct Kill {
    point: Point,
    victim: usize,
    /// The survivor whose locks everybody wants.
    owner: usize,
    delay: Duration,
}

impl Kill {
    /// Rank 0 dies while it copies to rank 1.
    pub const IN_COPY: Self =
        Self { point: Point::InCopy, victim: 0, owner: 1, delay: Duration::ZERO };

    /// Four seeds in a row cover all the points that a timer hits.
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
                    die_after(self.delay);
                    loop {
                        epoch.rput(data.clone(), owner, 0)?.wait()?;
                    }
                });
            }
            world.barrier()?;
            let lock = [Lock::Shared, Lock::Exclusive][world.rank() % 2];
            return window.lock(lock, owner, |epoch| epoch.get(&mut read[..], owner, 0));
        }
        if let Point::InCopy = point {
            window.fence(|epoch| epoch.put(&data[..8], owner, 0))?;
            if dies {
                // If UCX aborts it, no handler of ours runs.
                note_death();
                // It is one message. The short rest of a longer put may be copied before any is sent.
                let put = window.lock_all(|epoch| epoch.put(deadly_to_read(LEN / 4), owner, 0));
                panic!("the victim has outlived its copy: {put:?}");
            }
            return world.barrier();
        }
        if dies {
            die_after(self.delay);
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
                _ if since_death().is_some_and(|time| time > NOTICE / 20) => {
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
        let delay = since_death().expect("an error came before the death");
        assert_named(&error, self.victim);
        assert!(delay < scaled(NOTICE), "noticed only after {delay:?}");
        assert_named(&world.barrier().unwrap_err(), self.victim);

        let (mut window, group) = spared.expect("the victim is dead");
        workload::contend(&group, &window, 2)?;
        workload::check_totals(&group, &mut window, 2)?;
        window.free()?;
        workload::everything(&group, 1)?;
        assert_named(&world.finalize().unwrap_err(), self.victim);
        println!("survived, told after {} ms", delay.as_millis());
        Ok(())
    }

    pub fn run(self, job: &Job) -> Vec<Output> {
        let job = job.clone().keep_alive().limit(Duration::from_secs(40));
        let outputs = job.try_run(|| self.rank());
        outputs.iter().for_each(assert_nothing_left);
        outputs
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
    for output in kill.run(job) {
        let told = survivors(&output);
        println!("seed {seed}, {}, {:?}: {told:?}", output.setup.name, kill.point);
        if output.setup.route() == "rdma" {
            // UCX may abort a survivor, so all that is promised is an end, with a message.
            let said = [format!("rank {}", kill.victim), "Fatal".into(), "Assertion".into()];
            let all = format!("{}{}", output.stdout, output.stderr);
            assert!(said.iter().any(|words| all.contains(words)), "seed {seed}: {output}");
        } else {
            assert_eq!(told.len(), RANKS - 1, "seed {seed}, {kill:?}: {output}");
        }
    }
}

#[test]
fn survivors_are_told_and_go_on() {
    let job = job(RANKS).only(&[Setup::AUTO, Setup::AUTO_TCP]);
    (0..4).for_each(|seed| kill(&job, seed));
}

#[test]
fn a_slow_loop_of_mapped_flushes_hears_of_a_death_by_the_clock() {
    for progress in ["auto", "manual"] {
        let job = job(2).only(&[Setup::AUTO]).keep_alive().env("ONESIDED_PROGRESS", progress);
        let outputs = job.try_run(|| {
            let world = World::init(&Config::new())?;
            let window = world.allocate::<u64>(1)?;
            let outcome = window.lock_all(|epoch| {
                epoch.put(&[1], 1, 0)?;
                meet_and_kill(&world, 1);
                loop {
                    std::thread::sleep(Duration::from_millis(100));
                    epoch.flush(1)?;
                }
            });
            assert_named(&Result::<()>::unwrap_err(outcome), 1);
            assert!(since_death().unwrap() < scaled(NOTICE));
            println!("survived");
            Result::<()>::Ok(())
        });
        assert_survivors(&outputs, 1);
    }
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
