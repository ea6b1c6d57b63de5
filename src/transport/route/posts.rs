//! What has been handed to the network, and what each completion will mean.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use slab::Slab;

use super::staging::{SpareStaging, Staging};
use crate::data::{Lent, LentMut};
use crate::network::Atomic;
use crate::platform::RemoteKey;
use crate::protocol::Ticket;
use crate::protocol::chain;
use crate::transport::operation::Transfer;

/// An address in the target's registered memory, with the key to it.
#[derive(Clone)]
pub(super) struct RemoteAddress {
    pub address: u64,
    pub key: Rc<RemoteKey>,
}

impl RemoteAddress {
    pub fn add(&self, offset: usize) -> Self {
        Self { address: self.address + offset as u64, key: self.key.clone() }
    }
}

/// One operation for the network. It owns, or has been lent, all that the network will touch.
pub(super) enum Work {
    Put(Lent, RemoteAddress),
    Get(LentMut, RemoteAddress),
    PutStaged(Rc<Staging>, Range<usize>, RemoteAddress),
    GetStaged(Rc<Staging>, Range<usize>, RemoteAddress),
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

    pub fn atomic(op: Atomic, width: usize, words: [u64; 2], at: RemoteAddress) -> Self {
        Self::Atomic { op, width, words: Box::new(words.map(Cell::new)), at }
    }
}

/// What it means that a post has completed.
pub(super) enum Done {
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

pub(super) struct InFlight {
    pub channel: u32,
    pub work: Work,
    pub done: Done,
}

pub(in crate::transport) struct Finished {
    pub channel: u32,
    /// False for a worker flush, whose failure says nothing about the channel's peer.
    pub on_endpoint: bool,
    /// Whether it read or wrote a buffer of the program's.
    pub(super) was_lent: bool,
    pub(super) done: Done,
    /// What an atomic or a one-word get fetched.
    pub(super) value: u64,
}

/// The posts of all channels. A post's token is its index.
#[derive(Default)]
pub(in crate::transport) struct Posts {
    pub(super) pending: Slab<InFlight>,
    /// Channels with work that a worker flush would wait for.
    pub(super) active_channels: usize,
    pub(super) worker_flush_in_flight: bool,
    pub(super) spare_staging: SpareStaging,
}

impl Posts {
    pub fn finish(&mut self, token: u64) -> Option<Finished> {
        let InFlight { channel, work, done } = self.pending.try_remove(token as usize)?;
        let on_endpoint = !matches!(work, Work::FlushWorker);
        self.worker_flush_in_flight &= on_endpoint;
        let was_lent = work.is_lent();
        let value = match work {
            Work::GetWord(word, _) => u64::from_ne_bytes(word.map(Cell::into_inner)),
            Work::Atomic { words, .. } => words[1].get(),
            _ => 0,
        };
        Some(Finished { channel, on_endpoint, was_lent, done, value })
    }
}
