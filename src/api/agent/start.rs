//! An agent, and the calls that make its regions.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Exposed, Remote};
use crate::api::Owned;
use crate::api::memory::bytes_of;
use crate::platform::Mutex;
use crate::raw::{self, Access, BlockRun, Blocks, ElementType, Notification, Peer, Wait};
use crate::{Config, Result, Stats};

/// Exposes memory and opens that of other processes, with no launcher and no collective call.
///
/// A region's [handle](Exposed::handle) is plain bytes, which hold a secret. Send them by any means.
/// A thread serves the peers, which may join, leave and die at any time. Clones refer to the same
/// agent, which ends with the last of them and of its regions. `docs/agents.md` says what the secret
/// protects on each route.
///
/// ```
/// use onesided::{Access, Agent, Config};
///
/// let server = Agent::start(&Config::new())?;
/// let blocks = server.expose(vec![10_u32, 20, 30, 40], Access::Read)?;
/// let handle = blocks.handle().to_vec();
///
/// // In another process:
/// let remote = Agent::start(&Config::new())?.open::<u32>(&handle)?;
/// let ends = remote.prepare(&[0, 1], &[3, 0], &[1, 1], 2)?;
/// assert_eq!(remote.rget_batch(&ends, vec![0; 2])?.wait()?, [40, 10]);
///
/// assert_eq!(blocks.free()?, [10, 20, 30, 40]);
/// # onesided::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Agent(raw::Agent);

impl Agent {
    /// Starts an agent. It listens, where [`Config::listen`] says, from its first region on.
    pub fn start(config: &Config) -> Result<Self> {
        raw::Agent::start(config).map(Self)
    }

    /// Exposes `len` zeroed elements that the runtime allocates.
    ///
    /// Prefer this kind: peers on this host reach it by plain copies.
    pub fn allocate<T: Pod>(&self, len: usize, access: Access) -> Result<Exposed<T>> {
        let raw = self.0.allocate(bytes_of::<T>(len)?, access, element::<T>())?;
        Ok(Exposed::new(raw, Arc::new(Mutex::new(Some(())))))
    }

    /// Exposes a `Vec<T>` or a [`Memory<T>`](crate::Memory), which [`Exposed::free`] gives back.
    pub fn expose<T: Pod, B: Owned<T, Buffer = B>>(
        &self,
        mut buffer: B,
        access: Access,
    ) -> Result<Exposed<T, B>> {
        let (base, len) = buffer.locate().map(|whole| (whole.base, whole.shape.size()))?;
        let buffer = Arc::new(Mutex::new(Some(buffer.into_buffer())));
        let keeper = keeper_of::<T, B>(&buffer);
        // SAFETY: the keeper shares the buffer, which is taken out only after a revocation.
        let raw = unsafe { self.0.expose(base, len, access, element::<T>(), keeper) }?;
        Ok(Exposed::new(raw, buffer))
    }

    /// Exposes memory that the caller goes on owning.
    ///
    /// # Safety
    ///
    /// `memory` is aligned and initialised, and no reference to it is used, until
    /// [`Exposed::revoke`] or [`Exposed::free`] succeeds, or the process ends. It is writable, unless
    /// `access` is [`Access::Read`] and nothing is stored through [`Exposed::local`].
    pub unsafe fn expose_borrowed<T: Pod>(
        &self,
        memory: *mut [T],
        access: Access,
    ) -> Result<Exposed<T>> {
        let len = bytes_of::<T>(memory.len())?;
        // SAFETY: the caller lends the memory until then.
        let raw =
            unsafe { self.0.expose(memory.cast(), len, access, element::<T>(), Box::new(())) }?;
        Ok(Exposed::new(raw, Arc::new(Mutex::new(Some(())))))
    }

    /// Opens the region of a handle. `T` is the owner's type of element, unless either is `u8`.
    ///
    /// It waits for the owner's agent to answer. The error says if the handle is truncated, corrupt,
    /// foreign or stale.
    pub fn open<T: Pod>(&self, handle: &[u8]) -> Result<Remote<T>> {
        self.0.open(handle, element::<T>(), Wait::new()).map(Remote::new)
    }

    /// The bytes by which others [connect](Self::connect) to it, with all the regions that it exposes
    /// now. They hold the secrets of those regions, and one that lets their holder notify it.
    pub fn metadata(&self) -> Result<Vec<u8>> {
        self.0.metadata(None)
    }

    /// As [`metadata`](Self::metadata), with these regions alone. [`Peer::update`] adds more later.
    pub fn metadata_of<T, B>(&self, regions: &[&Exposed<T, B>]) -> Result<Vec<u8>> {
        self.0.metadata(Some(&Vec::from_iter(regions.iter().map(|region| &region.raw))))
    }

    /// Connects to the agent that the metadata describes, and opens the regions that it has not
    /// revoked since. [`Transfer`](crate::Transfer) has an example.
    pub fn connect(&self, metadata: &[u8], wait: Wait) -> Result<Peer> {
        self.0.connect(metadata, wait)
    }

    /// Checks a list of blocks in the regions that it exposes, for the local side of transfers.
    pub fn blocks(&self, runs: impl IntoIterator<Item = BlockRun>) -> Result<Blocks> {
        self.0.blocks(runs)
    }

    /// Takes the [notifications](Peer::notify) that have come, the oldest first. It does not block.
    pub fn notifications(&self) -> Result<Vec<Notification>> {
        self.0.notifications(usize::MAX)
    }

    /// As [`notifications`](Self::notifications), but waits until there is one.
    pub fn wait_notifications(&self, wait: Wait) -> Result<Vec<Notification>> {
        self.0.wait_notifications(usize::MAX, wait)
    }

    /// [`wait_notifications`](Self::wait_notifications) as a future, for any executor. It times out
    /// as the settings say, and dropping it loses none.
    pub async fn next_notifications(&self) -> Result<Vec<Notification>> {
        loop {
            self.0.notified().await?;
            match self.notifications()? {
                none if none.is_empty() => {}
                some => return Ok(some),
            }
        }
    }

    /// What it has done so far. Operations are counted only under `ONESIDED_STATS` or a profile.
    pub fn stats(&self) -> Result<Stats> {
        self.0.stats()
    }

    /// [Closes](Remote::close) all that it has opened, revokes all that it exposes, and ends, for all
    /// its clones. Once this has succeeded, every write and notification has arrived, or its own
    /// request has said otherwise. After a timeout it may be repeated.
    ///
    /// An agent that is merely dropped waits too, until its owners have taken nothing for two seconds,
    /// and can only print what it has lost.
    pub fn close(&self, wait: Wait) -> Result<()> {
        self.0.close(wait)
    }
}

/// Only the trait's own name for the type is known to be `Send`.
fn keeper_of<T, B: Owned<T>>(buffer: &Arc<Mutex<Option<B::Buffer>>>) -> Box<dyn Send> {
    Box::new(buffer.clone())
}

fn element<T>() -> ElementType<'static> {
    const { assert!(size_of::<T>() > 0, "a region cannot hold zero-sized elements") };
    ElementType::of::<T>()
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("listen", &self.0.settings().listen).finish_non_exhaustive()
    }
}
