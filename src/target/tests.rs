//! Arbitrary bytes applied as frames to a window between guards.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::{Exposure, Extent};
use crate::link::{Address, Host, Outbox};
use crate::memory::{ControlBlock, RangeMap};
use crate::platform::{Allocation, Arena, Doorbell, Needs, Net, Survey, Transports};
use crate::protocol::Control;
use crate::protocol::frame::{self, Header, Reader};
use crate::protocol::lock::Lock;
use crate::protocol::tests::frames::any_bytes;

const RANKS: usize = 2;
const GUARD: u8 = 0xa5;
/// The window's offset in the memory, and the whole memory's size.
const START: usize = 1024;
const SIZE: usize = 2560;
const FIXED: Range<usize> = START..START + 512;
/// Two that adjoin, a gap, and a third.
const ATTACHED: [Range<usize>; 3] =
    [START..START + 100, START + 100..START + 300, START + 320..START + 512];

/// A real rank, whose outbox is never pumped.
struct Owner {
    host: Arc<Host>,
    worker: Rc<Net>,
    memory: Allocation,
    /// How many cases changed the window, and how many frames were malformed.
    changed: Cell<usize>,
    malformed: Cell<usize>,
}

impl Owner {
    fn new() -> Self {
        let doorbell = Arc::new(Doorbell::new(Arena::new().unwrap()).unwrap());
        let host = Arc::new(Host::new(0, doorbell, Vec::new(), true).unwrap());
        let memory = host.arena.allocate(SIZE).unwrap();
        let needs = Needs::messages(Transports::Only("self"));
        let worker = Rc::new(Net::new(&Survey::default(), needs).unwrap());
        Self { host, worker, memory, changed: Cell::new(0), malformed: Cell::new(0) }
    }

    fn extent(&self, dynamic: bool) -> Extent {
        let base = self.memory.base();
        if !dynamic {
            return Extent::Fixed { base: base.wrapping_add(START), len: FIXED.len() };
        }
        let mut regions = RangeMap::default();
        for region in ATTACHED {
            regions.insert(base.expose_provenance() + region.start, region.len(), None).unwrap();
        }
        Extent::Dynamic(regions)
    }

    /// Each frame comes with its sender, and with where it is split in two.
    fn receive(&self, dynamic: bool, lock_free: bool, frames: &[(usize, Vec<u8>, Option<Index>)]) {
        let mut words = [0_u64; 2 * ControlBlock::words(RANKS)];
        // SAFETY: the block has `SIZE` bytes, and the words outlive the exposure.
        let control = unsafe {
            self.memory.base().write_bytes(GUARD, SIZE);
            ControlBlock::new(words.as_mut_ptr().cast())
        };
        let addresses = vec![Box::default(); RANKS];
        let mut outbox = Outbox::new(self.host.clone(), self.worker.clone(), addresses);
        let mut exposure = Exposure::new(self.extent(dynamic), control, RANKS, lock_free);

        for (rank, frame, split) in frames {
            let reply_to = Address { rank: *rank, window: 0, source: 0 };
            let header = Header { source: *rank as u32, flag: 1, ..Header::default() };
            let (front, back) =
                frame.split_at(split.map_or(frame.len(), |at| at.index(frame.len() + 1)));
            let outcome = exposure.receive(header, Reader::new(front, back), reply_to, &mut outbox);
            self.malformed.set(self.malformed.get() + usize::from(outcome.is_err()));
            exposure.post(*rank, reply_to, &outbox);
            if let Err(sender) = exposure.resume(&mut outbox) {
                exposure.forget(sender);
            }
        }

        assert!(control.try_lock_accumulates(), "the accumulate lock was left taken");
        assert!(words[ControlBlock::words(RANKS)..].iter().all(|&word| word == 0));
        // SAFETY: the block has `SIZE` bytes, which nothing writes any more.
        let memory = unsafe { std::slice::from_raw_parts(self.memory.base(), SIZE) };
        let exposed = if dynamic { &ATTACHED[..] } else { &[FIXED][..] };
        let written: Vec<_> = (0..SIZE).filter(|&at| memory[at] != GUARD).collect();
        let stray = written.iter().find(|at| !exposed.iter().any(|range| range.contains(at)));
        assert_eq!(stray, None, "a write outside the window");
        self.changed.set(self.changed.get() + usize::from(!written.is_empty()));
    }
}

#[test]
fn any_bytes_give_an_error_or_stay_inside_the_window() {
    for dynamic in [false, true] {
        let owner = Owner::new();
        let base = if dynamic { owner.memory.base().addr() + START } else { 0 };
        let split = proptest::option::weighted(0.2, any::<Index>());
        let frames = vec((0..RANKS, any_bytes(base as isize), split), 1..4);
        proptest!(ProptestConfig::with_cases(1500), |(frames in frames, lock_free in prop::bool::weighted(0.2))| {
            owner.receive(dynamic, lock_free, &frames);
        });
        assert!(
            owner.changed.get() > 200 && owner.malformed.get() > 200,
            "the frames are too tame"
        );
    }
}

/// Such frames once left the word in a state on which the next attempt spun for ever.
#[test]
fn a_lock_or_unlock_out_of_turn_is_malformed() {
    let owner = Owner::new();
    let (lock, unlock) = (Control::Lock(Lock::Shared), Control::Unlock(Lock::Shared));
    for (controls, malformed) in [
        (&[lock, unlock, lock, unlock][..], 0),
        (&[unlock], 1),
        (&[lock, lock], 1),
        (&[lock, unlock, unlock], 1),
        (&[lock, Control::Unlock(Lock::Exclusive)], 1),
    ] {
        let mut bytes = Vec::new();
        controls.iter().for_each(|&control| frame::write_control(&mut bytes, control));
        owner.receive(false, false, &[(0, bytes, None)]);
        assert_eq!(owner.malformed.take(), malformed, "{controls:?}");
    }
}
