//! Accumulates under the single-word hint, each of which is one atomic of the network's.

use super::port::Port;
use super::task::{POSTS, Task};
use crate::data::Op;
use crate::error::Result;
use crate::network::{Atomic, Network};
use crate::protocol::Action;
use crate::transport::route::posts::{Done, RemoteAddress, Work};
use crate::transport::route::sender::Sender;

pub(super) struct Words {
    in_flight: usize,
    limit: usize,
    emulated: Option<Bitwise>,
}

/// A bitwise atomic as a loop of compare-and-swaps, for a network whose own cannot be trusted.
struct Bitwise {
    op: Atomic,
    operand: u64,
    /// What the word is believed to hold.
    guess: u64,
    at: RemoteAddress,
    width: usize,
    done: Done,
}

impl Words {
    pub fn new(ordered: bool) -> Self {
        Self { in_flight: 0, limit: if ordered { 1 } else { POSTS }, emulated: None }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.limit && self.emulated.is_none()
    }

    pub fn start(
        &mut self,
        task: Task,
        base: &RemoteAddress,
        port: &mut Port,
        sender: &mut Sender,
    ) -> Result<()> {
        let Task { ticket, mut transfer, .. } = task;
        let (offset, width) = transfer.next_block(usize::MAX).expect("a task is not empty");
        let (op, operands): (_, &[usize]) = match transfer.action {
            Action::Accumulate(_, op) | Action::Fetch(_, op) => match op {
                Op::Sum => (Atomic::Add, &[0]),
                Op::BitAnd => (Atomic::And, &[0]),
                Op::BitOr => (Atomic::Or, &[0]),
                Op::BitXor => (Atomic::Xor, &[0]),
                Op::Replace => (Atomic::Swap, &[0]),
                _ => (Atomic::Add, &[]),
            },
            // The network takes the new value where it returns the old one.
            _ => (Atomic::CompareSwap, &[1, 0]),
        };
        let mut words = [0u64; 2];
        for &index in operands {
            transfer.origin.read((&mut bytemuck::bytes_of_mut(&mut words[index])[..width]).into());
        }
        let (at, done) = (base.add(offset), Done::Word(ticket, transfer, width));
        self.in_flight += 1;
        if matches!(op, Atomic::And | Atomic::Or | Atomic::Xor)
            && !sender.outbox.peers.network.abilities().bitwise_atomics
        {
            let bitwise = Bitwise { op, operand: words[0], guess: 0, at, width, done };
            return port.post(self.emulated.insert(bitwise).attempt(), Done::Bitwise, sender);
        }
        port.post(Work::atomic(op, width, words, at), done, sender)
    }

    /// Takes the word that an attempt found. Returns what its success means, or else tries again.
    pub fn observe(
        &mut self,
        found: u64,
        port: &mut Port,
        sender: &mut Sender,
    ) -> Result<Option<Done>> {
        let Some(bitwise) = &mut self.emulated else { return Ok(None) };
        if std::mem::replace(&mut bitwise.guess, found) == found {
            return Ok(self.emulated.take().map(|bitwise| bitwise.done));
        }
        port.post(bitwise.attempt(), Done::Bitwise, sender).map(|()| None)
    }

    pub fn finish_one(&mut self) {
        self.in_flight -= 1;
    }
}

impl Bitwise {
    fn attempt(&self) -> Work {
        let new = match self.op {
            Atomic::And => self.guess & self.operand,
            Atomic::Or => self.guess | self.operand,
            _ => self.guess ^ self.operand,
        };
        Work::atomic(Atomic::CompareSwap, self.width, [self.guess, new], self.at.clone())
    }
}
