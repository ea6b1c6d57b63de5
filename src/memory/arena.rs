//! This process's shareable memory: one nameless file, which vanishes however the process ends.
//!
//! A page exists from its first touch, on the NUMA node of whoever touched it, until it is freed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::file::{FileRange, LARGEST_SMALL, LONGEST_FILE, MappedFile};
use super::fork::{CopiedOnFork, Process, Uninherited};
use super::free_space::FreeSpace;
use super::mapping::{Mapping, View};
use super::sparse::KnownFile;
use super::{HUGE_PAGE, LINE, huge};
use crate::error::{Result, ensure, error};

/// Small blocks come in powers of two, so that one that is freed suits the next.
const CLASSES: usize = LARGEST_SMALL.ilog2() as usize + 1;
/// Shells give scripts the descriptors below this one, whoever has them.
const OUT_OF_THE_WAY: i32 = 256;

pub(crate) struct Arena {
    /// A forked child must neither take nor give back what its parent uses.
    owner: Process,
    /// Of `std`, which allocates nothing while it waits, as befits a part of `malloc`.
    state: Mutex<State>,
    known: KnownFile,
    /// See [`FileRange::releases`].
    releases: AtomicU64,
    /// After `state`, which has it read when the process forks.
    file: Uninherited<OwnedFd>,
}

struct State {
    mapped: MappedFile,
    file_len: usize,
    /// It reads as zeros, and its whole pages are holes.
    free: FreeSpace,
    /// A few freed blocks of each small size, which keep their pages.
    spare: [Vec<(FileRange, View)>; CLASSES],
    /// Blocks handed to the program, by address.
    published: BTreeMap<usize, (FileRange, CopiedOnFork)>,
}

impl Arena {
    pub fn new() -> Result<Arc<Self>> {
        Self::in_file(plain_file()?)
    }

    /// One for the program's own memory, which gets huge pages as that would, where the system allows.
    pub(super) fn with_huge_pages() -> Result<Arc<Self>> {
        let file = huge::create_file().map_or_else(plain_file, Ok)?;
        // A shell has one thread. With more, the kernel takes 10 ms or so to make room for the number.
        let may_be_a_shell =
            fs::stat(c"/proc/self/task").map_or(true, |threads| threads.st_nlink <= 3);
        let moved = may_be_a_shell.then(|| fcntl_dupfd_cloexec(&file, OUT_OF_THE_WAY));
        Self::in_file(moved.and_then(Result::ok).unwrap_or(file))
    }

    fn in_file(file: OwnedFd) -> Result<Arc<Self>> {
        let known = KnownFile::new(file.as_fd());
        let mut state = State {
            mapped: MappedFile::new(file.as_fd())?,
            file_len: 0,
            free: FreeSpace::default(),
            spare: Default::default(),
            published: BTreeMap::new(),
        };
        state.lengthen(known, page_size())?;
        state.free.give_back(page_size()..LONGEST_FILE);
        let (owner, file) = (Process::current(), Uninherited::new(file));
        Ok(Arc::new(Self { owner, state: Mutex::new(state), known, releases: 0.into(), file }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether this process still has the file, and so can give it to neighbours.
    pub(super) fn is_usable(&self) -> bool {
        self.owner.is_current() && self.known.get().is_some()
    }

    /// The runs of a published range that have been touched, counted from its start.
    pub(super) fn touched(
        &self,
        base: *const u8,
        len: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        let place = self.range_of(base, len).expect("the range is published");
        self.known.touched(place.offset, len)
    }

    pub(super) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The most that all blocks together can take, as far as is known.
    pub fn capacity(&self) -> usize {
        self.state().file_len
    }

    /// Zeroed memory.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Allocation> {
        ensure!(self.owner.is_current(), Resource, "a forked child has no shared memory");
        let spare = class_of(len).and_then(|class| self.state().spare[class].pop());
        let (place, view) = match spare {
            Some((place, view)) => {
                // SAFETY: a spare block of this class has room for `len` bytes, and no other user.
                unsafe { view.base().write_bytes(0, len) };
                (place, view)
            }
            None => self.allocate_for_good(len)?,
        };
        Ok(Allocation { arena: self.clone(), place, view, len })
    }

    /// Comes before the place of pages that are given back is used again.
    pub(super) fn count_release(&self) {
        self.releases.fetch_add(1, Relaxed);
    }

    pub fn has_published(&self) -> bool {
        !self.state().published.is_empty()
    }

    /// Finds the published block that holds the whole range.
    pub fn range_of(&self, base: *const u8, len: usize) -> Option<FileRange> {
        let state = self.state();
        let (&start, &(block, _)) = state.published.range(..=base.addr()).next_back()?;
        let within = base.addr() - start;
        let place = FileRange {
            offset: block.offset + within as u64,
            len: len as u64,
            releases: self.releases.load(Relaxed),
        };
        (within.checked_add(len)? <= block.len()).then_some(place)
    }

    /// Zeroed and untouched memory that lasts until no process maps the arena.
    pub fn allocate_for_good(&self, len: usize) -> Result<(FileRange, View)> {
        let size = match class_of(len) {
            Some(class) => 1 << class,
            None => check_size(len).map(|()| len.next_multiple_of(page_size()))?,
        };
        let alignment = if size >= HUGE_PAGE { HUGE_PAGE } else { size.min(page_size()) };
        let mut state = self.state();
        let range = (state.free.take(size, alignment))
            .ok_or_else(|| error!(Resource, "no address space is left for {len} bytes"))?;
        let place = FileRange {
            offset: range.start as u64,
            len: size as u64,
            releases: self.releases.load(Relaxed),
        };
        let view = state.lengthen(self.known, range.end).and_then(|()| state.mapped.map(place));
        Ok((place, view.inspect_err(|_| state.free.give_back(range))?))
    }
}

impl State {
    /// Length costs nothing, so the file gets all that is allowed. One byte more raises SIGXFSZ.
    fn lengthen(&mut self, file: KnownFile, needed: usize) -> Result<()> {
        if needed <= self.file_len {
            return Ok(());
        }
        let len = file_limit(needed)?.min(LONGEST_FILE) / page_size() * page_size();
        (file.get().ok_or(Errno::BADF))
            .and_then(|file| fs::ftruncate(file, len as u64))
            .map_err(|cause| error!(Resource, "cannot enlarge shared memory: {cause}"))?;
        self.file_len = len;
        Ok(())
    }

    /// Gives the system every page that `block` was the last to use, and zeroes the rest of it.
    fn release(&mut self, file: KnownFile, block: &Allocation) {
        let (start, page) = (block.place.offset as usize, page_size());
        let range = start..start + block.place.len();
        let gap = self.free.gap_around(range.clone());
        let unused: Range<usize> = gap.start.next_multiple_of(page).max(start / page * page)
            ..(gap.end / page * page).min(range.end.next_multiple_of(page));
        if unused.is_empty() {
            // SAFETY: the block is this long, and is being dropped.
            unsafe { block.base().write_bytes(0, range.len()) };
        } else {
            // A block is whole pages or lies within one, so the hole covers it.
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let punch = |file| fs::fallocate(file, hole, unused.start as u64, unused.len() as u64);
            if file.get().is_none_or(|file| punch(file).is_err()) {
                return;
            }
            block.arena.count_release();
        }
        self.free.give_back(range);
    }
}

fn plain_file() -> Result<OwnedFd> {
    fs::memfd_create(c"onesided", MemfdFlags::CLOEXEC)
        .and_then(|file| fs::fchmod(&file, Mode::RUSR | Mode::WUSR).map(|()| file))
        .map_err(|cause| error!(Resource, "cannot create shared memory: {cause}"))
}

fn class_of(len: usize) -> Option<usize> {
    (len <= LARGEST_SMALL).then(|| len.max(LINE).next_power_of_two().ilog2() as usize)
}

/// The length that a file may have, if that allows the whole pages that are `needed`.
pub(super) fn file_limit(needed: usize) -> Result<usize> {
    let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX) as usize;
    ensure!(
        needed.next_multiple_of(page_size()) <= allowed,
        Resource,
        "shared memory would take {needed} bytes, and files may have {allowed}; raise `ulimit -f`"
    );
    Ok(allowed)
}

/// The kernel lets a file of any size be mapped, and finds out only when the pages are touched.
pub(super) fn check_size(len: usize) -> Result<()> {
    let system = rustix::system::sysinfo();
    let total = (system.totalram + system.totalswap) as usize * system.mem_unit as usize;
    ensure!(len <= total, Resource, "cannot allocate {len} bytes on a host that has {total}");
    Mapping::check_available(len)
}

/// A piece of the arena, given back on drop. No neighbour may write to it from then on.
pub(crate) struct Allocation {
    arena: Arc<Arena>,
    place: FileRange,
    view: View,
    /// As asked for. The place may be longer.
    len: usize,
}

impl Allocation {
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.view().base()
    }

    /// All of its range, which may be longer than was asked for.
    #[inline]
    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn range(&self) -> FileRange {
        self.place
    }

    /// Makes this the program's own memory: [`Arena::range_of`] finds it, and a forked child gets
    /// a copy.
    pub fn publish(&self) {
        let View { mapping, offset, .. } = &self.view;
        let copied =
            CopiedOnFork::new(mapping, self.arena.known, self.place.offset - *offset as u64);
        let place = FileRange { len: self.len as u64, ..self.place };
        self.arena.state().published.insert(self.base().addr(), (place, copied));
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.arena.owner.is_current() {
            return;
        }
        let mut state = self.arena.state();
        state.published.remove(&self.base().addr());
        // All classes together keep about 2 MiB.
        let worth_keeping = (LARGEST_SMALL / self.place.len()).clamp(2, 32);
        match class_of(self.len).map(|class| &mut state.spare[class]) {
            Some(spare) if spare.len() < worth_keeping => {
                spare.push((self.place, self.view.clone()))
            }
            _ => state.release(self.arena.known, self),
        }
    }
}
