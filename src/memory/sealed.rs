//! A nameless file of a fixed length, for a peer that gets this memory and no other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::arena::check_size;
use super::fork::Uninherited;
use super::mapping::{Mapping, View};
use crate::error::{Result, ensure, error};

/// A process that leaves a file holds this much of it twice.
const COPIED_AT_ONCE: usize = 16 << 20;

/// Nobody can shorten it, which would make the accesses of all others fatal.
pub(crate) struct SealedFile {
    file: Uninherited<OwnedFd>,
    view: View,
}

impl SealedFile {
    /// Zeroed memory that this process can write. The kernel lets others do so only if `writable`.
    pub fn new(len: usize, writable: bool) -> Result<Self> {
        check_size(len)?;
        let len = len.next_multiple_of(page_size());
        let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        ensure!(
            len as u64 <= allowed,
            Resource,
            "shared memory would take {len} bytes, and files may have {allowed}; raise `ulimit -f`"
        );
        let failed = |cause| error!(Resource, "cannot create shared memory: {cause}");
        let file = fs::memfd_create(c"onesided", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .and_then(|file| fs::ftruncate(&file, len as u64).map(|()| Uninherited::new(file)))
            .map_err(failed)?;
        let view = whole(Mapping::of_file(file.as_fd(), len, true)?);
        let mut seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE, !writable);
        fs::fcntl_add_seals(&*file, seals).map_err(failed)?;
        Ok(Self { file, view })
    }

    /// Maps the first `len` bytes of such a file, which came from its maker.
    pub fn map(file: BorrowedFd, len: usize, writable: bool) -> Result<View> {
        let is_sealed =
            fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let is_long_enough = fs::fstat(file).is_ok_and(|file| file.st_size as u64 >= len as u64);
        ensure!(is_sealed && is_long_enough, Protocol, "the shared memory is not as announced");
        Mapping::of_file(file, len, writable).map(whole)
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Puts private pages with the same contents in place of the file's from `start` on, a multiple
    /// of a page, so that no other process can change them. A store made meanwhile may be lost.
    pub fn leave(&self, start: usize) -> Result<()> {
        for at in (start..self.view.len).step_by(COPIED_AT_ONCE) {
            let (part, len) =
                (self.view.base().wrapping_add(at), COPIED_AT_ONCE.min(self.view.len - at));
            let copy = Mapping::private(len)?;
            // SAFETY: both ranges have `len` bytes, and the copy takes the place of the original.
            unsafe {
                copy.base().copy_from_nonoverlapping(part, len);
                copy.move_to(part)
            }
            .map_err(|cause| error!(Resource, "cannot take shared memory back: {cause}"))?;
            self.discard(at, len);
        }
        Ok(())
    }

    /// Gives pages back to the system, though others still map them. The seal of a file that they
    /// may only read forbids that.
    pub fn discard(&self, start: usize, len: usize) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = self.file.get().map(|file| fs::fallocate(file, hole, start as u64, len as u64));
    }
}

impl AsFd for SealedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn whole(mapping: Mapping) -> View {
    View { len: mapping.len(), offset: 0, mapping: mapping.into() }
}
