//! Windows whose memory is the runtime's.

use bytemuck::Pod;

use super::memory::bytes_of;
use super::{Memory, Window, World};
use crate::Result;
use crate::raw::{self, Backing, ElementType, Options};

/// # Making windows
///
/// Each of these calls, and [`expose`](Self::expose), is collective, and fails on every rank or on
/// none. Lengths count elements, may differ between ranks, and may be zero. The type of element is
/// the same on every rank.
impl World {
    /// A window of `len` zeroed elements that the runtime allocates.
    ///
    /// Prefer this kind: ranks on one host reach it by plain copies.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let counter = world.allocate::<u64>(if world.rank() == 0 { 1 } else { 0 })?;
    /// assert_eq!(counter.len_of(0)?, 1);
    /// # counter.free() }).unwrap();
    /// ```
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        let backing = bytes_of::<T>(len).map_or_else(Backing::Refuse, Backing::Allocate);
        self.create_owning(backing)
    }

    /// A window of `len` zeroed elements, whose segments follow one another in memory that every
    /// rank reaches through [`Epoch::segment`](super::Epoch::segment). The ranks share a host.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut table = world.allocate_shared::<f64>(100)?;
    /// table.fence(|epoch| epoch.local().store(0, 1.5))?;
    /// assert_eq!(table.fence(|epoch| epoch.segment(0)?.load(0))?, 1.5);
    /// # table.free() }).unwrap();
    /// ```
    pub fn allocate_shared<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        let backing = bytes_of::<T>(len).map_or_else(Backing::Refuse, Backing::Shared);
        self.create_owning(backing)
    }

    /// A window without memory, to which each rank [attaches](Window::attach) regions as it goes.
    ///
    /// An offset into it is an address in the target, from [`Region::at`](super::Region::at).
    pub fn dynamic<T: Pod>(&self) -> Result<Window<T>> {
        self.create_owning(Backing::Dynamic)
    }

    fn create_owning<T: Pod>(&self, backing: Backing) -> Result<Window<T>> {
        assert!(!matches!(backing, Backing::Borrowed { .. }));
        // SAFETY: the runtime owns the memory.
        unsafe { self.create::<T>(backing) }.map(|raw| Window::new(raw, ()))
    }

    /// # Safety
    ///
    /// Borrowed memory stays valid until the window has been freed.
    pub(super) unsafe fn create<T>(&self, backing: Backing) -> Result<raw::Window> {
        const { assert!(size_of::<T>() > 0, "a window cannot hold zero-sized elements") };
        let unit = if matches!(backing, Backing::Dynamic) { 1 } else { size_of::<T>() };
        // Ranks that agree on the type also keep one another's segments of a shared window aligned.
        let name = ElementType::of::<T>().to_string();
        let options =
            Options { unit, hints: self.hints, element: Some(&name), ..Options::default() };
        // SAFETY: borrowed memory outlives the window.
        unsafe { raw::Window::create(&self.raw, backing, options) }
    }
}

impl World {
    /// Allocates `len` zeroed elements of [`Memory`]. Not collective.
    pub fn memory<T: Pod>(&self, len: usize) -> Result<Memory<T>> {
        Memory::allocate(&self.raw, len)
    }
}
