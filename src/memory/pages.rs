//! The pages under a range of shared addresses.
//!
//! These calls go through libc, where registration caches listen, and need no descriptor.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as at;

use rustix::param::page_size;

/// The whole pages inside a range, if it has any.
pub(super) fn inside(range: &Range<usize>) -> Option<Range<usize>> {
    let pages = range.start.next_multiple_of(page_size())..range.end / page_size() * page_size();
    Some(pages).filter(|pages| !pages.is_empty())
}

/// Whether every whole page of a mapped range is in memory.
pub(super) fn all_exist(range: Range<usize>) -> bool {
    const BATCH: usize = 1024;
    let pages = inside(&range).unwrap_or_default();
    pages.clone().step_by(BATCH * page_size()).all(|start| {
        let (mut states, len) = ([1; BATCH], (pages.end - start).min(BATCH * page_size()));
        // SAFETY: there is a state for each page.
        let is_known = unsafe { libc::mincore(at(start), len, states.as_mut_ptr()) } == 0;
        is_known && states.iter().all(|state| state & 1 == 1)
    })
}

/// Zeroes a range, and gives its whole pages to the system.
///
/// # Safety
/// It is shared memory, and is the caller's alone.
pub(super) unsafe fn clear(range: Range<usize>) {
    // SAFETY: all of these lie in the range.
    unsafe {
        // Locked pages cannot be removed.
        let removed = inside(&range)
            .filter(|pages| libc::madvise(at(pages.start), pages.len(), libc::MADV_REMOVE) == 0)
            .unwrap_or(range.end..range.end);
        for rest in [range.start..removed.start, removed.end..range.end] {
            at::<u8>(rest.start).write_bytes(0, rest.len());
        }
    }
}

/// Gives the system the whole pages of a range in a forked child.
///
/// # Safety
/// It lies in the child's copy of the heap, and nothing uses it any more.
pub(super) unsafe fn discard_copy(range: Range<usize>) {
    if let Some(pages) = inside(&range) {
        // SAFETY: the caller gives them up.
        unsafe { libc::madvise(at(pages.start), pages.len(), libc::MADV_DONTNEED) };
    }
}
