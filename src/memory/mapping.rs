//! Owned `mmap` ranges.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use super::os_error;
use crate::error::Result;

/// A readable and writable range of addresses, unmapped on drop.
pub(crate) struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: a mapping only hands out raw pointers, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn of_file(file: BorrowedFd, offset: u64, len: usize) -> Result<Self> {
        Self::new(len, libc::MAP_SHARED, file.as_raw_fd(), offset)
    }

    /// Zeroed memory that no other process can map.
    pub fn private(len: usize) -> Result<Self> {
        let mapping = Self::new(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)?;
        // SAFETY: advice on a range that we own. Scattered access is what misses the TLB.
        unsafe { libc::madvise(mapping.base.cast(), len, libc::MADV_HUGEPAGE) };
        Ok(mapping)
    }

    fn new(len: usize, flags: i32, file: i32, offset: u64) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, file, offset as _) };
        if base == libc::MAP_FAILED {
            return Err(os_error(format_args!("map {len} bytes")));
        }
        Ok(Self { base: base.cast(), len })
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and its users keep this value alive.
        unsafe { libc::munmap(self.base.cast(), self.len) };
    }
}

/// An address inside a mapping, which it keeps alive.
#[derive(Clone)]
pub(crate) struct View {
    mapping: Arc<Mapping>,
    offset: usize,
}

impl View {
    pub(super) fn new(mapping: Arc<Mapping>, offset: usize) -> Self {
        Self { mapping, offset }
    }

    pub fn base(&self) -> *mut u8 {
        self.mapping.base.wrapping_add(self.offset)
    }
}
