//! A group of ranks on one runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::startup;
use crate::bootstrap::{self, Allgather, Bootstrap, Seat, Supplied};
use crate::collective::Group;
use crate::config::{Config, Route, Settings};
use crate::error::{Result, ensure};
use crate::platform::{Allocation, Arena, Mutex};
use crate::profile::CallKind;
use crate::ranks::Members;
use crate::stats::Stats;
use crate::wait::{Awaited, IdleHook, Runtime, Wait};
use crate::window::terms_for;

/// What a runtime runs on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The version of the UCX library that was loaded.
    pub ucx_version: String,
    /// The file that it was loaded from.
    pub ucx_path: String,
    /// UCX's transports, each as `transport/device`.
    pub transports: Vec<String>,
    /// How the ranks found each other.
    pub launcher: &'static str,
}

/// How the job was started, and whether it has ended.
pub(super) struct Launch {
    launcher_name: &'static str,
    pub launcher: Mutex<Option<Box<dyn Bootstrap + Send>>>,
    pub finalized: AtomicBool,
    /// Counts the tags that this rank has offered to mailboxes.
    pub tags: AtomicU32,
}

/// A group of ranks: the whole job, or a subgroup of it.
#[derive(Clone)]
pub struct World {
    pub(super) group: Arc<Group>,
    pub(super) launch: Arc<Launch>,
}

impl World {
    /// Joins the job that a launcher started, or runs as its only rank.
    pub fn init(config: &Config) -> Result<Self> {
        let mut launcher = bootstrap::from_launcher()?;
        let world = Self::start(None, config, &mut *launcher)?;
        *world.launch.launcher.lock() = Some(launcher);
        Ok(world)
    }

    /// Starts from the caller's own allgather.
    pub fn init_with(
        config: &Config,
        rank: usize,
        size: usize,
        allgather: &mut Allgather,
    ) -> Result<Self> {
        Self::start(None, config, &mut Supplied::new(rank, size, allgather)?)
    }

    /// As [`Self::init_with`]. With a heap, the runtime can map that memory and takes its own there.
    #[cfg(not(simulated))]
    pub fn init_on(
        heap: Option<&crate::memory::Heap>,
        config: &Config,
        rank: usize,
        size: usize,
        allgather: &mut Allgather,
    ) -> Result<Self> {
        Self::start(
            heap.and_then(|heap| heap.arena()),
            config,
            &mut Supplied::new(rank, size, allgather)?,
        )
    }

    fn start(
        arena: Option<Arc<Arena>>,
        config: &Config,
        bootstrap: &mut dyn Bootstrap,
    ) -> Result<Self> {
        let runtime = startup::start(arena, config, bootstrap)?;
        let Seat { launcher: launcher_name, rank, size } = bootstrap.seat();
        let group = Arc::new(Group::new(runtime, Members::All(size), rank, 0));
        // The links that this makes are the ones over which a death is noticed and passed on.
        group.barrier("start-up", Wait::UNLIMITED).inspect_err(|_| group.runtime.stop_thread())?;
        let (launcher, finalized, tags) = (Mutex::new(None), AtomicBool::new(false), 0.into());
        Ok(Self { group, launch: Arc::new(Launch { launcher_name, launcher, finalized, tags }) })
    }

    pub(super) fn runtime(&self) -> &Arc<Runtime> {
        &self.group.runtime
    }

    /// This process's place in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.group.rank
    }

    /// The number of ranks in the group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The group of `ranks`, in that order. Each member calls this, and no message is sent.
    /// Collectives match by members and tag, so groups that are used at once need distinct tags.
    pub fn subgroup(&self, ranks: &[usize], tag: u64) -> Result<Self> {
        Ok(Self { group: Arc::new(self.group.subgroup(ranks, tag)?), launch: self.launch.clone() })
    }

    /// Waits for all ranks of the group.
    pub fn barrier(&self) -> Result<()> {
        self.group.barrier("barrier", Wait::new())
    }

    /// Drives all windows once, without blocking. True if anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        self.runtime().progress()
    }

    /// For a program that polls in a loop: drives progress once, and now and then does what a wait
    /// would do, such as looking for deaths.
    pub fn poll(&self) {
        self.runtime().poll();
    }

    /// Drives progress until `done`, which is asked at least every millisecond.
    pub fn wait_until(
        &self,
        what: &str,
        wait: Wait,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let profile = self.runtime().profile.as_ref();
        let _span = profile.and_then(|profile| profile.call(CallKind::WaitUntil, None, None));
        let awaited = Awaited { silent: true, ..Awaited::call(what) };
        self.runtime().wait(awaited, wait, || done().map(|done| done.then_some(())).transpose())?
    }

    /// Has waiting threads call `hook` at least every `period`, with no lock held. False fails the
    /// wait as interrupted. Only the first hook is kept.
    pub fn set_idle_hook(&self, period: Duration, hook: Box<dyn Fn() -> bool + Send + Sync>) {
        let _ = self.runtime().idle_hook.set(IdleHook { period, call: hook });
    }

    /// Zeroed memory, aligned to 64 bytes. A window over it gets the `mapped` route.
    pub fn allocate_memory(&self, len: usize) -> Result<Memory> {
        let block = self.runtime().ranks.host.arena.allocate(len)?;
        block.publish();
        Ok(Memory { block, len })
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.runtime().settings
    }

    /// What this rank has done so far.
    pub fn stats(&self) -> Stats {
        self.runtime().stats()
    }

    /// The library, the transports and the launcher.
    pub fn info(&self) -> Info {
        self.runtime().transport.with_network(|network| {
            let (ucx_version, ucx_path, transports) = network.describe();
            Info { ucx_version, ucx_path, transports, launcher: self.launch.launcher_name }
        })
    }

    /// The route to `rank` in an allocated window over this group, and the reason for it.
    pub fn route_to(&self, rank: usize) -> Result<(Route, &'static str)> {
        let size = self.size();
        ensure!(rank < size, Rank, "rank {rank} is not in the group, which has {size} ranks");
        let distance = self.runtime().ranks.host.distance(self.group.members.get(rank));
        Ok(terms_for(&self.group, false).route(distance, true))
    }
}

/// Memory that ranks on this host can map.
pub struct Memory {
    block: Allocation,
    len: usize,
}

impl Memory {
    /// Its first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.base()
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }
}
