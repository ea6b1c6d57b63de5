//! Small operations on a mapped region, which wait for company while a burst lasts.
//!
//! One by one, each accumulate waits for its cache miss under the accumulate lock. In a lane the misses
//! overlap, and one hold of the lock serves hundreds. Each thread fills a lane of its own, without its
//! peer's lock. The region's channel opens and closes the lanes, and so keeps them in order with all else.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::data::{LentMut, Op, PAST_THE_CACHES, Span};
use crate::memory::Promotion;
use crate::platform::QuickMutex;
use crate::protocol::Action;
use crate::protocol::list::List;
use crate::transport::apply::apply_list;
use crate::transport::attached::AttachedMemory;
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

pub(in crate::transport) enum Memory {
    Fixed(LentMut),
    /// Offsets are addresses, which are checked when a lane is emptied.
    Attached(Arc<AttachedMemory>),
}

pub(in crate::transport) struct Lanes {
    memory: Memory,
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
    /// The offsets that it takes.
    reach: Range<usize>,
    offsets: Vec<[u8; 8]>,
    operands: Vec<u8>,
    results: Vec<LentMut>,
    promotion: Promotion,
}

/// The lanes that a channel has opened and not yet emptied.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    pub kind: Kind,
    /// A bit for each.
    used: u32,
}

impl Burst {
    pub fn new(kind: Kind) -> Self {
        Self { kind, used: 0 }
    }

    fn numbers(self) -> impl Iterator<Item = usize> {
        (0..LANES).filter(move |number| self.used >> number & 1 == 1)
    }
}

impl Lanes {
    /// `memory` is touched only through lanes that are open, or have yet to be emptied.
    pub fn new(memory: Memory, control: ControlBlock) -> Self {
        Self { memory, control, lanes: Default::default() }
    }

    /// Adds an operation to the calling thread's lane. False unless that is open for it, and has room.
    #[inline(always)]
    pub fn add(&self, kind: Kind, offset: usize, (operand, result): (Span, LentMut)) -> bool {
        let Some(mut lane) = self.lanes[OWN_LANE.get() % LANES].0.try_lock() else {
            change_lanes();
            return false;
        };
        if lane.open_for != Some(kind)
            || !lane.reach.contains(&offset)
            || (lane.offsets.len() == CAPACITY && !lane.apply(kind, self))
        {
            return false;
        }
        lane.offsets.push((offset as u64).to_ne_bytes());
        if kind.0 == Action::Get {
            lane.results.push(result);
        } else {
            operand.append_to(&mut lane.operands);
        }
        true
    }

    /// Opens the calling thread's lane as one of `burst`, unless its operations could then overtake others.
    pub(super) fn open(&self, burst: &mut Burst, reach: Range<usize>) -> bool {
        let own = 1 << OWN_LANE.get();
        if !burst.kind.commutes() && burst.used & !own != 0 {
            return false;
        }
        burst.used |= own;
        let mut lane = self.lanes[OWN_LANE.get()].0.lock();
        (lane.open_for, lane.reach) = (Some(burst.kind), reach);
        true
    }

    /// Closes and empties the lanes. False if some cannot be applied now, which stay in `burst`.
    pub(super) fn close(&self, burst: &mut Burst) -> bool {
        let is_left = |&number: &usize| {
            let mut lane = self.lanes[number].0.lock();
            lane.open_for = None;
            !lane.apply(burst.kind, self)
        };
        burst.used = burst.numbers().filter(is_left).map(|number| 1 << number).sum();
        burst.used == 0
    }

    /// Empties closed lanes into `visit`, which gets each offset, operand and result.
    pub(super) fn take_each(&self, burst: Burst, mut visit: impl FnMut(usize, Span, LentMut)) {
        let Kind(action, size) = burst.kind;
        for number in burst.numbers() {
            let lane = std::mem::take(&mut *self.lanes[number].0.lock());
            let (mut operands, mut results) = (Span::from(&lane.operands[..]), lane.results.iter());
            for offset in lane.offsets.iter().map(|offset| u64::from_ne_bytes(*offset) as usize) {
                let result = results.next().copied().unwrap_or(LentMut::EMPTY);
                visit(offset, operands.split_off(action.operand_len(size)), result);
            }
        }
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
    /// False if somebody else has the accumulate lock, or no one attachment has all the offsets.
    #[inline(never)]
    fn apply(&mut self, kind: Kind, Lanes { memory, control, .. }: &Lanes) -> bool {
        let attached = match memory {
            _ if self.offsets.is_empty() => return true,
            Memory::Fixed(memory) => {
                self.promote(memory.start(), 0..memory.len());
                return self.apply_to(*memory, 0..memory.len(), kind, control);
            }
            Memory::Attached(attached) => attached,
        };
        let offsets = self.offsets.iter().map(|offset| u64::from_ne_bytes(*offset) as usize);
        let (first, last) = offsets.fold((usize::MAX, 0), |(a, z), at| (a.min(at), z.max(at)));
        let bounds = first..last + kind.1;
        attached.hold(bounds.clone()).is_some_and(|hold| {
            self.promote(hold.attachment.mapping(), hold.attachment.addresses());
            // SAFETY: only bytes within the bounds are touched, and the hold keeps those.
            let memory = unsafe { LentMut::new(hold.attachment.mapping(), bounds.end) };
            self.apply_to(memory, bounds, kind, control)
        })
    }

    /// A lane that is full is emptied by its own thread, which holds no peer's lock. Memory that has no
    /// mapping is this process's own, and is left as it is.
    fn promote(&mut self, mapping: *mut u8, offsets: Range<usize>) {
        self.promotion.count(self.offsets.len());
        if self.offsets.len() == CAPACITY && offsets.len() >= PAST_THE_CACHES && !mapping.is_null()
        {
            let start = mapping.addr().wrapping_add(offsets.start);
            self.promotion.step(start..start + offsets.len());
        }
    }

    /// All the offsets lie within `bounds`.
    fn apply_to(
        &mut self,
        memory: LentMut,
        bounds: Range<usize>,
        Kind(action, size): Kind,
        control: &ControlBlock,
    ) -> bool {
        let list = List { action, size, offsets: &self.offsets, operand: &self.operands };
        if action == Action::Get {
            debug_assert!(list.lies_within(memory.len()), "a get is checked before it waits");
            list.visit(memory.read_only(), size, |nth, source| self.results[nth].copy_from(source));
            self.results.clear();
        } else {
            if bounds.len() >= PAST_THE_CACHES {
                // A read that faults has the kernel map the pages around it too, where a write maps one.
                list.offsets().for_each(|offset| memory.touch(offset));
            }
            let stripes = Stripes::of(bounds);
            if !control.contend_for_accumulates(stripes) {
                return false;
            }
            apply_list(&list, memory, &mut Vec::new());
            control.unlock_accumulates(stripes);
        }
        self.offsets.clear();
        self.operands.clear();
        true
    }
}
