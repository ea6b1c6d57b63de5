//! Huge pages for a mapping that takes many scattered accesses, each of which otherwise misses the TLB.

use std::ops::Range;

use super::{HUGE_PAGE, pages};

/// Making a huge page costs about as much as it saves on this many accesses.
const ACCESSES_PER_PAGE: usize = 1 << 16;
/// Older C libraries lack the name, and kernels before 6.1 refuse it.
const MADV_COLLAPSE: i32 = 25;

/// It begins once the accesses have lost as much time as it takes, so it never costs more than that.
#[derive(Default)]
pub(crate) struct Promotion {
    accesses: usize,
    /// How many huge pages this pass has looked at.
    done: usize,
}

impl Promotion {
    #[inline]
    pub fn count(&mut self, accesses: usize) {
        self.accesses += accesses;
    }

    /// Turns one more stretch of shared memory into a huge page, if that is due and all of it has been touched.
    pub fn step(&mut self, addresses: Range<usize>) {
        let first = addresses.start.next_multiple_of(HUGE_PAGE);
        let count = addresses.end.saturating_sub(first) / HUGE_PAGE;
        if self.accesses < count * ACCESSES_PER_PAGE {
            return;
        }
        if self.done >= count {
            return *self = Self::default();
        }
        let start = first + self.done * HUGE_PAGE;
        self.done += 1;
        if pages::all_exist(start..start + HUGE_PAGE) {
            // SAFETY: it changes no contents.
            unsafe { libc::madvise(start as _, HUGE_PAGE, MADV_COLLAPSE) };
        }
    }
}

/// Commits shared memory in huge pages, as far as the system has them.
///
/// # Safety
/// The bytes are zeros that nothing else uses.
#[cfg(not(simulated))]
pub(crate) unsafe fn commit_huge_pages(base: *mut u8, len: usize) {
    let mut pages = (0..len / HUGE_PAGE).map(|number| base.wrapping_add(number * HUGE_PAGE));
    // SAFETY: the caller's promise. Linux wants a small page to start from.
    pages.all(|page| unsafe {
        page.write_volatile(0);
        libc::madvise(page.cast(), HUGE_PAGE, MADV_COLLAPSE) == 0
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Arena;
    use crate::memory::tests::{committed, fill, holds};

    #[test]
    fn it_commits_no_untouched_page() {
        let (arena, len, touched) = (Arena::new().unwrap(), 4 * HUGE_PAGE, 3 * HUGE_PAGE / 2);
        let (block, mut promotion) = (arena.allocate(len).unwrap(), Promotion::default());
        fill(block.base(), touched, 1);
        let before = committed(&arena);
        promotion.count(4 * ACCESSES_PER_PAGE);
        (0..4).for_each(|_| promotion.step(block.base().addr()..block.base().addr() + len));
        assert_eq!((promotion.done, committed(&arena)), (4, before));
        assert!(holds(block.base(), touched, 1));
    }
}
