//! What a process hands to a stranger on its host: a file, or leave to have the kernel copy.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::memory::{Mapping, View};
use super::socket::PassedFile;
use crate::error::{Result, ensure};
use crate::machine::sockets::File;
use crate::machine::{heap, process, scheduler};
use crate::memory::{Direction, Pairing, Proof};

const PAGE: usize = 4096;

/// Its bytes last as long as the run, since a peer may keep them mapped.
pub(crate) struct SealedFile {
    view: View,
    loses_its_pages: bool,
}

impl SealedFile {
    pub const PREFIX: usize = 64 << 10;

    pub fn new(len: usize, _writable: bool) -> Result<Self> {
        let mapping = ManuallyDrop::new(Mapping::new(len.next_multiple_of(PAGE), "file")?);
        Ok(Self { view: mapping.view().clone(), loses_its_pages: false })
    }

    pub fn for_program(len: usize, writable: bool) -> Result<Self> {
        let mut file = Self::new(len, writable)?;
        file.loses_its_pages = writable;
        Ok(file)
    }

    pub fn map(PassedFile(file): &PassedFile, len: usize, _writable: bool) -> Result<View> {
        ensure!(len <= file.len(), Protocol, "the shared memory is not as announced");
        Ok(View::new(file.start, len))
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub(super) fn addresses(&self) -> File {
        self.view.base().addr()..self.view.base().addr() + self.view.len()
    }
}

impl Drop for SealedFile {
    fn drop(&mut self) {
        if self.loses_its_pages && self.view.len() > Self::PREFIX {
            let hole = self.view.part(Self::PREFIX, self.view.len() - Self::PREFIX);
            // SAFETY: the bytes are the file's, and no other thread runs.
            unsafe { hole.base().write_bytes(0, hole.len()) };
        }
    }
}

/// No process has the id 0.
pub(super) fn process_id(rank: usize) -> u32 {
    rank as u32 + 1
}

pub(crate) struct Token(Box<AtomicU64>);

impl Token {
    pub fn new() -> Result<Self> {
        Ok(Self(Box::new(AtomicU64::new(super::random()? as u64 | 1))))
    }

    pub fn proof(&self) -> Proof {
        let address = self.0.as_ptr().expose_provenance() as u64;
        Proof { pid: process_id(scheduler::process()).into(), address, token: self.0.load(Relaxed) }
    }

    pub fn clear(&self) {
        scheduler::step();
        self.0.store(0, Relaxed);
    }
}

/// All ranks share one address space, so the kernel's copy is a plain one.
pub(crate) struct ForeignMemory {
    /// A rank needs none for its neighbours.
    proof: Option<Proof>,
    is_closed: AtomicBool,
}

impl ForeignMemory {
    pub const MOST: usize = 64;

    pub(super) fn of_neighbour() -> &'static Self {
        static ANY: ForeignMemory =
            ForeignMemory { proof: None, is_closed: AtomicBool::new(false) };
        &ANY
    }

    pub fn new(proof: Proof) -> Self {
        Self { proof: Some(proof), is_closed: AtomicBool::new(false) }
    }

    pub fn is_own(&self) -> bool {
        let mine = u64::from(process_id(scheduler::process()));
        self.proof.is_some_and(|proof| proof.pid == mine) && self.holds_token()
    }

    pub fn may_be_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    pub fn is_in_demand_with(&self, _len: usize) -> bool {
        false
    }

    pub unsafe fn copy(&self, direction: Direction, pairings: &[Pairing]) -> bool {
        scheduler::step();
        let is_proven = self.is_allowed() && self.holds_token();
        if is_proven {
            // SAFETY: the caller vouches for the blocks.
            unsafe { copy_all(direction, pairings) };
        }
        is_proven
    }

    /// The owner may run before each block, and before the token is read.
    pub unsafe fn read_while_proven(&self, pairings: &[Pairing]) -> bool {
        for pairing in pairings {
            scheduler::step();
            if !self.is_allowed() {
                return false;
            }
            assert!(heap::is_live(pairing.here, pairing.len), "the kernel fills a freed buffer");
            // SAFETY: the caller vouches for the block here, and the heap stays mapped when freed.
            unsafe { copy_all(Direction::Read, &[*pairing]) };
        }
        scheduler::step();
        self.is_allowed() && self.holds_token()
    }

    fn is_allowed(&self) -> bool {
        let Some(proof) = self.proof else { return true };
        let is_allowed = process::with_mine(|process| process.may_debug)
            && scheduler::is_alive(proof.pid as usize - 1);
        self.is_closed.fetch_or(!is_allowed, Relaxed);
        is_allowed
    }

    fn holds_token(&self) -> bool {
        self.proof.is_none_or(|Proof { address, token, .. }| {
            // SAFETY: a token lies in the heap, which stays mapped when it is freed and overwritten.
            token == unsafe { *ptr::with_exposed_provenance::<u64>(address as usize) }
        })
    }
}

/// Some memory is taken to show a file, though that is never cut short.
pub(crate) fn is_fragile(_start: *const u8, _len: usize) -> bool {
    scheduler::secret().is_multiple_of(4)
}

pub(crate) unsafe fn copy_fragile(direction: Direction, pairings: &[Pairing]) -> bool {
    // SAFETY: the caller vouches for the blocks.
    unsafe { ForeignMemory::of_neighbour().copy(direction, pairings) }
}

/// # Safety
/// All blocks are mapped, and valid for the direction.
unsafe fn copy_all(direction: Direction, pairings: &[Pairing]) {
    for pairing in pairings {
        let (to, from) = pairing.ends(direction);
        // SAFETY: the caller vouches for the blocks.
        unsafe { ptr::copy(from, to, pairing.len) };
    }
}
