//! Arbitrary bytes applied as frames to a region between guards.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::origins::Origins;
use crate::data::LentMut;
use crate::network::PeerId;
use crate::platform::{Allocation, Arena};
use crate::protocol::Control;
use crate::protocol::frame::{self, Header, Reader};
use crate::protocol::lock::Lock;
use crate::protocol::tests::frames::any_bytes;
use crate::transport::control::ControlBlock;
use crate::transport::link::{ActiveMessages, Link};
use crate::transport::region::{Contents, Regions, Served};
use crate::transport::stripes::Stripes;

const PEERS: u32 = 2;
const GUARD: u8 = 0xa5;

/// The region's offset in the memory, and the whole memory's size.
const START: usize = 1024;
const SIZE: usize = 2560;
const FIXED: Range<usize> = START..START + 512;
/// Two that adjoin, a gap, and a third.
const ATTACHED: [Range<usize>; 3] =
    [START..START + 100, START + 100..START + 300, START + 320..START + 512];
/// The control words, which as many again follow as guards.
const WORDS: usize = ControlBlock::SIGNALS + 41;

/// Its replies never leave.
struct Owner {
    arena: Arc<Arena>,
    memory: Allocation,
    /// How many cases changed the region, and how many frames were malformed.
    changed: Cell<usize>,
    malformed: Cell<usize>,
    read_only: bool,
}

impl Owner {
    fn new() -> Self {
        let arena = Arena::new().unwrap();
        let memory = arena.allocate(SIZE).unwrap();
        Self { arena, memory, changed: Cell::new(0), malformed: Cell::new(0), read_only: false }
    }

    /// Each frame comes with its sender, and with where it is split in two.
    fn receive(&self, dynamic: bool, lock_free: bool, frames: &[(u32, Vec<u8>, Option<Index>)]) {
        // SAFETY: the block has `SIZE` bytes, and outlives the region.
        let all = unsafe { LentMut::new(self.memory.base(), SIZE) };
        all.copy_from([GUARD; SIZE][..].into());
        let part = |range: Range<usize>| all.part(range.start, range.len()).unwrap();
        let contents = if dynamic { Contents::Dynamic } else { Contents::Private(part(FIXED)) };
        let served = Served::new(&self.arena, contents, Box::new(()), 0).unwrap();
        let words = self.arena.allocate(2 * 8 * WORDS).unwrap();
        let control = |len| ControlBlock::new(words.view().clone(), 8 * len).unwrap();
        let (mut served, regions) = (served.with_read_only(self.read_only), Regions::default());
        (served.exposed.control, served.exposed.lock_free) = (control(WORDS), lock_free);
        let (region, _) = regions.insert(served).unwrap();
        for range in ATTACHED.into_iter().filter(|_| dynamic) {
            region.attach(part(range), None).unwrap();
        }
        let link = || Link::new(Arc::new(ActiveMessages { max_message: 8192 }), Arc::default());
        let mut peers =
            Vec::from_iter((0..PEERS).map(|id| (Origins::new(PeerId(id), false), link())));

        for (peer, frame, split) in frames {
            let (origins, link) = &mut peers[*peer as usize];
            let header = Header { region: region.id, flag: 1, ..Header::default() };
            let (front, back) =
                frame.split_at(split.map_or(frame.len(), |at| at.index(frame.len() + 1)));
            let outcome = origins.receive((header, Reader::new(front, back)), &regions, link);
            self.malformed.set(self.malformed.get() + usize::from(outcome.is_err()));
            origins.admit(&region);
            if origins.resume(link).is_err() {
                origins.forget(link);
            }
        }

        assert!(
            region.control.contend_for_accumulates(Stripes::ALL),
            "the accumulate lock was left taken"
        );
        let guarded = control(2 * WORDS);
        assert!((WORDS..2 * WORDS).all(|word| guarded.word(word).load(Relaxed) == 0));
        // SAFETY: the block has `SIZE` bytes, which nothing writes any more.
        let memory = unsafe { std::slice::from_raw_parts(self.memory.base(), SIZE) };
        let exposed = if dynamic { &ATTACHED[..] } else { &[FIXED][..] };
        let written: Vec<_> = (0..SIZE).filter(|&at| memory[at] != GUARD).collect();
        let stray = written.iter().find(|at| !exposed.iter().any(|range| range.contains(at)));
        assert_eq!(stray, None, "a write outside the region");
        self.changed.set(self.changed.get() + usize::from(!written.is_empty()));
    }
}

#[test]
fn any_bytes_give_an_error_or_stay_inside_the_region() {
    for dynamic in [false, true] {
        let owner = Owner::new();
        let base = if dynamic { owner.memory.base().addr() + START } else { 0 };
        let split = proptest::option::weighted(0.2, any::<Index>());
        let frames = vec((0..PEERS, any_bytes(base as isize), split), 1..4);
        proptest!(ProptestConfig::with_cases(1500), |(frames in frames, lock_free in prop::bool::weighted(0.2))| {
            owner.receive(dynamic, lock_free, &frames);
        });
        assert!(
            owner.changed.get() > 200 && owner.malformed.get() > 200,
            "the frames are too tame"
        );
    }
}

#[test]
fn no_bytes_change_a_read_only_region() {
    let owner = Owner { read_only: true, ..Owner::new() };
    proptest!(ProptestConfig::with_cases(500), |(frame in any_bytes(0), lock_free: bool)| {
        owner.receive(false, lock_free, &[(0, frame, None)]);
    });
    assert_eq!(owner.changed.get(), 0);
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
