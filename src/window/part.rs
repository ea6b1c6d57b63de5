//! One rank's part of a window, as an origin sees it.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, Ordering::*};

use crate::config::Progress;
use crate::error::{Result, ensure};
use crate::protocol::Action;
use crate::transport::{Access, OpenRegion};
use crate::wait::Runtime;

/// So many small operations with no flush between them are taken for the start of a burst.
const BURST: u8 = 16;

/// Where no thread looks for deaths, every tick has to.
pub(super) fn first_tick(runtime: &Runtime) -> u8 {
    if runtime.settings.progress == Progress::Manual { u8::MAX } else { 0 }
}

/// What the current epoch lets a thread do to a part, without asking further.
#[derive(Clone, Copy)]
pub(super) enum Gate {
    Shut,
    /// Issue operations.
    Open,
    /// Flush too: the epoch is a passive one.
    Passive,
}

/// It has a cache line to itself, so that threads on different targets share none.
#[repr(align(64))]
pub(crate) struct Part {
    gate: AtomicU8,
    /// Whether it is listed as having work that no flush has seen finished.
    pub(super) unflushed: AtomicBool,
    /// As the window's, for the calls that name this target.
    pub(super) ticks: AtomicU8,
    /// The count of flushes, and the count of small operations since that last changed.
    streak: AtomicU16,
    /// Whether its rank sends frames to this one, which holds them back until it posts.
    pub(super) awaits_post: bool,
    /// Its rank in the window.
    pub(super) rank: usize,
    /// Its place among the ranks that exchanged cards with this one at the creation, if it did.
    pub(super) seat: Option<usize>,
    /// The bytes that a displacement counts.
    pub unit: usize,
    pub region: OpenRegion,
    /// The region's. Where loads wait for the addresses of earlier stores, each hop to it counts.
    mapping: usize,
}

impl Part {
    pub(super) fn new(
        region: OpenRegion,
        (rank, seat): (usize, Option<usize>),
        unit: usize,
        awaits_post: bool,
        first_tick: u8,
    ) -> Self {
        let (gate, unflushed) = (AtomicU8::new(Gate::Shut as u8), AtomicBool::new(false));
        let mapping = region.mapping().expose_provenance();
        let (ticks, streak) = (first_tick.into(), 0.into());
        Self { gate, unflushed, ticks, streak, awaits_post, rank, seat, unit, region, mapping }
    }

    /// Its first byte in this process, or null.
    #[inline(always)]
    pub fn mapping(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.mapping)
    }

    #[inline(always)]
    pub(super) fn is(&self, at_least: Gate) -> bool {
        self.gate.load(Acquire) >= at_least as u8
    }

    #[inline]
    pub(super) fn set_gate(&self, gate: Gate) {
        self.gate.store(gate as u8, Release);
    }

    /// Counts a small operation, and says whether a burst has begun. Races only shift the count.
    #[inline(always)]
    pub(super) fn counts_to_burst(&self, flushes_of_all: u8) -> bool {
        let flushes = flushes_of_all.wrapping_add(self.ticks.load(Relaxed));
        let [seen, count] = self.streak.load(Relaxed).to_le_bytes();
        let count = if seen == flushes { count.wrapping_add(1) } else { 1 };
        self.streak.store(u16::from_le_bytes([flushes, count]), Relaxed);
        count.is_multiple_of(BURST)
    }

    /// Whether a flush is allowed, and needs nothing but a memory fence.
    #[inline(always)]
    pub(super) fn flushes_at_once(&self) -> bool {
        self.is(Gate::Passive) && self.region.allows(Access::DIRECT)
    }

    /// The offset of `len` bytes at `displacement`, if they lie inside its memory and allow the action.
    #[inline(always)]
    pub fn offset_of(&self, action: Action, displacement: usize, len: usize) -> Option<usize> {
        let offset = displacement.checked_mul(self.unit)?;
        self.region.permits(action, offset.checked_add(len)?).then_some(offset)
    }

    #[inline(always)]
    pub fn check_access(&self, action: Action) -> Result<()> {
        ensure!(
            self.region.permits(action, 0),
            Access,
            "the memory of rank {} is read-only, which allows nothing but get",
            self.rank
        );
        Ok(())
    }
}
