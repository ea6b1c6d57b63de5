//! Owned `mmap` ranges.
//!
//! These calls go through libc, since that is where UCX and MPI libraries listen for pages that
//! leave their registration caches.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{io, mem, ptr};

use rustix::io::Errno;
use rustix::mm::{MremapFlags, mremap_fixed};
use rustix::param::page_size;

use super::HUGE_PAGE;
use crate::error::{Result, error};

/// A readable and writable range of addresses, unmapped on drop.
pub(crate) struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: a mapping only hands out raw pointers, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives out nothing but the address and the length.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed memory that no other process can map.
    pub fn private(len: usize) -> Result<Self> {
        let mapping = Self::new(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
        // SAFETY: advice on a range that we own. Scattered access is what misses the TLB.
        unsafe { libc::madvise(mapping.base.cast(), len, libc::MADV_HUGEPAGE) };
        Ok(mapping)
    }

    /// As [`Self::private`], for memory of which little may be touched.
    pub fn sparse(len: usize) -> Result<Self> {
        Self::new(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)
    }

    /// Fails if the system would not promise this much memory to `malloc`.
    pub(super) fn check_available(len: usize) -> Result<()> {
        Self::new(len, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1).map(drop)
    }

    /// The first bytes of a file. Unless they are `writable`, a store to them ends the process.
    pub(super) fn of_file(file: BorrowedFd, len: usize, writable: bool) -> Result<Self> {
        match writable {
            true => Self::new(len, libc::MAP_SHARED, file.as_raw_fd()),
            // Older kernels refuse a shared mapping of a sealed file. Pages that are never written
            // stay the file's own.
            false => Self::with(libc::PROT_READ, len, libc::MAP_PRIVATE, file.as_raw_fd()),
        }
    }

    fn new(len: usize, flags: i32, file: i32) -> Result<Self> {
        Self::with(libc::PROT_READ | libc::PROT_WRITE, len, flags, file)
    }

    fn with(access: i32, len: usize, flags: i32, file: i32) -> Result<Self> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, file, 0) };
        Ok(Self { base: mapped(base, len)?, len })
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Moves these pages to a multiple of `alignment`, inside a reservation that has room for one.
    pub(super) fn aligned(self, alignment: usize) -> Result<View> {
        let room = Self::sparse(self.len.saturating_add(alignment))?;
        let (offset, len) = (room.base.align_offset(alignment), self.len);
        // SAFETY: the pages fit behind the offset, and nobody else knows of the reservation.
        unsafe { self.move_to(room.base.add(offset)) }
            .map_err(|cause| error!(Resource, "cannot align memory to {alignment}: {cause}"))?;
        Ok(View { mapping: room.into(), offset, len })
    }

    /// Moves these pages, which show a file from `offset` on, to where its huge pages can be mapped whole.
    fn in_step_with(self, offset: usize) -> Result<Self> {
        let skew = |base: *mut u8| offset.wrapping_sub(base.addr()) % HUGE_PAGE;
        if self.len < HUGE_PAGE || skew(self.base) == 0 {
            return Ok(self);
        }
        let (len, flags) = (self.len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let mut room = Self::with(libc::PROT_NONE, len + HUGE_PAGE, flags, -1)?;
        let lead = skew(room.base);
        let base = room.base.wrapping_add(lead);
        // SAFETY: the pages fit behind the lead, and nobody else knows of the reservation.
        unsafe { self.move_to(base) }
            .map_err(|cause| error!(Resource, "cannot map {len} bytes: {cause}"))?;
        room.len = lead;
        drop((room, Self { base: base.wrapping_add(len), len: HUGE_PAGE - lead }));
        Ok(Self { base, len })
    }

    /// Moves these pages to `address` for good. It bypasses libc, since UCX's hook there loses the
    /// address.
    ///
    /// # Safety
    /// As many bytes are mapped there, and their users can do with these instead.
    pub(super) unsafe fn move_to(self, address: *mut u8) -> Result<(), Errno> {
        let (from, len) = (self.base.cast(), self.len);
        // SAFETY: the old range is ours, and the caller gives up the new one.
        unsafe { mremap_fixed(from, len, len, MremapFlags::MAYMOVE, address.cast()) }?;
        mem::forget(self);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range came from `mmap`, and its users keep this value alive.
            unsafe { libc::munmap(self.base.cast(), self.len) };
        }
    }
}

fn mapped(base: *mut c_void, len: usize) -> Result<*mut u8> {
    if base == libc::MAP_FAILED {
        return Err(error!(Resource, "cannot map {len} bytes: {}", io::Error::last_os_error()));
    }
    Ok(base.cast())
}

/// The first page of a shared file. It stands in for a descriptor, of which a process has few.
pub(super) struct FirstPage(Mapping);

impl FirstPage {
    pub fn of(file: BorrowedFd) -> Result<Self> {
        Mapping::new(page_size(), libc::MAP_SHARED, file.as_raw_fd()).map(Self)
    }

    /// Maps later pages of the file, by stretching this mapping over them and cutting them off.
    pub fn map(&mut self, pages: Range<usize>) -> Result<Mapping> {
        let first = &mut self.0;
        assert!(first.len <= pages.start && pages.start < pages.end);
        // SAFETY: nothing points into the first page, so it may move.
        let moved =
            unsafe { libc::mremap(first.base.cast(), first.len, pages.end, libc::MREMAP_MAYMOVE) };
        first.base = mapped(moved, pages.len())?;
        drop(Mapping { base: first.base.wrapping_add(first.len), len: pages.start - first.len });
        Mapping { base: first.base.wrapping_add(pages.start), len: pages.len() }
            .in_step_with(pages.start)
    }
}

/// A range inside a mapping of a shared file, which it keeps alive.
#[derive(Clone)]
pub(crate) struct View {
    pub(super) mapping: Arc<Mapping>,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl View {
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.mapping.base.wrapping_add(self.offset)
    }

    /// This many bytes from the base on are mapped.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The `len` bytes at `offset`.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { mapping: self.mapping.clone(), offset: self.offset + offset, len }
    }

    /// Has registration caches forget the pages that they knew here.
    pub(super) fn refresh(&self) {
        let (lead, len) = (self.offset % page_size(), self.len);
        assert!(self.offset + len <= self.mapping.len);
        // SAFETY: the range is inside the mapping, and a shared file keeps its contents.
        unsafe { libc::madvise(self.base().sub(lead).cast(), lead + len, libc::MADV_DONTNEED) };
    }
}
