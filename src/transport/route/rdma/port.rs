//! Hands one channel's work to the network, and queues what has finished.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::error::Result;
use crate::network::{Atomic, Network, Post, Posted};
use crate::platform::{Endpoint, RemoteKey};
use crate::protocol::lock::WordOp;
use crate::transport::route::posts::{Done, Finished, Pending, RemoteAddress, Work};
use crate::transport::route::sender::Sender;

pub(super) struct Port {
    channel: u32,
    endpoint: Rc<Endpoint>,
    control: RemoteAddress,
    finished: VecDeque<Finished>,
    in_flight: usize,
    posted: u64,
}

impl Port {
    /// `control` is where the region's control words are.
    pub fn new(channel: u32, endpoint: Rc<Endpoint>, control: RemoteAddress) -> Self {
        Self { channel, endpoint, control, finished: VecDeque::new(), in_flight: 0, posted: 0 }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How many posts there have been.
    pub fn posted(&self) -> u64 {
        self.posted
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight > 0 || self.has_finished()
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn accept(&mut self, finished: Finished) {
        self.in_flight -= usize::from(finished.on_endpoint);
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

    pub fn post(&mut self, work: Work, done: Done, sender: &mut Sender) -> Result<()> {
        let (posts, network) = (&mut sender.posts, &sender.outbox.peers.network);
        let token = posts.pending.insert(Pending { channel: self.channel, work, done });
        let posted = match describe(&posts.pending[token].work) {
            // SAFETY: the work is kept until it completes. It owns its key and its words, and
            // holds the ticket of any buffer that it was lent. Its range passed the origin's checks.
            Some(post) => unsafe { network.post(&self.endpoint, post, token as u64) },
            None => network.flush_all(token as u64).unwrap_or_else(|| {
                Posted::Failed(crate::error::error!(Transport, "there is no worker flush"))
            }),
        };
        self.posted += 1;
        match (posted, &posts.pending[token].work) {
            (Posted::Pending, Work::FlushWorker) => posts.worker_flush_in_flight = true,
            (Posted::Pending, _) => self.in_flight += 1,
            (Posted::Done, _) => self.finished.extend(posts.finish(token as u64)),
            (Posted::Failed(cause), _) => {
                posts.finish(token as u64);
                return Err(cause);
            }
        }
        Ok(())
    }
}

/// The work in the network's terms, unless it is not on one endpoint.
fn describe(work: &Work) -> Option<Post<'_, RemoteKey>> {
    fn put(from: *mut u8, len: usize, to: &RemoteAddress) -> Post<'_, RemoteKey> {
        Post::Put { from, len, to: to.address, key: &to.key }
    }
    fn get(into: *mut u8, len: usize, from: &RemoteAddress) -> Post<'_, RemoteKey> {
        Post::Get { into, len, from: from.address, key: &from.key }
    }
    let start = |bytes: &[Cell<u8>]| bytes.as_ptr().cast_mut().cast();
    Some(match work {
        Work::Put(from, to) => put(from.start(), from.len(), to),
        Work::Get(into, from) => get(into.start(), into.len(), from),
        Work::PutStaged(staging, part, to) => put(start(&staging[part.clone()]), part.len(), to),
        Work::GetStaged(staging, part, from) => {
            get(start(&staging[part.clone()]), part.len(), from)
        }
        Work::GetWord(into, from) => get(into.as_ptr().cast(), size_of::<u64>(), from),
        &Work::Atomic { op, width, ref words, ref at } => {
            let (operand, reply) = (words[0].as_ptr().cast(), words[1].as_ptr().cast());
            Post::Atomic { op, width, operand, reply, at: at.address, key: &at.key }
        }
        Work::FlushEndpoint => Post::Flush,
        Work::FlushWorker => return None,
    })
}
