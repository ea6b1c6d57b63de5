//! Small operations on a mapped region, which wait for company while a burst lasts.
//!
//! One by one, each accumulate waits for its cache miss under the accumulate lock. In a lane the misses
//! overlap, and one hold of the lock serves hundreds. Each thread fills a lane of its own, without its
//! peer's lock. The region's channel opens and closes the lanes, and so keeps them in order with all else.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::data::{LentMut, Op, PAST_THE_CACHES, Span, prefetch_for_writing};
use crate::platform::QuickMutex;
use crate::protocol::Action;
use crate::protocol::list::List;
use crate::transport::apply::apply_list;
use crate::transport::control::ControlBlock;
use crate::transport::stripes::Stripes;

const LANES: usize = u32::BITS as usize;
/// The lines of so many operations still fit the first cache.
const CAPACITY: usize = 512;
const LONGEST_ACCUMULATE: usize = 16;
const LONGEST_GET: usize = 64;

thread_local! {
    static OWN_LANE: Cell<usize> = const { Cell::new(0) };
}

/// What all operations in the open lanes have in common: their action and their length.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::transport) struct Kind(pub Action, pub usize);

impl Kind {
    /// Whether it gains from a lane in a region of `len` bytes. A get takes no lock, so only its miss counts.
    #[inline(always)]
    pub fn suits_a_lane(self, len: usize) -> bool {
        match self.0 {
            Action::Accumulate(..) => self.1 <= LONGEST_ACCUMULATE,
            Action::Get => len >= PAST_THE_CACHES && self.1 <= LONGEST_GET,
            _ => false,
        }
    }

    /// Whether any order gives the same result. Only then may several lanes be open at once.
    pub(super) fn commutes(self) -> bool {
        match self.0 {
            Action::Accumulate(element, op) => element.is_integer() && op != Op::Replace,
            _ => true,
        }
    }
}

pub(in crate::transport) struct Lanes {
    memory: LentMut,
    control: ControlBlock,
    lanes: [Lane; LANES],
}

// SAFETY: the memory and the results are lent, and any thread may touch them.
unsafe impl Send for Lanes {}
// SAFETY: as above, and each lane has a lock.
unsafe impl Sync for Lanes {}

#[derive(Default)]
#[repr(align(128))]
struct Lane(QuickMutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// What it takes, if it is open.
    open_for: Option<Kind>,
    offsets: Vec<[u8; 8]>,
    operands: Vec<u8>,
    results: Vec<LentMut>,
}

/// Some of the lanes, a bit for each.
pub(super) type LaneSet = u32;

impl Lanes {
    /// `memory` is touched only through lanes that are open, or have yet to be emptied.
    pub fn new(memory: LentMut, control: ControlBlock) -> Self {
        Self { memory, control, lanes: Default::default() }
    }

    /// The calling thread's lane.
    pub(super) fn own() -> LaneSet {
        1 << OWN_LANE.get()
    }

    /// Adds an operation to the calling thread's lane. False unless that is open for it, and has room.
    #[inline(always)]
    pub fn add(&self, kind: Kind, offset: usize, (operand, result): (Span, LentMut)) -> bool {
        let Some(mut lane) = self.lanes[OWN_LANE.get() % LANES].0.try_lock() else {
            change_lanes();
            return false;
        };
        if lane.open_for != Some(kind)
            || (lane.offsets.len() == CAPACITY && !lane.apply(kind, self))
        {
            return false;
        }
        lane.offsets.push((offset as u64).to_ne_bytes());
        if kind.0 == Action::Get {
            self.memory.prefetch(offset);
            lane.results.push(result);
        } else {
            prefetch_for_writing(self.memory.start().wrapping_add(offset));
            operand.append_to(&mut lane.operands);
        }
        true
    }

    /// Opens the calling thread's lane.
    pub(super) fn open(&self, kind: Kind) {
        self.lanes[OWN_LANE.get()].0.lock().open_for = Some(kind);
    }

    /// Closes and empties some lanes. Returns those that still wait for the accumulate lock.
    pub(super) fn close(&self, lanes: LaneSet, kind: Kind) -> LaneSet {
        let is_left = |&number: &usize| {
            let mut lane = self.lanes[number].0.lock();
            lane.open_for = None;
            !lane.apply(kind, self)
        };
        (0..LANES).filter(|number| lanes >> number & 1 == 1).filter(is_left).map(|it| 1 << it).sum()
    }

    /// Closes all lanes, and drops what they hold. Afterwards no thread touches the region through them.
    pub(super) fn abandon(&self) {
        self.lanes.iter().for_each(|lane| *lane.0.lock() = Waiting::default());
    }
}

/// Threads start in one lane, and part when they meet.
#[cold]
fn change_lanes() {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    OWN_LANE.set(NEXT.fetch_add(1, Relaxed) % LANES);
}

impl Waiting {
    /// False if somebody else has the accumulate lock.
    #[inline(never)]
    fn apply(&mut self, Kind(action, size): Kind, Lanes { memory, control, .. }: &Lanes) -> bool {
        let list = List { action, size, offsets: &self.offsets, operand: &self.operands };
        if action == Action::Get {
            for (offset, result) in list.offsets().zip(self.results.drain(..)) {
                let source = memory.read_only().part(offset, size);
                result.copy_from(source.expect("a get is checked before it waits"));
            }
        } else if !self.offsets.is_empty() {
            if memory.len() >= PAST_THE_CACHES {
                // A read that faults has the kernel map the pages around it too, where a write maps one.
                list.offsets().for_each(|offset| memory.touch(offset));
            }
            let stripes = Stripes::of(0..memory.len());
            if !control.contend_for_accumulates(stripes) {
                return false;
            }
            apply_list(&list, *memory, &mut Vec::new());
            control.unlock_accumulates(stripes);
        }
        self.offsets.clear();
        self.operands.clear();
        true
    }
}
