//! Hands one channel's work to the network, and queues what has finished.

use std::collections::VecDeque;

use crate::network::Atomic;
use crate::protocol::lock::WordOp;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, Finished, Post, RemoteAddress, Work};

pub(super) struct Port {
    channel: u32,
    control: RemoteAddress,
    finished: VecDeque<Finished>,
    in_flight: usize,
    /// Those of them that touch a buffer of the program's.
    lent: usize,
    posted: u64,
}

impl Port {
    /// `control` is where the region's control words are.
    pub fn new(channel: u32, control: RemoteAddress) -> Self {
        Self { channel, control, finished: VecDeque::new(), in_flight: 0, lent: 0, posted: 0 }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn holds_buffers(&self) -> bool {
        self.lent > 0
    }

    /// How many posts there have been.
    pub fn posted(&self) -> u64 {
        self.posted
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn accept(&mut self, finished: Finished) {
        self.in_flight -= usize::from(finished.on_endpoint);
        self.lent -= usize::from(finished.was_lent);
        self.finished.push_back(finished);
    }

    pub fn next_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    pub fn control_word(&self, word: usize) -> RemoteAddress {
        self.control.add(word * size_of::<u64>())
    }

    /// The atomic that does `op` to a control word.
    pub fn on_control_word(&self, word: usize, op: WordOp) -> Work {
        let (atomic, words) = match op {
            WordOp::Load => (Atomic::Add, [0, 0]),
            WordOp::Add(amount) => (Atomic::Add, [amount, 0]),
            WordOp::CompareSwap { expected, new } => (Atomic::CompareSwap, [expected, new]),
        };
        Work::atomic(atomic, size_of::<u64>(), words, self.control_word(word))
    }

    /// The work starts when the peer is let go.
    pub fn post(&mut self, work: Work, done: Done, link: &mut Link) {
        self.posted += 1;
        self.in_flight += usize::from(work.is_on_endpoint());
        self.lent += usize::from(work.is_lent());
        link.post(Post::Work { channel: self.channel, work, done });
    }
}
