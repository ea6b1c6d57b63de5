//! What is handed to the network, and what each completion will mean.

use std::cell::Cell;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use super::packet::{Packet, Position};
use super::staging::Staging;
use crate::data::{Lent, LentMut};
use crate::error::Error;
use crate::network::Atomic;
use crate::platform::RemoteKey;
use crate::protocol::Ticket;
use crate::protocol::chain;
use crate::transport::operation::Transfer;

/// Opens a target's registered memory. The worker unpacks it on first use.
pub(in crate::transport) struct Key {
    pub packed: Box<[u8]>,
    pub unpacked: OnceCell<RemoteKey>,
}

impl Key {
    pub fn new(packed: &[u8]) -> Arc<Self> {
        Arc::new(Self { packed: packed.into(), unpacked: OnceCell::new() })
    }
}

/// An address in the target's registered memory, with the key to it.
#[derive(Clone)]
pub(in crate::transport) struct RemoteAddress {
    pub address: u64,
    pub key: Arc<Key>,
}

impl RemoteAddress {
    pub fn add(&self, offset: usize) -> Self {
        Self { address: self.address + offset as u64, key: self.key.clone() }
    }
}

/// One operation for the network. It owns, or has been lent, all that the network will touch.
pub(in crate::transport) enum Work {
    Put(Lent, RemoteAddress),
    Get(LentMut, RemoteAddress),
    PutStaged(Arc<Staging>, Range<usize>, RemoteAddress),
    GetStaged(Arc<Staging>, Range<usize>, RemoteAddress),
    /// Reads a word that the target's CPU writes, which an atomic must not touch.
    GetWord(Box<[Cell<u8>; 8]>, RemoteAddress),
    /// The words are the operand, and the reply going in.
    Atomic {
        op: Atomic,
        width: usize,
        words: Box<[Cell<u64>; 2]>,
        at: RemoteAddress,
    },
    FlushEndpoint,
    FlushWorker,
}

impl Work {
    pub fn is_lent(&self) -> bool {
        matches!(self, Self::Put(..) | Self::Get(..))
    }

    pub fn is_on_endpoint(&self) -> bool {
        !matches!(self, Self::FlushWorker)
    }

    pub fn atomic(op: Atomic, width: usize, words: [u64; 2], at: RemoteAddress) -> Self {
        Self::Atomic { op, width, words: Box::new(words.map(Cell::new)), at }
    }
}

/// What it means that a post has completed.
#[derive(Default)]
pub(in crate::transport) enum Done {
    #[default]
    Nothing,
    Data(Ticket),
    /// A single-word atomic of this width, whose old value goes to the transfer's result.
    Word(Ticket, Box<Transfer>, usize),
    /// One attempt at an emulated bitwise atomic.
    Bitwise,
    RegionLock,
    /// The target's generation was read after the tickets up to `covers` were issued.
    Generation {
        covers: Ticket,
    },
    ChainLock,
    Chain(chain::Event),
    /// A generation of flushes.
    Flush(u64),
    /// A generation of the atomics that replace flushes for requests.
    Probe(u64),
}

pub(in crate::transport) enum Post {
    Message(Packet),
    Work { channel: u32, work: Work, done: Done },
}

/// Says that the network, or a carrier, needs something no longer.
pub(in crate::transport) enum Receipt {
    /// With the message's buffer, for reuse.
    Message(Position, Vec<u8>),
    Work(Finished),
    /// The network has failed the peer. It comes before the receipts of what was lost.
    Failure(Error),
}

pub(in crate::transport) struct Finished {
    pub channel: u32,
    /// False for a worker flush, whose failure says nothing about the channel's peer.
    pub on_endpoint: bool,
    /// Whether it read or wrote a buffer of the program's.
    pub was_lent: bool,
    pub done: Done,
    /// What an atomic or a one-word get fetched.
    pub value: u64,
}

impl Receipt {
    pub fn for_packet(packet: Packet) -> Self {
        Self::Message(packet.position, packet.bytes)
    }
}

impl Post {
    /// A worker flush clears `worker_flush_in_flight`.
    pub fn finish(self, worker_flush_in_flight: &AtomicBool) -> Receipt {
        match self {
            Self::Message(packet) => Receipt::for_packet(packet),
            mut post => post.write_off(worker_flush_in_flight),
        }
    }

    /// As [`Self::finish`], but keeps the memory that it owns, which the network may still touch.
    pub fn write_off(&mut self, worker_flush_in_flight: &AtomicBool) -> Receipt {
        let (channel, work, done) = match self {
            Self::Message(packet) => return Receipt::Message(packet.position, Vec::new()),
            Self::Work { channel, work, done } => (*channel, work, mem::take(done)),
        };
        let (on_endpoint, was_lent) = (work.is_on_endpoint(), work.is_lent());
        if !on_endpoint {
            worker_flush_in_flight.store(false, Relaxed);
        }
        let value = match work {
            Work::GetWord(word, _) => u64::from_ne_bytes(word.each_ref().map(Cell::get)),
            Work::Atomic { words, .. } => words[1].get(),
            _ => 0,
        };
        Receipt::Work(Finished { channel, on_endpoint, was_lent, done, value })
    }
}
