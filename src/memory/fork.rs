//! What a forked child gets: a copy of the program's memory, and none of the runtime's descriptors.
//!
//! A child that kept a socket would hide its parent's death.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::{io, slice};

use rustix::io::pread;

use super::mapping::Mapping;
use super::sparse::KnownFile;

/// How many forks lie between this process and the one that loaded the runtime.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// Set while the forking thread holds the registry.
static IS_FORKING: AtomicBool = AtomicBool::new(false);

/// Of `std`, whose lock a child can release without waking threads that it lacks.
static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { descriptors: BTreeMap::new(), mappings: BTreeMap::new() });

thread_local! {
    static UNDER_WAY: RefCell<Option<Fork>> = const { RefCell::new(None) };
}

struct Registry {
    descriptors: BTreeMap<RawFd, KnownFile>,
    /// By address.
    mappings: BTreeMap<usize, Original>,
}

/// A mapping of `file`.
struct Original {
    mapping: Arc<Mapping>,
    file: KnownFile,
    offset: u64,
    users: usize,
}

struct Fork {
    registry: MutexGuard<'static, Registry>,
    /// One for each mapping, if there was memory for it.
    copies: Vec<Option<Mapping>>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static HANDLERS: Once = Once::new();
    // SAFETY: the C library drops the handlers if it unloads their code.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Copies are made now, because afterwards the parent goes on writing.
extern "C" fn before_fork() {
    // An exit handler may fork after the thread's storage is gone.
    let _ = UNDER_WAY.try_with(|fork| {
        let registry = registry();
        IS_FORKING.store(true, Relaxed);
        let copies = registry.mappings.values().map(Original::copy).collect();
        fork.replace(Some(Fork { registry, copies }))
    });
}

extern "C" fn in_parent() {
    IS_FORKING.store(false, Relaxed);
    let _ = UNDER_WAY.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    IS_FORKING.store(false, Relaxed);
    let Ok(Some(Fork { mut registry, copies })) = UNDER_WAY.try_with(RefCell::take) else { return };
    for (Original { mapping, .. }, copy) in mem::take(&mut registry.mappings).values().zip(copies) {
        // SAFETY: the copy has the mapping's length and contents, and no other thread runs.
        // Without one, the child may still read its parent's pages.
        unsafe {
            if copy.is_none_or(|copy| copy.move_to(mapping.base()).is_err()) {
                libc::mprotect(mapping.base().cast(), mapping.len(), libc::PROT_READ);
            }
        }
    }
    for file in mem::take(&mut registry.descriptors).values().filter_map(KnownFile::get) {
        // SAFETY: the owner is an `Uninherited` or UCX, and neither closes anything in a child.
        unsafe { libc::close(file.as_raw_fd()) };
    }
}

/// Whether the copies are being made, so that a child would miss whatever is allocated now.
pub(super) fn is_under_way() -> bool {
    IS_FORKING.load(Relaxed)
}

impl Original {
    /// Leaves out the holes, which reading would fill.
    fn copy(&self) -> Option<Mapping> {
        let (copy, file) = (Mapping::sparse(self.mapping.len()).ok()?, self.file.get());
        // SAFETY: the copy is ours alone.
        let bytes = unsafe { slice::from_raw_parts_mut(copy.base(), copy.len()) };
        for mut run in self.file.touched(self.offset, bytes.len()) {
            // The file also has the pages that the program has protected.
            while let Some(file) = file.filter(|_| !run.is_empty()) {
                let read = pread(file, &mut bytes[run.clone()], self.offset + run.start as u64);
                run.start += read.ok().filter(|&read| read > 0)?;
            }
            let (from, to) = (self.mapping.base().wrapping_add(run.start), &mut bytes[run]);
            // SAFETY: the run lies in the mapping.
            unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from, to.len()) };
        }
        Some(copy)
    }
}

/// Tells a process from the children that it forks, without a system call.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        drop(registry());
        Self(FORKS.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// While this lives, a forked child finds a private copy in place of a shared mapping.
pub(super) struct CopiedOnFork {
    address: usize,
    process: Process,
}

impl CopiedOnFork {
    /// `mapping` shows `file` from `offset` on.
    pub fn new(mapping: &Arc<Mapping>, file: KnownFile, offset: u64) -> Self {
        let address = mapping.base().addr();
        let original = || Original { mapping: mapping.clone(), file, offset, users: 0 };
        registry().mappings.entry(address).or_insert_with(original).users += 1;
        Self { address, process: Process::current() }
    }
}

impl Drop for CopiedOnFork {
    fn drop(&mut self) {
        let mut registry = registry();
        if self.process.is_current()
            && let Some(original) = registry.mappings.get_mut(&self.address)
        {
            original.users -= 1;
            if original.users == 0 {
                // Unmapping runs other libraries' hooks, which must not find the lock held.
                let unused = registry.mappings.remove(&self.address);
                drop((registry, unused));
            }
        }
    }
}

/// Has forked children close `descriptor`.
///
/// # Safety
/// Its owner does not close it in a child, and calls [`stop_closing_in_children`] before it does.
pub(crate) unsafe fn close_in_children(descriptor: BorrowedFd) {
    registry().descriptors.insert(descriptor.as_raw_fd(), KnownFile::new(descriptor));
}

pub(crate) fn stop_closing_in_children(descriptor: RawFd) {
    registry().descriptors.remove(&descriptor);
}

/// A file or socket that is closed in a forked child, where it must not be used.
pub(crate) struct Uninherited<T: AsFd> {
    open: ManuallyDrop<T>,
    process: Process,
}

impl<T: AsFd> Uninherited<T> {
    pub fn new(open: T) -> Self {
        // SAFETY: `drop` keeps both conditions.
        unsafe { close_in_children(open.as_fd()) };
        Self { open: ManuallyDrop::new(open), process: Process::current() }
    }

    /// `None` in a forked child.
    pub fn get(&self) -> Option<&T> {
        self.process.is_current().then_some(&self.open)
    }
}

impl<T: AsFd> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.get().expect("a forked child cannot use its parent's runtime")
    }
}

impl<T: AsFd> AsFd for Uninherited<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        (**self).as_fd()
    }
}

impl<T: AsFd> io::Read for Uninherited<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&**self, bytes)?)
    }
}

impl<T: AsFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if let Some(open) = self.get() {
            stop_closing_in_children(open.as_fd().as_raw_fd());
            // SAFETY: this is the value's last use.
            unsafe { ManuallyDrop::drop(&mut self.open) };
        }
    }
}
