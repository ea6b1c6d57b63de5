//! Tracks operations whose parts complete in any order.

use std::collections::VecDeque;

use super::Ticket;

/// How far an operation has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Depth {
    /// The origin's buffers are free again, and fetched data has arrived.
    Local,
    /// Its effect is visible at the target, too.
    Remote,
}

/// For each unfinished operation, how many things it still waits for at each depth.
#[derive(Default)]
pub(crate) struct Ledger {
    /// The operations after `finished`.
    open: VecDeque<[u32; 2]>,
    finished: Ticket,
    released: Ticket,
}

impl Ledger {
    /// Opens an operation that waits for one thing at `depth`.
    pub fn open(&mut self, depth: Depth) -> Ticket {
        self.open.push_back([0; 2]);
        self.hold(self.last(), depth);
        self.advance();
        self.last()
    }

    /// Adds a thing to wait for. The operation must still be waiting at that depth or nearer.
    pub fn hold(&mut self, ticket: Ticket, depth: Depth) {
        self.open[(ticket - self.finished - 1) as usize][depth as usize] += 1;
    }

    pub fn release(&mut self, ticket: Ticket, depth: Depth) {
        self.open[(ticket - self.finished - 1) as usize][depth as usize] -= 1;
        self.advance();
    }

    fn advance(&mut self) {
        while self.released < self.last() && self.is_released(self.released + 1) {
            self.released += 1;
        }
        while self.open.front() == Some(&[0; 2]) {
            self.open.pop_front();
            self.finished += 1;
        }
    }

    pub fn last(&self) -> Ticket {
        self.finished + self.open.len() as u64
    }

    pub fn unfinished(&self) -> usize {
        self.open.len()
    }

    /// Whether this one operation is locally complete.
    pub fn is_released(&self, ticket: Ticket) -> bool {
        ticket <= self.finished
            || self.open[(ticket - self.finished - 1) as usize][Depth::Local as usize] == 0
    }

    /// The last ticket up to which every operation has reached `depth`.
    pub fn reached(&self, depth: Depth) -> Ticket {
        match depth {
            Depth::Local => self.released,
            Depth::Remote => self.finished,
        }
    }
}
