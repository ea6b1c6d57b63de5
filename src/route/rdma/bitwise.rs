//! A bitwise atomic as a loop of compare-and-swaps, for a UCX whose own cannot be trusted.

use super::port::{Done, Port, Remote};
use crate::data::Op;
use crate::error::Result;
use crate::network::Atomic;
use crate::protocol::{Action, Ticket};
use crate::route::Network;
use crate::route::transfer::Transfer;

pub(super) struct Bitwise {
    combine: Combine,
    operand: u64,
    /// What the word is believed to hold.
    guess: u64,
    in_flight: bool,
    remote: Remote,
    offset: usize,
    width: usize,
    done: Done,
}

type Combine = fn(u64, u64) -> u64;

impl Bitwise {
    /// Takes over `transfer`, which is of one word, if its reduction is a bitwise one.
    pub fn take(ticket: Ticket, transfer: &mut Transfer, remote: &Remote) -> Option<Self> {
        let (Action::Accumulate(_, op) | Action::Fetch(_, op)) = transfer.action else {
            return None;
        };
        let combine: Combine = match op {
            Op::BitAnd => |a, b| a & b,
            Op::BitOr => |a, b| a | b,
            Op::BitXor => |a, b| a ^ b,
            _ => return None,
        };
        let (offset, width) = transfer.next_block(usize::MAX)?;
        let mut operand = 0u64;
        // SAFETY: the origin is one word of at most 8 bytes.
        unsafe { transfer.origin.read((&raw mut operand).cast(), width) };
        let (remote, done) = (remote.clone(), Done::word(ticket, transfer, width));
        Some(Self { combine, operand, guess: 0, in_flight: false, remote, offset, width, done })
    }

    /// Posts the next attempt, unless one is in flight.
    pub fn step(&mut self, port: &mut Port, network: &mut Network) -> Result<()> {
        if std::mem::replace(&mut self.in_flight, true) {
            return Ok(());
        }
        let words = [self.guess, (self.combine)(self.guess, self.operand)];
        let place = (&self.remote, self.offset);
        port.atomic(Atomic::CompareSwap, self.width, words, place, Done::Bitwise, network)
    }

    /// Takes the word that an attempt found. True if that attempt succeeded.
    pub fn observe(&mut self, found: u64) -> bool {
        self.in_flight = false;
        std::mem::replace(&mut self.guess, found) == found
    }

    /// What its success means.
    pub fn into_done(self) -> Done {
        self.done
    }
}
