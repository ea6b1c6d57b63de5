//! Joining a job, and its groups.

use std::fmt;

use crate::error::ensure;
use crate::raw::{self, Hints, Info, Stats};
use crate::{Config, Error, Result, Route, Settings};

/// The exit status of a job that a panic ended; the same as Rust's own.
const PANIC_STATUS: i32 = 101;

/// Joins the job, runs `main` on this rank, and leaves the job together with the other ranks.
///
/// Under `mpirun` or `mpiexec` every process is a rank; without a launcher the job is this one
/// process. Settings come from the `ONESIDED_*` variables; [`World::init`] takes them in code.
///
/// An error from `main` is returned at once, without waiting for the other ranks. Exit with a
/// failure then, as returning it from the program's `main` does, and the launcher ends the job.
/// A panic in `main` ends the job by itself.
///
/// ```
/// fn main() -> onesided::Result<()> {
///     onesided::run(|world| {
///         println!("rank {} of {}", world.rank(), world.size());
///         Ok(())
///     })
/// }
/// ```
pub fn run<R, E: From<Error>>(main: impl FnOnce(&World) -> Result<R, E>) -> Result<R, E> {
    let world = World::init(&Config::new())?;
    let value = main(&world)?;
    world.finalize()?;
    Ok(value)
}

/// A group of ranks: the whole job, or a [`subgroup`](Self::subgroup) of it.
///
/// A *collective* call is made by every rank of the group, in the same order on each. Threads
/// share a `World` by reference, and take one subgroup each to make collective calls side by side.
pub struct World {
    pub(super) raw: raw::World,
    pub(super) hints: Hints,
    /// Whether this is the handle that joined the job, and so the one to leave it.
    joined: bool,
}

impl World {
    /// Joins the job that the launcher started. Collective.
    ///
    /// End with [`finalize`](Self::finalize). A panic that unwinds through the returned value
    /// ends the job.
    ///
    /// ```
    /// use onesided::{Config, WaitMode, World};
    ///
    /// let world = World::init(&Config::new().wait(WaitMode::Block))?;
    /// assert_eq!(world.settings().wait, WaitMode::Block);
    /// world.finalize()?;
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn init(config: &Config) -> Result<Self> {
        raw::World::init(config).map(Self::joined)
    }

    /// Forms a job from `size` processes that can already talk, such as an MPI program's.
    /// Collective.
    ///
    /// `allgather(mine, all)` acts like `MPI_Allgather` on bytes: it fills `all` with every
    /// rank's `mine`, in rank order. It is called a few times before this function returns.
    ///
    /// ```
    /// use onesided::{Config, World};
    ///
    /// let world = World::init_with(&Config::new(), 0, 1, |mine, all| {
    ///     all.copy_from_slice(mine);
    ///     Ok(())
    /// })?;
    /// world.finalize()?;
    /// # onesided::Result::<()>::Ok(())
    /// ```
    pub fn init_with(
        config: &Config,
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), Box<dyn std::error::Error>>,
    ) -> Result<Self> {
        let mut allgather =
            |mine: &[u8], all: &mut [u8]| allgather(mine, all).map_err(|cause| cause.to_string());
        raw::World::init_with(config, rank, size, &mut allgather).map(Self::joined)
    }

    fn joined(raw: raw::World) -> Self {
        Self { raw, hints: Hints::empty(), joined: true }
    }

    /// Leaves the job that [`init`](Self::init) or [`init_with`](Self::init_with) joined.
    /// Collective. Windows and subgroups that remain refuse further work.
    pub fn finalize(self) -> Result<()> {
        ensure!(self.joined, Argument, "finalize: call it on the world that `init` returned");
        self.raw.finalize()?;
        Ok(())
    }

    /// Ends every rank of the job with the exit `status`, after printing `message`.
    ///
    /// ```no_run
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// world.abort(2, "the mesh has no cells")
    /// # }).unwrap();
    /// ```
    pub fn abort(&self, status: i32, message: &str) -> ! {
        self.raw.abort(status, message)
    }

    /// This process's number in the group, in `0..size`.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// How many ranks the group has.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// The group of the listed `ranks`, numbered in that order. Only its members call this, and
    /// it sends nothing.
    ///
    /// Groups with the same members and the same `tag` are one group, so give distinct tags to
    /// those that make collective calls at the same time.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let alike: Vec<usize> = (world.rank() % 2..world.size()).step_by(2).collect();
    /// let half = world.subgroup(&alike, 0)?;
    /// assert_eq!(half.rank(), world.rank() / 2);
    /// half.barrier()
    /// # }).unwrap();
    /// ```
    pub fn subgroup(&self, ranks: &[usize], tag: u64) -> Result<Self> {
        Ok(Self { raw: self.raw.subgroup(ranks, tag)?, hints: self.hints, joined: false })
    }

    /// The same group, whose windows are made with `hints`. One counts if every rank gives it.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// use onesided::Hints;
    ///
    /// let counters = world.with_hints(Hints::SINGLE_WORD_ATOMICS).allocate::<u64>(8)?;
    /// # counters.free() }).unwrap();
    /// ```
    pub fn with_hints(&self, hints: Hints) -> Self {
        Self { raw: self.raw.clone(), hints, joined: false }
    }

    /// Waits until every rank has called it. Collective. It completes no window's operations.
    pub fn barrier(&self) -> Result<()> {
        self.raw.barrier()
    }

    /// Does the work that is ready, without blocking, and says whether there was any.
    ///
    /// Only a program with [`Progress::Manual`](crate::Progress::Manual) needs it, between
    /// stretches of computing.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// while world.progress() {}
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    pub fn progress(&self) -> bool {
        self.raw.progress()
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        self.raw.settings()
    }

    /// What this process has done so far, over all its groups and windows.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let before = world.stats();
    /// world.barrier()?;
    /// println!("a barrier takes {} messages", world.stats().messages - before.messages);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn stats(&self) -> Stats {
        self.raw.stats()
    }

    /// The UCX, transports and launcher in use.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// println!("UCX {}", world.info().ucx_version);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn info(&self) -> Info {
        self.raw.info()
    }

    /// The route to `rank` of a window from [`allocate`](Self::allocate), and the reason for it.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let (route, reason) = world.route_to(0)?;
    /// println!("rank 0: {route}, since {reason}");
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn route_to(&self, rank: usize) -> Result<(Route, &'static str)> {
        self.raw.route_to(rank)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // The other ranks would wait for this one for ever.
        if self.joined && std::thread::panicking() {
            self.abort(PANIC_STATUS, "panicked, which ends the job");
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
