//! The owner of a region, which takes it back at some point, and then holds peers to that.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{compute, note, until};
use onesided::{Agent, Exposed, Result, Wait};

use super::board::{Board, ORIGINS_LATER, OWNERS_LATER, first_value, words};
use super::plan::{End, Memory, OWN_WORD, Region, SUMS};
use super::{SETTLING, await_moment, pause};
use crate::support::impatiently;

pub struct Owner<'a> {
    board: &'a Board<'a>,
    index: usize,
    region: &'a Region,
    exposed: Mutex<Option<Held>>,
}

enum Held {
    Bare(Exposed<u64>),
    WithBuffer(Exposed<u64, Vec<u64>>),
}

impl<'a> Owner<'a> {
    pub fn expose(board: &'a Board, agent: &Agent, index: usize) -> Result<Self> {
        let region @ &Region { len, access, .. } = &board.plan.regions[index];
        let held = match region.memory {
            Memory::Allocated => Held::Bare(agent.allocate(len, access)?),
            Memory::Owned => Held::WithBuffer(agent.expose(vec![0; len], access)?),
            Memory::Borrowed => {
                // SAFETY: the memory lasts as long as the run, and is only touched between steps.
                Held::Bare(unsafe { agent.expose_borrowed(vec![0; len].leak(), access) }?)
            }
        };
        let (handle, address) = match &held {
            Held::Bare(it) => (it.handle(), it.local().as_ptr().expose_provenance()),
            Held::WithBuffer(it) => (it.handle(), it.local().as_ptr().expose_provenance()),
        };
        // SAFETY: the region has just been made.
        let lanes = unsafe { words(address, len) }.iter_mut().enumerate().skip(SUMS.end);
        lanes.for_each(|(index, word)| *word = first_value(index));
        let mut bytes = [0; 256];
        bytes[..handle.len()].copy_from_slice(handle);
        board.update(|facts| {
            facts.regions[index].handle = Some((bytes, handle.len()));
            facts.regions[index].memory = Some(address);
        });
        Ok(Self { board, index, region, exposed: Mutex::new(Some(held)) })
    }

    /// Returns once the region and its visits have ended.
    pub fn serve(&self) {
        let held = self.exposed.lock().unwrap().take().expect("it is served once");
        let kept = match held {
            Held::Bare(exposed) => self.end(exposed).map(Held::Bare),
            Held::WithBuffer(exposed) => self.end(exposed).map(Held::WithBuffer),
        };
        *self.exposed.lock().unwrap() = kept;
        until(|| self.board.plan.visits_to(self.index).all(|visit| self.board.is_over(visit)));
        compute(SETTLING);
    }

    fn end<B>(&self, mut exposed: Exposed<u64, B>) -> Option<Exposed<u64, B>> {
        let Self { board, index, region, .. } = *self;
        let rng = &mut Rng::with_seed(region.seed);
        if region.lasts == usize::MAX {
            board.plan.visits_to(index).for_each(|visit| self.hear(&exposed, visit));
        }
        await_moment(board, rng, region.lasts, |visit| board.plan.visits[visit].region == index);
        board.update(|facts| facts.regions[index].is_ending = true);
        note(format_args!("ends region {index} by {:?}", region.end));
        match (region.end, region.memory) {
            (End::Revoke, _) | (End::Drop, Memory::Borrowed) => {
                impatiently(rng, |wait| exposed.revoke(wait)).expect("a region can be revoked");
                self.take_back();
                return Some(exposed);
            }
            (End::Free, Memory::Owned | Memory::Borrowed) => {
                std::mem::forget(exposed.free().expect("a region can be freed"));
                self.take_back();
            }
            (End::Free, Memory::Allocated) => {
                self.hide();
                exposed.free().expect("a region can be freed");
            }
            (End::Drop, _) => self.hide(),
        }
        None
    }

    /// An owner that sees a notification sees what was written before it.
    fn hear<B>(&self, exposed: &Exposed<u64, B>, visit: usize) {
        let facts = || self.board.read(|facts| facts.visits[visit]);
        until(|| facts().notifications > 0 || self.board.is_over(visit));
        let briefly = Wait::new().timeout(Duration::from_millis(1));
        if let Ok(count) = exposed.wait_notifications(visit, 1, briefly) {
            assert!(count <= facts().notifications, "a notification is counted twice");
            let (word, value) = facts().notified.expect("it was noted first");
            self.board.inspect(self.index, |words| {
                assert!(words[word] >= value, "a notification overtakes a write");
            });
        }
    }

    /// Stores to a word of its own while the region ends.
    pub fn keep_storing(&self) {
        let rng = &mut Rng::with_seed(!self.region.seed);
        until(|| self.board.region(self.index).is_ending);
        for count in 0..8 {
            self.with_memory(|words| {
                assert_eq!(words[OWN_WORD], count, "a store of the owner's is lost");
                words[OWN_WORD] += 1;
            });
            pause(rng);
        }
    }

    /// Keeps what peers have left, and uses the memory for something else.
    pub fn take_back(&self) {
        let facts = self.board.region(self.index);
        if facts.last_state.is_some() {
            return;
        }
        note(format_args!("has region {} back", self.index));
        self.with_memory(|words| {
            assert!(!words.contains(&ORIGINS_LATER), "a put reads its buffer after it has ended");
            let is_due = |sum| (facts.confirmed..=facts.offered).contains(sum);
            assert!(words[SUMS].iter().all(is_due), "an update is lost or applied twice");
            let copy = words.to_vec().leak().as_ptr().expose_provenance();
            self.board.update(|facts| facts.regions[self.index].last_state = Some(copy));
            words[SUMS.start..].fill(OWNERS_LATER);
        });
    }

    pub fn check_quiet(&self) {
        if self.board.region(self.index).last_state.is_some() {
            self.with_memory(|words| {
                let is_quiet = words[SUMS.start..].iter().all(|&word| word == OWNERS_LATER);
                assert!(is_quiet, "a peer changes memory that its owner has back");
            });
        }
    }

    /// The memory is about to go.
    pub fn hide(&self) {
        self.check_quiet();
        self.board.update(|facts| facts.regions[self.index].memory = None);
    }

    fn with_memory(&self, work: impl FnOnce(&mut [u64])) {
        if let Some(address) = self.board.region(self.index).memory {
            // SAFETY: the board names only memory that exists, and the work takes no step.
            work(unsafe { words(address, self.region.len) });
        }
    }
}
