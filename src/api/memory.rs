//! Memory that this process reaches directly: its own as a slice, and a window's as a segment.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering, fence};
use std::{fmt, slice};

use bytemuck::Pod;

use crate::error::{ensure, error};
use crate::{Result, raw};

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

/// A slice that ranks on the same host can map, as from `MPI_Alloc_mem`.
///
/// A window [exposed](super::World::expose) over it is as fast as an
/// [allocated](super::World::allocate) one, and the memory outlives the window.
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

impl<T: Pod> Memory<T> {
    pub(super) fn allocate(world: &raw::World, len: usize) -> Result<Self> {
        let raw = world.allocate_memory(bytes_of::<T>(len)?)?;
        Ok(Self { raw, len, elements: PhantomData })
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

/// Window memory that this process reaches directly, while peers may be reaching it too.
///
/// It is not a slice, because its contents can change at any moment. Values are copied in and out,
/// and one that races with a write is an unspecified mix of bytes. None of these calls is atomic
/// with an accumulate.
///
/// A segment can also be the buffer of an operation, whole or through a
/// [`Layout`](super::Layout), which moves data between windows without a copy.
///
/// ```
/// # onesided::run(|world| {
/// let window = world.allocate::<u32>(4)?;
/// let mine = window.local();
/// mine.write(1, &[7, 8])?;
/// mine.store(3, mine.load(2)? + 1)?;
/// assert_eq!(mine.to_vec(), [0, 7, 8, 9]);
/// # window.free() }).unwrap();
/// ```
#[derive(Clone, Copy)]
pub struct Segment<'window, T> {
    base: NonNull<T>,
    len: usize,
    window: PhantomData<&'window std::cell::UnsafeCell<T>>,
}

// SAFETY: other threads can do nothing to the memory that other processes cannot.
unsafe impl<T: Send> Send for Segment<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Segment<'_, T> {}

impl<'window, T: Pod> Segment<'window, T> {
    /// # Safety
    ///
    /// For `'window`, `memory` is aligned and writable, and no reference to it is in use.
    #[inline]
    pub(super) unsafe fn new(memory: *mut [T]) -> Self {
        let base = NonNull::new(memory.cast()).unwrap_or(NonNull::dangling());
        Self { base, len: memory.len(), window: PhantomData }
    }

    /// This rank's part of a typed window.
    #[inline]
    pub(super) fn local(window: &'window raw::Window) -> Self {
        let len = window.len() / size_of::<T>();
        // SAFETY: freeing the window, or referring to its memory, takes a unique borrow of it. No
        // peer's `free` succeeds without this rank's, and `finalize` unmaps nothing.
        unsafe { Self::new(ptr::slice_from_raw_parts_mut(window.base().cast(), len)) }
    }

    /// How many elements it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address and length, for code that orders its own accesses.
    #[inline]
    pub fn as_ptr(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.base.as_ptr(), self.len)
    }

    /// Reads one element afresh, before any later access.
    #[inline]
    pub fn load(&self, index: usize) -> Result<T> {
        // SAFETY: the element is in range, and any bytes are a valid `T`.
        let value = unsafe { self.range(index, 1)?.read_volatile() };
        fence(Ordering::Acquire);
        Ok(value)
    }

    /// Writes one element, after every earlier access.
    #[inline]
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        fence(Ordering::Release);
        // SAFETY: the element is in range.
        unsafe { self.range(index, 1)?.write_volatile(value) };
        Ok(())
    }

    /// Fills `result` with the elements from `offset` on.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.expose(vec![1, 2, 3])?;
    /// let mut tail = [0; 2];
    /// window.local().read(1, &mut tail)?;
    /// assert_eq!(tail, [2, 3]);
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn read(&self, offset: usize, result: &mut [T]) -> Result<()> {
        let from = self.range(offset, result.len())?;
        // SAFETY: the elements are in range, and no reference overlaps a segment.
        unsafe { from.copy_to_nonoverlapping(result.as_mut_ptr(), result.len()) };
        // This also keeps the compiler from serving later reads of `result` from the window.
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Copies `data` over the elements from `offset` on.
    #[inline]
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        let to = self.range(offset, data.len())?;
        fence(Ordering::Release);
        // SAFETY: as in `read`.
        unsafe { to.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }

    /// A copy of every element.
    pub fn to_vec(&self) -> Vec<T> {
        let mut copy = vec![T::zeroed(); self.len];
        self.read(0, &mut copy).expect("the copy is as long as the segment");
        copy
    }

    #[inline]
    fn range(&self, offset: usize, count: usize) -> Result<*mut T> {
        let len = self.len;
        ensure!(
            offset <= len && count <= len - offset,
            Range,
            "{count} elements at offset {offset} reach past a segment of {len}"
        );
        Ok(self.base.as_ptr().wrapping_add(offset))
    }
}

impl<T> fmt::Debug for Segment<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment").field("base", &self.base).field("len", &self.len).finish()
    }
}
