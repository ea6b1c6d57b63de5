//! Memory that the runtime allocates ahead of a window.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use bytemuck::Pod;

use super::World;
use super::create::bytes_of;
use crate::{Result, raw};

/// A slice that ranks on the same host can map, as from `MPI_Alloc_mem`.
///
/// A window [exposed](World::expose) over it is as fast as an [allocated](World::allocate) one,
/// and the memory outlives the window.
///
/// ```
/// # onesided::run(|world| -> onesided::Result<()> {
/// let mut field = world.memory::<f64>(1000)?;
/// field.fill(1.0);
/// let window = world.expose(field)?;
/// let field = window.free()?;
/// assert_eq!(field[999], 1.0);
/// # Ok(()) }).unwrap();
/// ```
pub struct Memory<T> {
    raw: raw::Memory,
    len: usize,
    elements: PhantomData<T>,
}

impl World {
    /// Allocates `len` zeroed elements of [`Memory`]. Not collective.
    pub fn memory<T: Pod>(&self, len: usize) -> Result<Memory<T>> {
        let raw = self.raw.allocate_memory(bytes_of::<T>(len)?)?;
        Ok(Memory { raw, len, elements: PhantomData })
    }
}

impl<T> Memory<T> {
    fn base(&self) -> *mut T {
        NonNull::new(self.raw.as_ptr().cast()).unwrap_or(NonNull::dangling()).as_ptr()
    }
}

impl<T> Deref for Memory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the allocation is aligned and holds `len` `Pod` elements. Peers reach it only
        // through a window, which gives `self` back only once every rank has freed it.
        unsafe { slice::from_raw_parts(self.base(), self.len) }
    }
}

impl<T> DerefMut for Memory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed uniquely.
        unsafe { slice::from_raw_parts_mut(self.base(), self.len) }
    }
}

impl<T> AsRef<[T]> for Memory<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for Memory<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}
