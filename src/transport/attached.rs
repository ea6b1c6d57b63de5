//! An origin's mappings of what a neighbour has attached to a dynamic region, as its [listing] shows.

use std::cell::{OnceCell, UnsafeCell};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use bytemuck::Zeroable;

use super::control::ControlBlock;
use super::listing::{self, BUSY, CHANGES, HAS_SHAREABLE, HOLDS, Row, SEEN};
use crate::memory::RangeMap;
use crate::platform::{self, AtomicWord, FileRange, Neighbour, View};

/// A thread that is busy for longer than this many spins is probably not running.
const PATIENCE: usize = 256;

pub(super) struct AttachedMemory {
    control: ControlBlock,
    /// The first of this origin's words there.
    first_word: usize,
    owner: Arc<Neighbour>,
    /// Whether the owner is this process, which reaches any memory where it lies.
    is_own: bool,
    /// Guarded by [`BUSY`].
    known: UnsafeCell<Known>,
}

// SAFETY: the cell is guarded, and its pointers are to shared memory, which any thread may touch.
unsafe impl Sync for AttachedMemory {}

#[derive(Default)]
struct Known {
    /// The count of changes for which the rest holds.
    changes: u64,
    /// Consecutive operations mostly fall into one attachment.
    recent: Attachment,
    table: Option<View>,
    rows: Vec<Row>,
    /// Each is mapped on first use. One that cannot be is left to frames.
    ranges: RangeMap<(FileRange, OnceCell<Option<View>>)>,
}

/// One range of the owner's addresses.
#[derive(Clone, Copy, Default)]
pub(super) struct Attachment {
    start: usize,
    end: usize,
    /// What has to be added to each.
    shift: usize,
}

impl Attachment {
    #[inline(always)]
    pub fn addresses(self) -> Range<usize> {
        self.start..self.end
    }

    /// Where the owner's address 0 would be in this process.
    #[inline(always)]
    pub fn mapping(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.shift)
    }

    #[inline(always)]
    fn covers(self, bounds: &Range<usize>) -> bool {
        self.start <= bounds.start && bounds.end <= self.end
    }
}

/// While this lives, an attachment stays mapped, and its detachment waits.
pub(super) struct Hold<'a> {
    pub attachment: Attachment,
    count: &'a AtomicWord,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Release);
    }
}

struct Busy<'a>(&'a AtomicWord);

impl Drop for Busy<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl AttachedMemory {
    pub fn new(
        (control, owner): (ControlBlock, Arc<Neighbour>),
        first_word: usize,
        is_own: bool,
    ) -> Self {
        Self { control, first_word, owner, is_own, known: UnsafeCell::default() }
    }

    /// False while it is certain that nothing can be reached.
    #[inline(always)]
    pub fn may_be_reached(&self) -> bool {
        self.is_own || self.control.word(HAS_SHAREABLE).load(Relaxed) != 0
    }

    /// Runs `work`, which is short, as under a [`Hold`]. `None` unless one attachment has all of `bounds`.
    #[inline(always)]
    pub fn briefly<R>(
        &self,
        bounds: Range<usize>,
        work: impl FnOnce(Attachment) -> R,
    ) -> Option<R> {
        if !self.may_be_reached() {
            return None;
        }
        let word = self.word(BUSY);
        if word.swap(1, SeqCst) != 0 {
            wait_for(word);
        }
        // SAFETY: this thread has set the word, and clears it after the last use.
        let (_busy, known) = (Busy(word), unsafe { &mut *self.known.get() });
        let changes = self.control.word(CHANGES).load(SeqCst);
        if changes != known.changes || !known.recent.covers(&bounds) {
            known.recent = self.search(known, bounds, changes)?;
        }
        Some(work(known.recent))
    }

    pub fn hold(&self, bounds: Range<usize>) -> Option<Hold<'_>> {
        self.briefly(bounds, |attachment| {
            let count = self.word(HOLDS);
            count.fetch_add(1, SeqCst);
            Hold { attachment, count }
        })
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicWord {
        self.control.word(self.first_word + index)
    }

    #[inline(never)]
    fn search(&self, known: &mut Known, bounds: Range<usize>, changes: u64) -> Option<Attachment> {
        if changes != known.changes {
            self.catch_up(known, changes)?;
        }
        let (Range { start, end }, (place, view)) = known.ranges.find(bounds.start)?;
        let map = || (place.offset() != 0).then(|| self.owner.map(*place).ok())?;
        let here = match self.is_own {
            _ if bounds.end > end => return None,
            true => start,
            false => view.get_or_init(map).as_ref()?.base().expose_provenance(),
        };
        Some(Attachment { start, end, shift: here.wrapping_sub(start) })
    }

    /// Reads the table again, unless it is changing, or another thread holds what may have to go.
    #[cold]
    fn catch_up(&self, known: &mut Known, changes: u64) -> Option<()> {
        let is_steady = || {
            fence(Acquire);
            (changes.is_multiple_of(2) && self.control.word(CHANGES).load(Relaxed) == changes)
                .then_some(())
        };
        if self.word(HOLDS).load(Acquire) != 0 {
            return None;
        }
        if known.table.is_none() {
            let place = listing::place(&self.control);
            known.table = is_steady().and_then(|()| self.owner.map(place).ok());
        }
        let rows = listing::rows(known.table.as_ref()?, &self.control);
        is_steady()?;
        known.rows.resize(rows.len(), Row::zeroed());
        let changed = || known.rows.iter().zip(&rows).filter(|(old, new)| old != new);
        for (old, _) in changed().filter(|(old, _)| old.place.len() > 0) {
            let _ = known.ranges.remove(old.address as usize);
        }
        for (_, &Row { address, place }) in changed().filter(|(_, new)| new.place.len() > 0) {
            let _ = known.ranges.insert(address as usize, place.len(), (place, OnceCell::new()));
        }
        (known.changes, known.rows, known.recent) = (changes, rows, Attachment::default());
        self.word(SEEN).store(changes, Release);
        Some(())
    }
}

#[cold]
fn wait_for(busy: &AtomicWord) {
    let mut spins = 0;
    while busy.load(Relaxed) != 0 || busy.swap(1, SeqCst) != 0 {
        spins += 1;
        if spins < PATIENCE { platform::spin() } else { platform::yield_now() }
    }
}
