//! A window's life and its memory. Its synchronisation comes from [`Synchronizer`].

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Backing, Hints, Options, World, creation};
use crate::config::Route;
use crate::error::{Result, ensure, error};
use crate::memory::{ControlBlock, RangeMap};
use crate::network::Network as _;
use crate::platform::Registration;
use crate::progress::{Engine, Wait};
use crate::route::Peer;
use crate::sync::Synchronizer;
use crate::target::Extent;

/// A handle to a window. Clones refer to the same one.
#[derive(Clone)]
pub struct Window(Arc<(Synchronizer, World)>);

impl Deref for Window {
    type Target = Synchronizer;

    #[inline(always)]
    fn deref(&self) -> &Synchronizer {
        &self.0.0
    }
}

impl Window {
    /// Collectively creates a window. A displacement into this rank counts `unit` bytes.
    ///
    /// # Safety
    /// Borrowed memory stays valid until the window has been freed, or the runtime finalized.
    pub unsafe fn create(
        world: &World,
        backing: Backing,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        // SAFETY: the caller keeps borrowed memory valid.
        unsafe { Self::create_with(world, backing, Options { unit, hints, ..Options::default() }) }
    }

    /// As [`Self::create`], with more to say.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn create_with(world: &World, backing: Backing, options: Options) -> Result<Self> {
        // SAFETY: the caller keeps borrowed memory valid.
        let synchronizer = unsafe { creation::create(world, backing, options) }?;
        Ok(Self(Arc::new((synchronizer, world.clone()))))
    }

    /// Collectively frees the window. No other thread may be using it.
    pub fn free(&self) -> Result<()> {
        self.retire().map_err(|error| self.blame("free", error))
    }

    /// The group that the window is over.
    #[inline]
    pub fn world(&self) -> &World {
        &self.0.1
    }

    /// This rank's memory.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.me().base
    }

    /// The size of this rank's memory in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len_of(self.me())
    }

    /// Whether this rank exposes no fixed memory.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of a rank's memory, and of its displacement unit, in bytes.
    pub fn extent_of(&self, rank: usize) -> Result<(usize, usize)> {
        self.peer(rank).map(|peer| (self.len_of(peer), peer.unit))
    }

    #[inline]
    fn len_of(&self, peer: &Peer) -> usize {
        if self.traits.dynamic { 0 } else { peer.limit }
    }

    /// The route by which this rank's puts and gets reach `rank`.
    pub fn route_to(&self, rank: usize) -> Result<Route> {
        self.peer(rank).map(|peer| peer.route)
    }

    /// A rank's memory, if this process can load from it and store to it.
    pub fn segment_of(&self, rank: usize) -> Result<Option<*mut u8>> {
        self.peer(rank).map(|peer| Some(peer.base).filter(|base| !base.is_null()))
    }

    /// A rank's memory in a shared window, once the open epoch has the use of it.
    pub fn enter_segment(&self, rank: usize) -> Result<*mut u8> {
        let enter = || {
            let peer = self.peer(rank)?;
            ensure!(self.traits.shared, WindowKind, "the window is not shared");
            self.admit(rank)?;
            Ok(peer.base)
        };
        enter().map_err(|error| self.blame("segment", error))
    }

    /// Exposes memory in a dynamic window.
    ///
    /// # Safety
    /// It stays valid until it has been detached, or the window freed.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        let attach = |engine: &mut Engine| {
            ensure!(len == 0 || !base.is_null(), Argument, "{len} bytes at a null address");
            self.regions(engine)?;
            // SAFETY: the registration is dropped when the memory is detached.
            let registration = self
                .traits
                .rdma
                .then(|| unsafe { engine.worker().register(base, len) })
                .transpose()?;
            self.regions(engine)?.insert(base.expose_provenance(), len, registration)
        };
        self.runtime.with_engine(attach).map_err(|error| self.blame("attach", error))
    }

    /// Ends the exposure of the region that was attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        let detach = |engine: &mut Engine| {
            self.regions(engine)?.remove(base.addr())?;
            self.me().control.word(ControlBlock::GENERATION).fetch_add(1, SeqCst);
            Ok(engine
                .windows
                .get(self.id())
                .into_iter()
                .flat_map(|window| window.exposure.loans())
                .collect::<Vec<_>>())
        };
        let loans =
            self.runtime.with_engine(detach).map_err(|error| self.blame("detach", error))?;
        // An answer that is still leaving reads the memory, so this wait must not end early.
        let returned = |engine: &mut Engine| {
            loans
                .iter()
                .all(|&(rank, position)| engine.network.outbox.has_released(rank, position))
                .then_some(())
        };
        while self
            .runtime
            .wait_on_engine(self.awaited("detach", None), Wait::new(), returned)
            .is_err()
        {}
        Ok(())
    }

    fn regions<'a>(
        &self,
        engine: &'a mut Engine,
    ) -> Result<&'a mut RangeMap<Option<Registration>>> {
        match engine.windows.get(self.id()).map(|window| window.exposure.extent()) {
            Some(Extent::Dynamic(regions)) => Ok(regions),
            Some(Extent::Fixed { .. }) => Err(error!(WindowKind, "the window is not dynamic")),
            None => Err(error!(Epoch, "the window has been freed")),
        }
    }
}
