//! A nameless file of a fixed length, for a peer that gets this memory and no other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::arena::{check_size, file_limit};
use super::fork::{CopiedOnFork, Uninherited};
use super::mapping::{Mapping, View};
use super::sparse::KnownFile;
use crate::error::{Result, ensure, error};

/// How many of the program's blocks have a descriptor.
static PROGRAM_FILES: AtomicU64 = AtomicU64::new(0);

/// Nobody can shorten it, which would make the accesses of all others fatal.
pub(crate) struct SealedFile {
    /// Present if the memory is the program's. Before the file, which it reads.
    copied_on_fork: Option<CopiedOnFork>,
    /// `None` for private memory that stands in.
    file: Option<Uninherited<OwnedFd>>,
    view: View,
}

impl SealedFile {
    /// The first bytes, which are whole pages of any size, last for as long as anybody maps them.
    pub const PREFIX: usize = 64 << 10;

    /// Zeroed memory that this process can write. The kernel lets others do so only if `writable`.
    pub fn new(len: usize, writable: bool) -> Result<Self> {
        let len = len.next_multiple_of(page_size());
        file_limit(len)?;
        let failed = |cause| error!(Resource, "cannot create shared memory: {cause}");
        let file = fs::memfd_create(c"onesided", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .and_then(|file| fs::ftruncate(&file, len as u64).map(|()| Uninherited::new(file)))
            .map_err(failed)?;
        let view = whole(Mapping::of_file(file.as_fd(), len, true)?);
        let mut seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE, !writable);
        fs::fcntl_add_seals(&*file, seals).map_err(failed)?;
        Ok(Self { copied_on_fork: None, file: Some(file), view })
    }

    /// As [`Self::new`], for memory of which a forked child gets a copy. Such blocks take at most a
    /// quarter of the process's descriptors. Past that they are private, and cannot be passed on.
    pub fn for_program(len: usize, writable: bool) -> Result<Self> {
        check_size(len)?;
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let shared = (PROGRAM_FILES.load(Relaxed) < most).then(|| Self::new(len, writable));
        let Some(Ok(mut shared)) = shared else {
            let view = whole(Mapping::sparse(len.next_multiple_of(page_size()))?);
            return Ok(Self { copied_on_fork: None, file: None, view });
        };
        let copied = |file| CopiedOnFork::new(&shared.view.mapping, KnownFile::new(file), 0);
        shared.copied_on_fork = shared.descriptor().map(copied);
        PROGRAM_FILES.fetch_add(1, Relaxed);
        Ok(shared)
    }

    /// Maps the first `len` bytes of such a file, which came from its maker.
    pub fn map(file: &OwnedFd, len: usize, writable: bool) -> Result<View> {
        let is_sealed =
            fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let is_long_enough = fs::fstat(file).is_ok_and(|file| file.st_size as u64 >= len as u64);
        ensure!(is_sealed && is_long_enough, Protocol, "the shared memory is not as announced");
        Mapping::of_file(file.as_fd(), len, writable).map(whole)
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_ref()?.get()?.as_fd())
    }
}

impl Drop for SealedFile {
    /// Gives the program's pages back to the system, though others may still map them. The seal of
    /// a file that they may only read forbids that.
    fn drop(&mut self) {
        if self.copied_on_fork.is_some() {
            PROGRAM_FILES.fetch_sub(1, Relaxed);
            let (hole, len) =
                (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, self.view.len);
            let punch = |file| fs::fallocate(file, hole, Self::PREFIX as u64, len as u64);
            let _ = self.descriptor().map(punch);
        }
    }
}

fn whole(mapping: Mapping) -> View {
    View { len: mapping.len(), offset: 0, mapping: mapping.into() }
}
