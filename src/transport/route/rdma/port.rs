//! Hands one channel's work to the network, and queues what has finished.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::data::{Span, SpanMut};
use crate::error::{Result, error};
use crate::network::{Atomic, Network, Post, Posted};
use crate::platform::{Endpoint, Net, Registration, RemoteKey};
use crate::protocol::lock::WordOp;
use crate::transport::route::posts::{Done, Finished, InFlight, RemoteAddress, Work};
use crate::transport::route::sender::Sender;
use crate::transport::route::staging::Staging;

pub(super) struct Port {
    channel: u32,
    endpoint: Rc<Endpoint>,
    control: RemoteAddress,
    finished: VecDeque<Finished>,
    in_flight: usize,
    /// Those of them that touch a buffer of the program's.
    lent: usize,
    posted: u64,
}

impl Port {
    /// `control` is where the region's control words are.
    pub fn new(channel: u32, endpoint: Rc<Endpoint>, control: RemoteAddress) -> Self {
        Self {
            channel,
            endpoint,
            control,
            finished: VecDeque::new(),
            in_flight: 0,
            lent: 0,
            posted: 0,
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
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

    pub fn post(&mut self, work: Work, done: Done, sender: &mut Sender) -> Result<()> {
        let (posts, network) = (&mut sender.posts, &sender.outbox.peers.network);
        let token = posts.pending.insert(InFlight { channel: self.channel, work, done });
        let posted = match describe(&posts.pending[token].work) {
            // SAFETY: the work is kept until it completes. It owns its key and its words, and
            // holds the ticket of any buffer that it was lent. Its range passed the origin's checks.
            Some(post) => unsafe { network.post(&self.endpoint, post, token as u64) },
            None => network
                .flush_all(token as u64)
                .unwrap_or_else(|| Posted::Failed(error!(Transport, "there is no worker flush"))),
        };
        self.posted += 1;
        match (posted, &posts.pending[token].work) {
            (Posted::Pending, Work::FlushWorker) => posts.worker_flush_in_flight = true,
            (Posted::Pending, work) => {
                self.in_flight += 1;
                self.lent += usize::from(work.is_lent());
            }
            (Posted::Done, _) => self.finished.extend(posts.finish(token as u64)),
            (Posted::Failed(cause), _) => {
                posts.finish(token as u64);
                return Err(cause);
            }
        }
        Ok(())
    }
}

/// A buffer for the chain, registered if the system allows.
pub(super) fn new_staging(len: usize, network: &Net) -> Staging {
    let bytes: Vec<Cell<u8>> = bytemuck::zeroed_vec(len);
    // SAFETY: the vector never grows, and is dropped after its registration.
    let registration = unsafe { network.register(SpanMut::from(&bytes[..]).start(), len) }.ok();
    Staging { registration, bytes }
}

/// The work in the network's terms, unless it is not on one endpoint.
fn describe(work: &Work) -> Option<Post<'_, RemoteKey, Registration>> {
    type Described<'a> = Post<'a, RemoteKey, Registration>;
    fn put<'a>(
        from: Span,
        to: &'a RemoteAddress,
        registered: Option<&'a Registration>,
    ) -> Described<'a> {
        Post::Put { from: from.start(), len: from.len(), to: to.address, key: &to.key, registered }
    }
    fn get<'a>(
        into: SpanMut,
        from: &'a RemoteAddress,
        registered: Option<&'a Registration>,
    ) -> Described<'a> {
        Post::Get {
            into: into.start(),
            len: into.len(),
            from: from.address,
            key: &from.key,
            registered,
        }
    }
    Some(match work {
        Work::Put(from, to) => put(*from, to, None),
        Work::Get(into, from) => get(*into, from, None),
        Work::PutStaged(staging, part, to) => put(
            SpanMut::from(&staging.bytes[part.clone()]).read_only(),
            to,
            staging.registration.as_ref(),
        ),
        Work::GetStaged(staging, part, from) => {
            get(staging.bytes[part.clone()].into(), from, staging.registration.as_ref())
        }
        Work::GetWord(into, from) => get(into[..].into(), from, None),
        &Work::Atomic { op, width, ref words, ref at } => {
            let (operand, reply) = (words[0].as_ptr().cast(), words[1].as_ptr().cast());
            Post::Atomic { op, width, operand, reply, at: at.address, key: &at.key }
        }
        Work::FlushEndpoint => Post::Flush,
        Work::FlushWorker => return None,
    })
}
