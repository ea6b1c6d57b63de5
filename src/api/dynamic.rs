//! The regions of a dynamic window.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::{fmt, ptr};

use bytemuck::{Pod, Zeroable};

use super::{Segment, Window};
use crate::error::{ensure, error};
use crate::platform::Mutex;
use crate::{Error, Result};

/// The attached buffers that a window owns, by address.
pub(super) type Regions<T> = Mutex<BTreeMap<usize, Vec<T>>>;

/// Where attached memory lies in its owner. It is plain data: send it to the ranks that need it.
///
/// ```
/// # onesided::run(|world| {
/// let mut window = world.dynamic::<u32>()?;
/// let mine = window.attach(vec![0; 4])?;
/// let regions = world.allgather(mine)?;
/// let right = (world.rank() + 1) % world.size();
/// window.fence(|epoch| epoch.put(&[7], right, regions[right].at(2)))?;
/// assert_eq!(window.detach(mine)?, [0, 0, 7, 0]);
/// # window.free() }).unwrap();
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Region<T> {
    address: usize,
    elements: PhantomData<fn(T) -> T>,
}

// SAFETY: it is a transparent `usize`, and is never dereferenced unchecked.
unsafe impl<T> Zeroable for Region<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Pod for Region<T> {}

impl<T> Region<T> {
    /// The offset that names element `index` in an operation on the region's owner.
    ///
    /// Only the owner knows what is attached, so a bad offset is reported when the operation
    /// completes: by its request if it fetches, or else once, by the next flush or end of a scope
    /// that finds the refusal.
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.address.saturating_add(index.saturating_mul(size_of::<T>()))
    }

    fn not_attached(self) -> Error {
        error!(Attach, "this rank has no buffer from `attach` at {:#x}", self.address)
    }
}

impl<T> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({:#x})", self.address)
    }
}

/// # Dynamic windows
///
/// These calls are for a window from [`World::dynamic`](super::World::dynamic), and none is
/// collective. [`Region`] has an example.
impl<T: Pod, B> Window<T, B> {
    /// Opens `buffer`, which is not empty, to the other ranks, in an epoch or outside one.
    pub fn attach(&self, mut buffer: Vec<T>) -> Result<Region<T>> {
        ensure!(!buffer.is_empty(), Attach, "attach: the buffer is empty, so it has no address");
        // SAFETY: the window keeps the buffer until it is detached, or leaks it.
        let region = unsafe { self.attach_borrowed(contents(&mut buffer)) }?;
        self.regions.lock().insert(region.address, buffer);
        Ok(region)
    }

    /// Takes back the buffer of one of this rank's regions.
    ///
    /// Like [`with_local`](Self::with_local), it waits for the peers that hold a lock on this
    /// rank, so that no operation is under way on the buffer.
    pub fn detach(&mut self, region: Region<T>) -> Result<Vec<T>> {
        self.region(region)?;
        // No peer is in an epoch on this rank, and later accesses to the address are refused.
        self.privately(|window| {
            window.raw.detach(ptr::without_provenance(region.address))?;
            window.regions.lock().remove(&region.address).ok_or_else(|| region.not_attached())
        })
    }

    /// One of this rank's regions, for loads, stores and copies.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.dynamic::<u32>()?;
    /// let mine = window.attach(vec![5, 6])?;
    /// assert_eq!(window.region(mine)?.load(1)?, 6);
    /// # window.free() }).unwrap();
    /// ```
    pub fn region(&self, region: Region<T>) -> Result<Segment<'_, T>> {
        let memory = self.regions.lock().get_mut(&region.address).map(contents);
        // SAFETY: the buffer stays attached, and unreferenced, while the window is borrowed.
        Ok(unsafe { Segment::new(memory.ok_or_else(|| region.not_attached())?) })
    }

    /// [`attach`](Self::attach) for memory that the caller goes on owning. It may adjoin other
    /// regions, and an operation may then span them; it may not overlap one.
    ///
    /// # Safety
    ///
    /// `memory` is aligned, initialised and writable, and no reference to it is used, until it is
    /// detached, the window is freed, or the process ends.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.dynamic::<u32>()?;
    /// let memory = Box::into_raw(vec![0; 16].into_boxed_slice());
    /// // SAFETY: the box is given up while attached, and no peer learns of the region.
    /// unsafe {
    ///     let region = window.attach_borrowed(memory)?;
    ///     window.detach_borrowed(region)?;
    ///     drop(Box::from_raw(memory));
    /// }
    /// # window.free() }).unwrap();
    /// ```
    pub unsafe fn attach_borrowed(&self, memory: *mut [T]) -> Result<Region<T>> {
        // SAFETY: `memory` stays valid for as long as it is attached.
        unsafe { self.raw.attach(memory.cast(), memory.len() * size_of::<T>()) }?;
        Ok(Region { address: memory.addr(), elements: PhantomData })
    }

    /// Detaches a region from [`attach_borrowed`](Self::attach_borrowed) at once, in an epoch or
    /// outside one.
    ///
    /// # Safety
    ///
    /// No operation on the region is under way, from any rank.
    pub unsafe fn detach_borrowed(&self, region: Region<T>) -> Result<()> {
        let owned = self.regions.lock().contains_key(&region.address);
        ensure!(!owned, Attach, "detach_borrowed: {region:?} came from `attach`; use `detach`");
        self.raw.detach(ptr::without_provenance(region.address))
    }
}

/// The elements of `buffer`, reached without a reference, since peers may be writing to them.
fn contents<T>(buffer: &mut Vec<T>) -> *mut [T] {
    ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr(), buffer.len())
}
