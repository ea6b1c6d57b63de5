//! The last few small blocks that were freed on each core, which a loop gets back without a lock.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::*};

use crate::memory::LINE;

const CORES: usize = 32;
/// A slot holds a block's address and, in this many low bits, its size. Both count lines.
const SIZE_BITS: u32 = 12;
const SIZE_MASK: u64 = (1 << SIZE_BITS) - 1;

#[derive(Default)]
pub(super) struct Recent([Slots; CORES]);

/// An empty one is 0.
#[derive(Default)]
#[repr(align(64))]
struct Slots([AtomicU64; 8]);

impl Recent {
    /// A block of just this size.
    pub fn take(&self, size: usize) -> Option<Range<usize>> {
        self.here().iter().find_map(|slot| {
            let empty = |block: u64| (block & SIZE_MASK == (size / LINE) as u64).then_some(0);
            slot.fetch_update(Acquire, Relaxed, empty).ok().map(unpack)
        })
    }

    /// Returns the block itself if it is large, or else the one that makes way for it, if any.
    pub fn keep(&self, block: Range<usize>) -> Option<Range<usize>> {
        let (line, lines) = ((block.start / LINE) as u64, (block.len() / LINE) as u64);
        if lines > SIZE_MASK {
            return Some(block);
        }
        let slots = self.here();
        let empty = slots.iter().find(|slot| slot.load(Relaxed) == 0);
        let slot = empty.unwrap_or(&slots[(line % 251) as usize % slots.len()]);
        Some(slot.swap(line << SIZE_BITS | lines, AcqRel)).filter(|&old| old != 0).map(unpack)
    }

    fn here(&self) -> &[AtomicU64] {
        // SAFETY: it takes no argument, and any result will do.
        &self.0[unsafe { libc::sched_getcpu() } as usize % CORES].0
    }
}

fn unpack(block: u64) -> Range<usize> {
    let start = (block >> SIZE_BITS) as usize * LINE;
    start..start + (block & SIZE_MASK) as usize * LINE
}
