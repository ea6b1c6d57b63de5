//! A window's life and its memory. Its synchronisation comes from [`WindowState`].

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::world::World;
use crate::config::Route;
use crate::error::{Result, ensure};
use crate::window::{self, Backing, Options, Part, WindowState};

/// A handle to a window. Clones refer to the same one.
#[derive(Clone)]
pub struct Window(pub(super) Arc<Shared>);

pub(super) struct Shared {
    state: WindowState,
    world: World,
    wide_locks: OnceLock<Mutex<Window>>,
}

impl Deref for Window {
    type Target = WindowState;

    #[inline(always)]
    fn deref(&self) -> &WindowState {
        &self.0.state
    }
}

impl Window {
    /// Collectively creates a window.
    ///
    /// # Safety
    /// Borrowed memory stays valid until the window has been freed, or the runtime finalized.
    pub unsafe fn create(world: &World, backing: Backing, options: Options) -> Result<Self> {
        // SAFETY: the caller keeps borrowed memory valid.
        let state = unsafe { window::create(&world.group, backing, options) }?;
        Ok(Self(Arc::new(Shared { state, world: world.clone(), wide_locks: Default::default() })))
    }

    /// Collectively frees the window.
    ///
    /// # Safety
    /// No other thread is using the window or its memory, which this unmaps.
    pub unsafe fn free(&self) -> Result<()> {
        // SAFETY: no other thread is using the window or its memory.
        unsafe { self.retire() }.map_err(|error| self.blame("free", error))?;
        // This window is gone whatever becomes of that one, which holds none of the program's data.
        // SAFETY: only operations on this window use that one.
        self.wide_locks().get().inspect(|locks| drop(unsafe { locks.lock().free() }));
        Ok(())
    }

    /// A second window, whose locks guard the elements that are no single words. Set if those are
    /// [emulated](Self::emulate_wide_atomics). A process can ask for a rank's lock once at a time.
    pub(super) fn wide_locks(&self) -> &OnceLock<Mutex<Self>> {
        &self.0.wide_locks
    }

    /// The group that the window is over.
    #[inline]
    pub fn world(&self) -> &World {
        &self.0.world
    }

    /// This rank's memory.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.own_part().region.mapping()
    }

    /// The size of this rank's memory in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len_of(self.own_part())
    }

    /// The size of a rank's memory, and of its displacement unit, in bytes.
    pub fn extent_of(&self, rank: usize) -> Result<(usize, usize)> {
        self.part(rank).map(|part| (self.len_of(part), part.unit))
    }

    #[inline]
    fn len_of(&self, part: &Part) -> usize {
        if self.agreed.dynamic { 0 } else { part.region.limit() }
    }

    /// The route by which this rank's puts and gets reach `rank`.
    pub fn route_to(&self, rank: usize) -> Result<Route> {
        self.part(rank).map(|part| part.region.route())
    }

    /// A rank's memory, if this process can load from it and store to it.
    pub fn segment_of(&self, rank: usize) -> Result<Option<*mut u8>> {
        self.part(rank).map(|part| Some(part.region.mapping()).filter(|base| !base.is_null()))
    }

    /// A rank's memory in a shared window, once the open epoch has the use of it.
    pub fn enter_segment(&self, rank: usize) -> Result<*mut u8> {
        let enter = || {
            let part = self.part(rank)?;
            ensure!(self.agreed.shared, WindowKind, "the window is not shared");
            self.admit(rank)?;
            Ok(part.region.mapping())
        };
        enter().map_err(|error| self.blame("segment", error))
    }
}
