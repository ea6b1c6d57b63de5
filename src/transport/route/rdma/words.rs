//! Accumulates that are one atomic of the network's. Under the single-word hint, they take no lock.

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
    word: Word,
    /// What the word is believed to hold.
    guess: u64,
}

/// A task on one word, in the network's terms.
pub(super) struct Word {
    op: Atomic,
    width: usize,
    words: [u64; 2],
    at: RemoteAddress,
    done: Done,
}

impl Word {
    pub fn new(task: Task, base: &RemoteAddress) -> Self {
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
        Self { op, width, words, at, done }
    }

    pub fn post(self, port: &mut Port, sender: &mut Sender) -> Result<()> {
        port.post(Work::atomic(self.op, self.width, self.words, self.at), self.done, sender)
    }
}

/// Whether the network can do the task with one atomic, and no loop.
pub(super) fn is_one_atomic(task: &Task, base: &RemoteAddress, sender: &Sender) -> bool {
    let (action, len) = (task.transfer.action, task.transfer.remaining());
    let address = (base.address as usize).wrapping_add(task.bounds.start);
    task.bounds.len() == len && action.is_single_word(address, len) && !needs_loop(action, sender)
}

fn needs_loop(action: Action, sender: &Sender) -> bool {
    let (Action::Accumulate(_, op) | Action::Fetch(_, op)) = action else { return false };
    matches!(op, Op::BitAnd | Op::BitOr | Op::BitXor)
        && !sender.outbox.peers.network.abilities().bitwise_atomics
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
        let (loops, word) = (needs_loop(task.transfer.action, sender), Word::new(task, base));
        self.in_flight += 1;
        if !loops {
            return word.post(port, sender);
        }
        port.post(self.emulated.insert(Bitwise { word, guess: 0 }).attempt(), Done::Bitwise, sender)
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
            return Ok(self.emulated.take().map(|bitwise| bitwise.word.done));
        }
        port.post(bitwise.attempt(), Done::Bitwise, sender).map(|()| None)
    }

    pub fn finish_one(&mut self) {
        self.in_flight -= 1;
    }
}

impl Bitwise {
    fn attempt(&self) -> Work {
        let Word { op, width, words: [operand, _], ref at, .. } = self.word;
        let new = match op {
            Atomic::And => self.guess & operand,
            Atomic::Or => self.guess | operand,
            _ => self.guess ^ operand,
        };
        Work::atomic(Atomic::CompareSwap, width, [self.guess, new], at.clone())
    }
}
