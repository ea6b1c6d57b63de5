//! Accumulates that are one atomic of the network's. Under the single-word hint, they take no lock.

use super::port::Port;
use super::task::{POSTS, Task};
use crate::data::Op;
use crate::network::Atomic;
use crate::protocol::Action;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, RemoteAddress, Work};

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

    pub fn post(self, port: &mut Port, link: &mut Link) {
        port.post(Work::atomic(self.op, self.width, self.words, self.at), self.done, link)
    }
}

/// Whether the network can do the task with one atomic, and no loop.
pub(super) fn is_one_atomic(task: &Task, base: &RemoteAddress, link: &Link) -> bool {
    let (action, len) = (task.transfer.action, task.transfer.remaining());
    let address = (base.address as usize).wrapping_add(task.bounds.start);
    task.bounds.len() == len && action.is_single_word(address, len) && !needs_loop(action, link)
}

fn needs_loop(action: Action, link: &Link) -> bool {
    let (Action::Accumulate(_, op) | Action::Fetch(_, op)) = action else { return false };
    matches!(op, Op::BitAnd | Op::BitOr | Op::BitXor) && !link.shared.has_bitwise_atomics
}

impl Words {
    pub fn new(ordered: bool) -> Self {
        Self { in_flight: 0, limit: if ordered { 1 } else { POSTS }, emulated: None }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.limit && self.emulated.is_none()
    }

    pub fn start(&mut self, task: Task, base: &RemoteAddress, port: &mut Port, link: &mut Link) {
        let (loops, word) = (needs_loop(task.transfer.action, link), Word::new(task, base));
        self.in_flight += 1;
        if !loops {
            return word.post(port, link);
        }
        port.post(self.emulated.insert(Bitwise { word, guess: 0 }).attempt(), Done::Bitwise, link)
    }

    /// Takes the word that an attempt found. Returns what its success means, or else tries again.
    pub fn observe(&mut self, found: u64, port: &mut Port, link: &mut Link) -> Option<Done> {
        let bitwise = self.emulated.as_mut()?;
        if std::mem::replace(&mut bitwise.guess, found) == found {
            return self.emulated.take().map(|bitwise| bitwise.word.done);
        }
        port.post(bitwise.attempt(), Done::Bitwise, link);
        None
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
