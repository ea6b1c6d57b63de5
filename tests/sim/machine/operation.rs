//! What a posted operation does to memory, and the checks that go with each touch.

use std::fmt;

use super::trace::Address;
use super::{heap, scheduler};
use crate::network::Atomic;

/// A place in a peer's registered memory.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: *mut u8,
    pub registration: usize,
    /// The origin's key, which is a block of its heap for as long as it lives.
    pub key: *const u8,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Send { header: (*const u8, usize), payload: (*const u8, usize) },
    Put { from: *const u8, len: usize, to: Remote },
    Get { into: *mut u8, len: usize, from: Remote },
    Atomic { op: Atomic, width: usize, operand: *const u8, reply: *mut u8, at: Remote },
    Flush,
}

impl Operation {
    /// The bytes that it carries, one way or the other.
    pub fn len(&self) -> usize {
        match *self {
            Self::Send { header, payload } => header.1 + payload.1,
            Self::Put { len, .. } | Self::Get { len, .. } => len,
            Self::Atomic { width, .. } => width,
            Self::Flush => 0,
        }
    }

    pub fn remote(&self) -> Option<Remote> {
        match *self {
            Self::Put { to: remote, .. }
            | Self::Get { from: remote, .. }
            | Self::Atomic { at: remote, .. } => Some(remote),
            Self::Send { .. } | Self::Flush => None,
        }
    }

    /// What leaves the origin's memory.
    pub fn load(&self, origin: usize) -> Vec<u8> {
        self.check_key(origin);
        let read = |(start, len)| self.read(origin, start, len);
        match *self {
            Self::Send { header, payload } => [read(header), read(payload)].concat(),
            Self::Put { from, len, .. } => read((from, len)).to_vec(),
            Self::Atomic { width, operand, reply, .. } => {
                [read((operand, width)), read((reply, width))].concat()
            }
            Self::Get { .. } | Self::Flush => Vec::new(),
        }
    }

    /// Reads at the target what goes back to the origin.
    pub fn fetch(&self, target: usize) -> Vec<u8> {
        match *self {
            Self::Get { from: at, len, .. } | Self::Atomic { at, width: len, .. } => {
                self.read(target, at.address, len).to_vec()
            }
            _ => Vec::new(),
        }
    }

    /// Writes at the target, given what was [loaded](Self::load) and [fetched](Self::fetch).
    pub fn apply(&self, target: usize, loaded: &[u8], fetched: &[u8]) {
        match *self {
            Self::Put { to, .. } => self.write(target, to.address, loaded),
            Self::Atomic { op, width, at, .. } if fetched.len() == width => {
                let (old, operand) = (word(fetched), word(&loaded[..width]));
                let new = match op {
                    Atomic::Add => old.wrapping_add(operand),
                    Atomic::And => old & operand,
                    Atomic::Or => old | operand,
                    Atomic::Xor => old ^ operand,
                    Atomic::Swap => operand,
                    Atomic::CompareSwap if old == operand => word(&loaded[width..]),
                    Atomic::CompareSwap => old,
                };
                scheduler::log!("{self} makes {new:#x} of {old:#x}");
                self.write(target, at.address, &new.to_le_bytes()[..width]);
            }
            _ => {}
        }
    }

    /// Writes at the origin what was fetched.
    pub fn store(&self, origin: usize, fetched: &[u8]) {
        if let Self::Get { into, .. } | Self::Atomic { reply: into, .. } = *self {
            self.check_key(origin);
            self.write(origin, into, fetched);
        }
    }

    fn check_key(&self, origin: usize) {
        if self.remote().is_some_and(|remote| !heap::is_live(remote.key, 1)) {
            scheduler::fail(format_args!("rank {origin} has dropped the key of a pending {self}"));
        }
    }

    fn may_touch(&self, rank: usize, start: *const u8, len: usize) -> bool {
        let is_live = heap::is_live(start, len);
        if !is_live {
            scheduler::fail(format_args!("{self} touches memory that rank {rank} has freed"));
        }
        is_live && len > 0
    }

    fn read(&self, rank: usize, start: *const u8, len: usize) -> &[u8] {
        if !self.may_touch(rank, start, len) {
            return &[];
        }
        // SAFETY: the bytes are live, and no thread runs while the network copies them.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    fn write(&self, rank: usize, start: *mut u8, bytes: &[u8]) {
        if self.may_touch(rank, start, bytes.len()) {
            // SAFETY: the range is live, and was posted or registered to be written.
            unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Records an atomic update of `word`, which must always come from the same side.
pub fn check_atomic(word: *const u8, by_adapter: bool) {
    if !heap::record_atomic(word, by_adapter) {
        scheduler::fail(format_args!("CPU and adapter atomics share {}", Address(word)));
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (len, at) = (self.len(), |remote: &Remote| Address(remote.address));
        match self {
            Self::Send { .. } => write!(formatter, "message of {len} bytes"),
            Self::Put { to, .. } => write!(formatter, "put of {len} bytes to {}", at(to)),
            Self::Get { from, .. } => write!(formatter, "get of {len} bytes from {}", at(from)),
            Self::Atomic { op, at: word, .. } => write!(formatter, "{op:?} on {}", at(word)),
            Self::Flush => write!(formatter, "flush"),
        }
    }
}
