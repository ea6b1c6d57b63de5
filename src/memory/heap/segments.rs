//! The large pieces of the arena from which the heap cuts its blocks, and their free space.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::param::page_size;

use crate::memory::arena::{Allocation, Arena};
use crate::memory::free_space::FreeSpace;
use crate::memory::{HUGE_PAGE, LINE, fork, huge, pages};

/// Each new segment doubles the heap, up to this size.
const SEGMENT: usize = 64 << 20;
/// A larger block has a segment to itself, which ends with it.
const LARGEST_CUT: usize = SEGMENT / 2;
/// Freed space keeps this much of its pages, or twice the largest block so far, as in glibc. A program
/// that takes a buffer for each step would otherwise fault it in again each time.
const LEAST_KEPT: usize = 4 << 20;

/// A bit for each huge page of the address space, which is set if that lies in a segment.
static HELD: [AtomicU64; (1 << 48) / HUGE_PAGE / 64] = [const { AtomicU64::new(0) }; _];

#[inline]
pub(super) fn hold(address: usize) -> bool {
    let page = address / HUGE_PAGE;
    HELD.get(page / 64).is_some_and(|bits| bits.load(Acquire) >> (page % 64) & 1 == 1)
}

pub(super) struct Segments {
    pub arena: Arc<Arena>,
    wants_huge_pages: bool,
    /// Never held across a system call.
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// By address.
    segments: BTreeMap<usize, Segment>,
    /// Free addresses that may have pages, and their total.
    warm: FreeSpace,
    warm_len: usize,
    /// Free pages that are holes.
    cold: FreeSpace,
    /// The length of all segments that blocks are cut from.
    total: usize,
    largest_freed: usize,
}

impl Segments {
    pub fn new(arena: Arc<Arena>) -> Self {
        Self { arena, wants_huge_pages: huge::come_unasked(), space: Mutex::default() }
    }

    /// The addresses of `size` bytes, which are whole lines, and whether those are known to be zero.
    pub fn take(&self, size: usize) -> Option<(Range<usize>, bool)> {
        if size > LARGEST_CUT {
            return Some((self.add(size.checked_next_multiple_of(HUGE_PAGE)?)?, true));
        }
        loop {
            let mut space = self.space();
            if let Some(room) = space.warm.take(size, LINE) {
                space.warm_len -= size;
                return Some((room, false));
            }
            if let Some(pages) = space.cold.take(size.next_multiple_of(page_size()), page_size()) {
                space.add_warm(pages.start + size..pages.end);
                return Some((pages.start..pages.start + size, true));
            }
            let len =
                (size + page_size()).max(space.total.min(SEGMENT)).next_multiple_of(HUGE_PAGE);
            drop(space);
            // Without its last page, its free space never joins that of the next segment.
            let new = self.add(len)?;
            let mut space = self.space();
            space.total += len;
            space.cold.give_back(new.start..new.end - page_size());
        }
    }

    /// # Safety
    /// The room came from [`Self::take`], and nothing uses it any more.
    pub unsafe fn give_back(&self, room: Range<usize>) {
        let mut space = self.space();
        if room.len() > LARGEST_CUT {
            // During a fork, this thread may hold the lock that the end of a segment takes.
            let segment = (!fork::is_under_way()).then(|| space.segments.remove(&room.start));
            drop(space);
            // SAFETY: the caller gives it up.
            unsafe { self.clear(room) };
            return drop(segment);
        }
        space.largest_freed = space.largest_freed.max(room.len());
        space.add_warm(room);
        while let Some(surplus) = space.take_surplus() {
            drop(space);
            // SAFETY: these pages are free, and in neither list.
            unsafe { self.clear(surplus.clone()) };
            space = self.space();
            space.cold.give_back(surplus);
        }
    }

    /// Zeroes a range, and gives its whole pages to the system.
    ///
    /// # Safety
    /// It lies in a segment, and is the caller's alone.
    pub unsafe fn clear(&self, range: Range<usize>) {
        self.arena.count_release();
        // SAFETY: the promise is the same.
        unsafe { pages::clear(range) };
    }

    fn add(&self, len: usize) -> Option<Range<usize>> {
        let segment = Segment::new(self.arena.allocate(len).ok()?)?;
        if self.wants_huge_pages {
            // SAFETY: advice on a range that we own.
            unsafe { libc::madvise(segment.0.base().cast(), len, libc::MADV_HUGEPAGE) };
        }
        let addresses = segment.addresses();
        self.space().segments.insert(addresses.start, segment);
        Some(addresses)
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Space {
    fn add_warm(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.warm_len += range.len();
            self.warm.give_back(range);
        }
    }

    /// Warm pages that are not worth keeping. It takes some more, so that the next free finds none.
    fn take_surplus(&mut self) -> Option<Range<usize>> {
        let kept = LEAST_KEPT.max(2 * self.largest_freed);
        let surplus = self.warm_len.checked_sub(kept + 1)? + kept / 4;
        let gap = self.warm.largest()?;
        let pages = pages::inside(&(gap.end - surplus.min(gap.len())..gap.end))?;
        self.warm.cut(gap, pages.clone());
        self.warm_len -= pages.len();
        Some(pages)
    }
}

/// Whole huge pages, which are marked as [`HELD`].
struct Segment(Allocation);

impl Segment {
    fn new(memory: Allocation) -> Option<Self> {
        let (start, len) = (memory.base().addr(), memory.view().len());
        (start.is_multiple_of(HUGE_PAGE) && (start + len) / HUGE_PAGE / 64 < HELD.len()).then(
            || {
                memory.publish();
                let segment = Self(memory);
                segment.bits().for_each(|(word, bit)| _ = word.fetch_or(bit, Release));
                segment
            },
        )
    }

    fn addresses(&self) -> Range<usize> {
        let start = self.0.base().expose_provenance();
        start..start + self.0.view().len()
    }

    fn bits(&self) -> impl Iterator<Item = (&'static AtomicU64, u64)> {
        let pages = self.addresses().step_by(HUGE_PAGE).map(|address| address / HUGE_PAGE);
        pages.map(|page| (&HELD[page / 64], 1 << (page % 64)))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.bits().for_each(|(word, bit)| _ = word.fetch_and(!bit, Release));
    }
}
