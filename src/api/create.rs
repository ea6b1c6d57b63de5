//! The ways to make a window.

use std::mem::ManuallyDrop;

use bytemuck::Pod;

use super::release::is_unsettled;
use super::{Owned, Window, World};
use crate::Result;
use crate::error::error;
use crate::raw::{self, Backing, ElementType, Options};

/// The alignment of the memory that the runtime allocates.
const ALIGNMENT: usize = 64;

/// The size in bytes of `len` elements. Types that a window cannot hold do not compile.
pub(super) fn bytes_of<T>(len: usize) -> Result<usize> {
    const { assert!(align_of::<T>() <= ALIGNMENT, "elements align to at most 64 bytes") };
    let size = size_of::<T>();
    len.checked_mul(size).ok_or_else(|| {
        error!(Resource, "{len} elements of {size} bytes overflow the address space")
    })
}

fn borrowed<T>(memory: *mut [T]) -> Backing {
    Backing::Borrowed { base: memory.cast(), len: memory.len() * size_of::<T>() }
}

/// # Making windows
///
/// Each of these calls is collective, and fails on every rank or on none. Lengths count elements,
/// may differ between ranks, and may be zero. The type of element is the same on every rank.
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
        // SAFETY: the runtime owns the memory.
        unsafe { self.create::<T>(backing) }.map(|raw| Window::new(raw, ()))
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
        // SAFETY: the runtime owns the memory.
        unsafe { self.create::<T>(backing) }.map(|raw| Window::new(raw, ()))
    }

    /// A window over a `Vec<T>` or a [`Memory<T>`](super::Memory), which [`Window::free`] gives
    /// back.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let mut window = world.expose(vec![1, 2, 3])?;
    /// window.fence(|epoch| epoch.put(&[9], world.rank(), 1))?;
    /// assert_eq!(window.free()?, [1, 9, 3]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn expose<T: Pod, B: Owned<T, Buffer = B>>(&self, buffer: B) -> Result<Window<T, B>> {
        let mut buffer = ManuallyDrop::new(buffer);
        let backing = buffer.locate().map_or_else(Backing::Refuse, |whole| Backing::Borrowed {
            base: whole.base,
            len: whole.shape.size(),
        });
        // SAFETY: the window owns the buffer, and releases it only after a successful `free`.
        match unsafe { self.create::<T>(backing) } {
            Ok(raw) => Ok(Window::new(raw, ManuallyDrop::into_inner(buffer))),
            // Some peer may believe in the window, so the buffer is leaked.
            Err(cause) if is_unsettled(&cause) => Err(cause),
            Err(cause) => {
                drop(ManuallyDrop::into_inner(buffer));
                Err(cause)
            }
        }
    }

    /// A window over memory that the caller goes on owning.
    ///
    /// # Safety
    ///
    /// `memory` is aligned, initialised and writable, and nothing but the window touches it, until
    /// [`Window::free`] succeeds or the process ends. An empty `memory` may be null.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// static mut CELLS: [u32; 16] = [0; 16];
    ///
    /// // SAFETY: the array lasts as long as the process, and nothing else touches it.
    /// let window: onesided::Window<u32> = unsafe { world.expose_borrowed(&raw mut CELLS) }?;
    /// # window.free() }).unwrap();
    /// ```
    pub unsafe fn expose_borrowed<T: Pod>(&self, memory: *mut [T]) -> Result<Window<T>> {
        // SAFETY: `memory` stays valid, and the window's alone, until a `free` succeeds.
        unsafe { self.create::<T>(borrowed(memory)) }.map(|raw| Window::new(raw, ()))
    }

    /// A window without memory, to which each rank [attaches](Window::attach) regions as it goes.
    ///
    /// An offset into it is an address in the target, from [`Region::at`](super::Region::at).
    pub fn dynamic<T: Pod>(&self) -> Result<Window<T>> {
        // SAFETY: there is no memory yet.
        unsafe { self.create::<T>(Backing::Dynamic) }.map(|raw| Window::new(raw, ()))
    }

    /// # Safety
    ///
    /// Borrowed memory stays valid until the window has been freed.
    unsafe fn create<T>(&self, backing: Backing) -> Result<raw::Window> {
        const { assert!(size_of::<T>() > 0, "a window cannot hold zero-sized elements") };
        let unit = if matches!(backing, Backing::Dynamic) { 1 } else { size_of::<T>() };
        // Ranks that agree on the type also keep one another's segments of a shared window aligned.
        let name = ElementType::of::<T>().to_string();
        let options =
            Options { unit, hints: self.hints, element: Some(&name), ..Options::default() };
        // SAFETY: borrowed memory outlives the window.
        unsafe { raw::Window::create_with(&self.raw, backing, options) }
    }
}
