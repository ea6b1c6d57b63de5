//! This rank's shareable memory: one nameless file, which vanishes however the process ends.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::{LINE, Mapping, View, os_error};
use crate::error::{Result, error};

/// Small blocks share slabs, so that they cost no system call here or on a neighbour.
const SLAB: usize = 16 << 20;
const LARGEST_SMALL: usize = 256 << 10;
const CLASSES: usize = LARGEST_SMALL.ilog2() as usize + 1;
/// Segments start and pages are committed at multiples of this, which suits every page size.
const GRAIN: usize = 64 << 10;

/// Where a block lies in its owner's file.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Place {
    pub(super) segment: u64,
    pub(super) segment_len: u64,
    pub(super) offset: u64,
    /// Non-zero if the segment is a slab, which is worth keeping mapped.
    pub(super) in_slab: u64,
}

impl Place {
    pub fn advanced(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }
}

pub(crate) struct Arena {
    file: File,
    /// A forked child shares the file, and must not give back what its parent uses.
    owner: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// File offsets are never reused, so a neighbour's stale mapping reaches nothing new.
    file_end: u64,
    slab: Option<Slab>,
    spare: [Vec<(Place, View)>; CLASSES],
    /// Blocks handed to the program, by address, with their lengths.
    published: BTreeMap<usize, (usize, Place)>,
}

struct Slab {
    mapping: Arc<Mapping>,
    next: Place,
    committed: usize,
}

impl Arena {
    pub fn new() -> Result<Arc<Self>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
        let file = options.open("/dev/shm").or_else(|_| memory_file())?;
        Ok(Arc::new(Self { file, owner: std::process::id(), state: Mutex::default() }))
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Zeroed memory whose pages exist, so that touching it cannot raise SIGBUS.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Block> {
        let (place, view) = if len <= LARGEST_SMALL { self.small(len)? } else { self.large(len)? };
        Ok(Block { arena: self.clone(), place, view, len })
    }

    /// Finds the published block that holds the whole range.
    pub fn place_of(&self, base: *const u8, len: usize) -> Option<Place> {
        let state = self.state.lock();
        let (&start, &(block_len, place)) = state.published.range(..=base.addr()).next_back()?;
        let offset = base.addr() - start;
        (offset.checked_add(len)? <= block_len).then(|| place.advanced(offset))
    }

    fn small(&self, len: usize) -> Result<(Place, View)> {
        let mut state = self.state.lock();
        if let Some((place, view)) = state.spare[class_of(len)].pop() {
            // SAFETY: a spare block of this class has room for `len` bytes, and no other user.
            unsafe { view.base().write_bytes(0, len) };
            return Ok((place, view));
        }
        let size = 1 << class_of(len);
        let slab = match state.slab.take() {
            Some(slab) if slab.next.offset as usize + size <= SLAB => slab,
            _ => {
                let next = Place { in_slab: 1, ..state.new_segment(SLAB) };
                Slab { mapping: self.map(next)?, next, committed: 0 }
            }
        };
        let slab = state.slab.insert(slab);
        let place = slab.next;
        let end = (place.offset as usize + size).next_multiple_of(GRAIN);
        if end > slab.committed {
            self.commit(place.segment + slab.committed as u64, end - slab.committed)?;
            slab.committed = end;
        }
        slab.next = place.advanced(size);
        Ok((place, View::new(slab.mapping.clone(), place.offset as usize)))
    }

    fn large(&self, len: usize) -> Result<(Place, View)> {
        let len = len.checked_next_multiple_of(GRAIN).unwrap_or(len);
        // Address space is tried first, so that an absurd size uses up no file offsets.
        drop(Mapping::of_file(self.file.as_fd(), 0, len)?);
        let place = self.state.lock().new_segment(len);
        let mapping = self.map(place)?;
        self.commit(place.segment, len)?;
        Ok((place, View::new(mapping, 0)))
    }

    fn map(&self, place: Place) -> Result<Arc<Mapping>> {
        Mapping::of_file(self.file.as_fd(), place.segment, place.segment_len as usize).map(Arc::new)
    }

    fn commit(&self, offset: u64, len: usize) -> Result<()> {
        loop {
            // SAFETY: plain numbers and our own descriptor.
            if unsafe { libc::fallocate(self.file.as_raw_fd(), 0, offset as _, len as _) } == 0 {
                return Ok(());
            }
            let cause = std::io::Error::last_os_error();
            if cause.kind() != std::io::ErrorKind::Interrupted {
                return Err(error!(
                    Resource,
                    "cannot reserve {len} bytes of shared memory: {cause}; make room in /dev/shm"
                ));
            }
        }
    }
}

impl State {
    fn new_segment(&mut self, len: usize) -> Place {
        let segment = self.file_end;
        self.file_end += len as u64;
        Place { segment, segment_len: len as u64, offset: 0, in_slab: 0 }
    }
}

fn class_of(len: usize) -> usize {
    len.max(LINE).next_power_of_two().ilog2() as usize
}

/// Stands in where there is no /dev/shm.
fn memory_file() -> Result<File> {
    // SAFETY: the name is a C string.
    let file = unsafe { libc::memfd_create(c"onesided".as_ptr(), libc::MFD_CLOEXEC) };
    if file < 0 {
        return Err(os_error("create a shared memory file"));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe {
        libc::fchmod(file, 0o600);
        Ok(File::from_raw_fd(file))
    }
}

/// A piece of the arena, given back on drop.
pub(crate) struct Block {
    arena: Arc<Arena>,
    place: Place,
    view: View,
    len: usize,
}

impl Block {
    pub fn base(&self) -> *mut u8 {
        self.view.base()
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// Lets [`Arena::place_of`] find this block.
    pub fn publish(&self) {
        self.arena.state.lock().published.insert(self.base().addr(), (self.len, self.place));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.arena.state.lock();
        state.published.remove(&self.base().addr());
        if self.place.in_slab != 0 {
            return state.spare[class_of(self.len)].push((self.place, self.view.clone()));
        }
        drop(state);
        if std::process::id() != self.arena.owner {
            return;
        }
        let release = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let Place { segment, segment_len, .. } = self.place;
        // SAFETY: plain numbers and our own descriptor; the segment is this block's alone.
        unsafe {
            libc::fallocate(self.arena.file.as_raw_fd(), release, segment as _, segment_len as _)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_block_is_zero_again() {
        let arena = Arena::new().unwrap();
        let first = arena.allocate(100).unwrap();
        let address = first.base();
        // SAFETY: the block has 100 bytes.
        unsafe { address.write_bytes(7, 100) };
        drop(first);
        let second = arena.allocate(100).unwrap();
        assert_eq!(second.base(), address);
        // SAFETY: as above.
        assert_eq!(unsafe { std::slice::from_raw_parts(address, 100) }, [0; 100]);
    }

    #[test]
    fn an_absurd_size_is_refused_and_harms_nothing() {
        let arena = Arena::new().unwrap();
        for len in [usize::MAX, 1 << 62, 1 << 45] {
            assert!(arena.allocate(len).is_err());
        }
        assert!(arena.allocate(1 << 20).is_ok());
    }

    #[test]
    fn a_forked_child_frees_nothing_of_its_parent() {
        let block = Arena::new().unwrap().allocate(1 << 20).unwrap();
        // SAFETY: the block has room. The child only drops it, and exits.
        unsafe {
            block.base().write(7);
            let child = libc::fork();
            if child == 0 {
                drop(block);
                libc::_exit(0);
            }
            libc::waitpid(child, std::ptr::null_mut(), 0);
            assert_eq!(block.base().read_volatile(), 7);
        }
    }

    #[test]
    fn only_ranges_inside_a_published_block_have_a_place() {
        let arena = Arena::new().unwrap();
        let block = arena.allocate(1000).unwrap();
        let inner = block.base().wrapping_add(8);
        assert!(arena.place_of(inner, 8).is_none());
        block.publish();
        assert_eq!(arena.place_of(inner, 992).unwrap().offset, block.place().offset + 8);
        assert!(arena.place_of(inner, 993).is_none());
        drop(block);
        assert!(arena.place_of(inner, 8).is_none());
    }
}
