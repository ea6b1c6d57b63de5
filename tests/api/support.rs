//! What the tests share: jobs, windows of every kind, and checks on errors.

use std::thread;
use std::time::Duration;

use bytemuck::Pod;
use harness::{Job, Setup};
use onesided::{ErrorKind, Result, Window, World};

pub use crate::kinds::{Access, Kind, Site};

/// The setups on which a stopped rank can answer nothing.
pub const OVER_TCP: &[Setup] = &[Setup::AUTO_TCP, Setup::RDMA_TCP, Setup::RDMA_TCP_ATOMIC];

/// Runs `body` on `ranks` ranks, on every setup.
pub fn on(ranks: usize, body: impl FnOnce(&World) -> Result<()>) {
    within(harness::job(ranks), body);
}

pub fn within(job: Job, body: impl FnOnce(&World) -> Result<()>) {
    job.run(|| onesided::run(body));
}

/// Runs `body` on `ranks` ranks, on every setup, with a window of each kind whose every rank has
/// `len` zeroed elements.
pub fn on_windows<T: Pod + Send>(
    ranks: usize,
    len: usize,
    body: impl Fn(&World, &mut Window<T>, &Site<T>) -> Result<()>,
) {
    on(ranks, |world| each_window(world, len, |window, site| body(world, window, site)));
}

pub fn each_window<T: Pod + Send>(
    world: &World,
    len: usize,
    body: impl Fn(&mut Window<T>, &Site<T>) -> Result<()>,
) -> Result<()> {
    Kind::available().into_iter().try_for_each(|kind| {
        eprintln!("window: {kind:?} of {}", std::any::type_name::<T>());
        let (mut window, site) = kind.open(world, len)?;
        body(&mut window, &site)?;
        site.close(window)
    })
}

impl Kind {
    /// The kinds that differ on this setup.
    pub fn available() -> Vec<Self> {
        Self::EVERY[..if is_mapped() { 6 } else { 3 }].to_vec()
    }
}

/// The number in the variable `name`.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

pub fn is_mapped() -> bool {
    harness::setup().route() == "mapped"
}

/// The next rank around the ring.
pub fn right(world: &World) -> usize {
    (world.rank() + 1) % world.size()
}

pub fn left(world: &World) -> usize {
    (world.rank() + world.size() - 1) % world.size()
}

/// Checks that a call failed with `kind`, and that its message has all of `words`.
#[track_caller]
pub fn refused<R>(outcome: Result<R>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("a call succeeded, where {kind:?} was due") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in: {error}");
}

/// Compares long slices without printing them.
#[track_caller]
pub fn assert_all<T: PartialEq + std::fmt::Debug>(found: &[T], expected: impl Fn(usize) -> T) {
    if let Some(index) = (0..found.len()).find(|&index| found[index] != expected(index)) {
        panic!("[{index}] of {} is {:?}, not {:?}", found.len(), found[index], expected(index));
    }
}

/// Sleeps, making no call into the runtime, until `done` holds.
pub fn sleep_until(mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    while !done()? {
        thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// A job whose waits time out after a second.
pub fn impatient(ranks: usize) -> Job {
    let limit = harness::scaled(Duration::from_secs(1));
    harness::job(ranks).env("ONESIDED_TIMEOUT", format!("{}ms", limit.as_millis()))
}

/// The others wait here, where no timeout applies, until rank 0 arrives.
pub fn meet(rank: usize, name: &str) -> Result<()> {
    let mark = harness::scratch().join(name);
    if rank == 0 {
        std::fs::write(&mark, "").unwrap();
    }
    sleep_until(|| Ok(mark.exists()))
}

/// Other ranks, stopped by SIGSTOP until this is dropped.
pub struct Stopped(Vec<u32>);

impl Stopped {
    /// Has rank 0 stop `ranks`. Every rank calls it.
    pub fn by_rank_0(world: &World, ranks: &[usize]) -> Result<Option<Self>> {
        let pids = world.allgather(std::process::id())?;
        // The others must be past the collective before one of them is stopped.
        let passed = |rank| harness::scratch().join(format!("passed.{rank}"));
        if world.rank() != 0 {
            std::fs::write(passed(world.rank()), "").unwrap();
            return Ok(None);
        }
        for other in 1..world.size() {
            sleep_until(|| Ok(std::fs::remove_file(passed(other)).is_ok()))?;
        }
        let pids = Vec::from_iter(ranks.iter().map(|&rank| pids[rank]));
        pids.iter().copied().for_each(harness::process::stop);
        Ok(Some(Self(pids)))
    }

    /// Resumes the first rank that is still stopped.
    pub fn resume_one(&mut self) {
        harness::process::resume(self.0.remove(0));
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.drain(..).for_each(harness::process::resume);
    }
}
