//! An allocator in the manner of `malloc`, for memory that neighbours can map.
//!
//! It may stand in for `malloc` itself. So under its locks, and under the arena's, only small blocks
//! are allocated, which never come here.

mod recent;
mod segments;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use self::recent::Recent;
use self::segments::Segments;
use super::arena::Arena;
use super::fork::{self, Process};
use super::{LINE, pages};
use crate::error::Result;

/// From this size on, it pays to ask the kernel which pages exist.
const WORTH_ASKING: usize = 256 << 10;
/// A block moves in steps of this size, so that its pages never exist twice.
const STEP: usize = 32 << 20;

/// Memory for the program, which needs no runtime, and which several runtimes can share.
///
/// A forked child gets a copy of each block. It may use and free those, but gets no new ones.
pub struct Heap {
    owner: Process,
    recent: Recent,
    segments: Segments,
}

/// It lies in the line before its block.
struct Header {
    /// The addresses that the block has taken, with this header.
    room: Range<usize>,
    len: usize,
    /// The complement of the block's address, until the block is freed.
    seal: usize,
}

impl Heap {
    /// An empty one, which costs a descriptor.
    pub fn new() -> Result<Self> {
        let segments = Segments::new(Arena::with_huge_pages()?);
        Ok(Self { owner: Process::current(), recent: Recent::default(), segments })
    }

    /// Registers the handlers that give a forked child its copy. Those of other libraries may use
    /// the heap, so the earlier this comes, the better.
    pub fn watch_forks() {
        Process::current();
    }

    /// `None` in a forked child, and if the program has closed the descriptor.
    pub(crate) fn arena(&self) -> Option<Arc<Arena>> {
        Some(&self.segments.arena).filter(|arena| arena.is_usable()).cloned()
    }

    /// Whether an address belongs to any heap. It takes no lock.
    #[inline]
    pub fn holds(address: *const u8) -> bool {
        segments::hold(address.addr())
    }

    /// A block at a multiple of `alignment`, which is a power of two, and of 64.
    pub fn allocate(&self, len: usize, alignment: usize, zeroed: bool) -> Option<NonNull<u8>> {
        if !self.owner.is_current() || fork::is_under_way() {
            return None;
        }
        let size = len.max(1).checked_next_multiple_of(LINE)?.checked_add(alignment.max(LINE))?;
        let recent = self.recent.take(size).map(|room| (room, false));
        let (room, is_zero) = recent.or_else(|| self.segments.take(size))?;
        let start = (room.start + LINE).next_multiple_of(alignment);
        let block = NonNull::new(ptr::with_exposed_provenance_mut(start))?;
        // SAFETY: the room is ours alone, and holds the block and the line before it.
        unsafe {
            header_of(block).write(Header { room, len, seal: !start });
            match zeroed && !is_zero {
                true if len >= WORTH_ASKING && !pages::all_exist(start..start + len) => {
                    self.segments.clear(start..start + len)
                }
                true => block.write_bytes(0, len),
                false => {}
            }
        }
        Some(block)
    }

    /// The size that was asked for. `None` if no block starts there, as far as can be told.
    ///
    /// # Safety
    /// This heap [holds](Self::holds) the address, and no other thread frees or resizes a block there.
    pub unsafe fn len_of(&self, block: NonNull<u8>) -> Option<usize> {
        let (address, header) = (block.addr().get(), header_of(block));
        let has_header = address.is_multiple_of(LINE) && Self::holds(header.cast());
        // SAFETY: the line before the block is in the heap.
        unsafe { (has_header && (*header).seal == !address).then(|| (*header).len) }
    }

    /// Takes a block back.
    ///
    /// # Safety
    /// It is one of this heap's, and nothing uses it any more.
    pub unsafe fn free(&self, block: NonNull<u8>) {
        // SAFETY: the caller gives up the block, and with it the header and the room.
        unsafe {
            let room = (*header_of(block)).room.clone();
            if !self.owner.is_current() {
                return pages::discard_copy(room);
            }
            (*header_of(block)).seal = 0;
            self.recent.keep(room).into_iter().for_each(|room| self.segments.give_back(room));
        }
    }

    /// As `realloc`. After `None`, the block is as it was.
    ///
    /// # Safety
    /// It is one of this heap's, and the caller has it alone.
    pub unsafe fn resize(&self, block: NonNull<u8>, len: usize) -> Option<NonNull<u8>> {
        if !self.owner.is_current() {
            return None;
        }
        // SAFETY: the header is the block's.
        let (header, start) = (unsafe { &mut *header_of(block) }, block.addr().get());
        let capacity = header.room.end - start;
        if (capacity / 2..=capacity).contains(&len) {
            if header.len >= len + WORTH_ASKING {
                // SAFETY: the caller gives up these bytes.
                unsafe { self.segments.clear(start + len..start + header.len) };
            }
            header.len = len;
            return Some(block);
        }
        // Untouched room costs nothing, and a block that grows bit by bit then moves seldom.
        let roomy = if len > capacity { len.max(2 * header.len) } else { len };
        let moved = [roomy, len].into_iter().find_map(|len| self.allocate(len, LINE, false))?;
        // SAFETY: both blocks are ours alone, and have room for the shorter length.
        unsafe {
            (*header_of(moved)).len = len;
            self.move_contents(start..start + len.min(header.len), moved);
            self.free(block);
        }
        Some(moved)
    }

    /// Copies what has been touched of `from`, which may be lost afterwards.
    ///
    /// # Safety
    /// Both are blocks of this heap that the caller has alone, and `to` is long enough.
    unsafe fn move_contents(&self, from: Range<usize>, to: NonNull<u8>) {
        let source = ptr::with_exposed_provenance::<u8>(from.start);
        // SAFETY: each part lies within both blocks.
        unsafe {
            if from.len() < WORTH_ASKING {
                return to.as_ptr().copy_from_nonoverlapping(source, from.len());
            }
            let (target, mut done) = (to.addr().get(), 0);
            for run in self.segments.arena.touched(source, from.len()) {
                // A program may count on the zeros of a `calloc` that it has never written.
                self.segments.clear(target + done..target + run.start);
                for at in run.clone().step_by(STEP) {
                    let len = STEP.min(run.end - at);
                    to.as_ptr().add(at).copy_from_nonoverlapping(source.add(at), len);
                    if from.len() > STEP {
                        self.segments.clear(from.start + at..from.start + at + len);
                    }
                }
                done = run.end;
            }
            self.segments.clear(target + done..target + from.len());
        }
    }
}

fn header_of(block: NonNull<u8>) -> *mut Header {
    block.as_ptr().wrapping_sub(LINE).cast()
}
