//! Posts UCP operations for one channel, and remembers what each completion means.

use std::collections::VecDeque;
use std::rc::Rc;

use slab::Slab;

use super::completer::Flight;
use crate::data::Op;
use crate::error::Result;
use crate::network::{self, Atomic, Network as _, Posted};
use crate::platform::{Endpoint, RemoteKey};
use crate::protocol::chain::Event;
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::lock::WordOp;
use crate::protocol::{Action, Ticket};
use crate::route::transfer::Transfer;
use crate::route::{ChannelId, Network};

/// Registered memory of the target's. Offsets count from `base`.
#[derive(Clone)]
pub(super) struct Remote {
    pub base: u64,
    pub key: Rc<RemoteKey>,
}

/// What it means that a post has completed.
pub(super) enum Done {
    Nothing,
    Data(Ticket),
    /// A single-word atomic, whose old value goes to `result`.
    Word {
        ticket: Ticket,
        result: *mut u8,
        width: usize,
    },
    /// One attempt at an emulated bitwise atomic.
    Bitwise,
    WindowLock,
    /// The target's generation was read after the tickets up to `covers` were issued.
    Generation {
        covers: Ticket,
    },
    ChainLock,
    Chain(Event),
    Flush(Flight),
}

impl Done {
    /// For an atomic on the one word of `transfer`.
    pub fn word(ticket: Ticket, transfer: &mut Transfer, width: usize) -> Self {
        let (result, width) =
            transfer.result.next_block(width).unwrap_or((std::ptr::null_mut(), 0));
        Self::Word { ticket, result, width }
    }
}

pub(crate) struct Finished {
    pub channel: ChannelId,
    pub(super) done: Done,
    /// What an atomic or a one-word get fetched.
    pub(super) value: u64,
    through_port: bool,
}

struct Post {
    channel: ChannelId,
    done: Done,
    /// An atomic's operand and reply, at an address that does not move.
    words: Option<Box<[u64; 2]>>,
    /// Keeps the key alive, since a dynamic window may drop it meanwhile. A flush has none.
    _key: Option<Rc<RemoteKey>>,
    /// A worker flush is not an operation on the channel's endpoint.
    worker_flush: bool,
}

/// The posts of all channels. A post's token is its index.
#[derive(Default)]
pub(crate) struct Posts {
    pending: Slab<Post>,
    /// Channels with work that a worker flush would wait for.
    pub(super) active_channels: usize,
    pub(super) worker_flush_in_flight: bool,
    pub(super) spare_staging: Vec<Box<[u8]>>,
}

impl Posts {
    pub fn finish(&mut self, token: u64) -> Option<Finished> {
        let post = self.pending.try_remove(token as usize)?;
        self.worker_flush_in_flight &= !post.worker_flush;
        let value = post.words.map_or(0, |words| words[1]);
        Some(Finished {
            channel: post.channel,
            done: post.done,
            value,
            through_port: !post.worker_flush,
        })
    }
}

impl Finished {
    /// Whether a failure of this post says anything about the channel's target.
    pub fn concerns_target(&self) -> bool {
        self.through_port
    }
}

pub(super) struct Port {
    channel: ChannelId,
    pub endpoint: Rc<Endpoint>,
    control: Remote,
    finished: VecDeque<Finished>,
    in_flight: usize,
    posted: u64,
}

impl Port {
    pub fn new(channel: ChannelId, control: Remote, endpoint: Rc<Endpoint>) -> Self {
        Self { channel, endpoint, control, finished: VecDeque::new(), in_flight: 0, posted: 0 }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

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
        self.in_flight -= usize::from(finished.through_port);
        self.finished.push_back(finished);
    }

    pub fn next_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    /// Posts the next block of a put or get, which holds `ticket` until it completes.
    pub fn block(
        &mut self,
        ticket: Ticket,
        transfer: &mut Transfer,
        remote: &Remote,
        ledger: &mut Ledger,
        network: &mut Network,
    ) -> Result<()> {
        let Some((mut offset, mut left)) = transfer.next_block(usize::MAX) else { return Ok(()) };
        let action = transfer.action;
        let buffer =
            if action == Action::Put { &mut transfer.origin } else { &mut transfer.result };
        while left > 0
            && let Some((local, len)) = buffer.next_block(left)
        {
            ledger.hold(ticket, Depth::Local);
            // SAFETY: the caller's buffer stays valid while the ticket is held.
            unsafe { self.copy(action, local, len, remote, offset, Done::Data(ticket), network)? };
            (offset, left) = (offset + len, left - len);
        }
        Ok(())
    }

    /// Posts a put or a get.
    ///
    /// # Safety
    /// `local` stays valid for `len` bytes until completion.
    #[expect(clippy::too_many_arguments, reason = "one for each of UCP's")]
    pub unsafe fn copy(
        &mut self,
        action: Action,
        local: *mut u8,
        len: usize,
        remote: &Remote,
        offset: usize,
        done: Done,
        network: &mut Network,
    ) -> Result<()> {
        let address = remote.base + offset as u64;
        let key = &*remote.key;
        let post = match action {
            Action::Put => network::Post::Put { from: local, len, to: address, key },
            _ => network::Post::Get { into: local, len, from: address, key },
        };
        self.post(done, Some(remote), None, network, post)
    }

    /// Posts a transfer of one word as one atomic.
    pub fn word(
        &mut self,
        ticket: Ticket,
        transfer: &mut Transfer,
        remote: &Remote,
        network: &mut Network,
    ) -> Result<()> {
        let Some((offset, width)) = transfer.next_block(usize::MAX) else { return Ok(()) };
        let mut words = [0u64; 2];
        let (atomic, operands): (_, &[usize]) = match transfer.action {
            Action::Accumulate(_, op) | Action::Fetch(_, op) => match op {
                Op::Sum => (Atomic::Add, &[0]),
                Op::BitAnd => (Atomic::And, &[0]),
                Op::BitOr => (Atomic::Or, &[0]),
                Op::BitXor => (Atomic::Xor, &[0]),
                Op::Replace => (Atomic::Swap, &[0]),
                _ => (Atomic::Add, &[]),
            },
            // UCP takes the new value where it returns the old one.
            _ => (Atomic::CompareSwap, &[1, 0]),
        };
        for &index in operands {
            // SAFETY: the origin has one word for each operand, of at most 8 bytes.
            unsafe { transfer.origin.read((&raw mut words[index]).cast(), width) };
        }
        let done = Done::word(ticket, transfer, width);
        self.atomic(atomic, width, words, (remote, offset), done, network)
    }

    /// Posts an atomic on one of the target's control words.
    pub fn control(
        &mut self,
        word: usize,
        op: WordOp,
        done: Done,
        network: &mut Network,
    ) -> Result<()> {
        let (atomic, words) = match op {
            WordOp::Load => (Atomic::Add, [0, 0]),
            WordOp::Add(amount) => (Atomic::Add, [amount, 0]),
            WordOp::CompareSwap { expected, new } => (Atomic::CompareSwap, [expected, new]),
        };
        self.atomic(atomic, 8, words, (&self.control.clone(), 8 * word), done, network)
    }

    /// Reads a control word that the target's CPU writes, which an atomic must not touch.
    pub fn read_control(&mut self, word: usize, done: Done, network: &mut Network) -> Result<()> {
        let (remote, mut words) = (self.control.clone(), Box::new([0u64; 2]));
        let into = (&raw mut words[1]).cast();
        let post = network::Post::Get {
            into,
            len: 8,
            from: remote.base + 8 * word as u64,
            key: &*remote.key,
        };
        self.post(done, Some(&remote), Some(words), network, post)
    }

    pub fn flush_endpoint(&mut self, done: Done, network: &mut Network) -> Result<()> {
        network.outbox.stats.endpoint_flushes += 1;
        self.post(done, None, None, network, network::Post::Flush)
    }

    /// False if UCX lacks or refuses the call.
    pub fn flush_worker(&mut self, done: Done, network: &mut Network) -> bool {
        let post =
            Post { channel: self.channel, done, words: None, _key: None, worker_flush: true };
        let token = network.posts.pending.insert(post) as u64;
        match network.outbox.worker.flush_all(token) {
            Some(Posted::Pending) => network.posts.worker_flush_in_flight = true,
            Some(Posted::Done) => self.finished.extend(network.posts.finish(token)),
            Some(Posted::Failed(_)) | None => return network.posts.finish(token).is_none(),
        }
        network.outbox.stats.worker_flushes += 1;
        true
    }

    /// Posts an atomic, with its operand and its reply buffer starting as `words`.
    pub fn atomic(
        &mut self,
        atomic: Atomic,
        width: usize,
        words: [u64; 2],
        (remote, offset): (&Remote, usize),
        done: Done,
        network: &mut Network,
    ) -> Result<()> {
        let mut words = Box::new(words);
        let (operand, reply) = ((&raw const words[0]).cast(), (&raw mut words[1]).cast());
        let (at, key) = (remote.base + offset as u64, &*remote.key);
        let post = network::Post::Atomic { op: atomic, width, operand, reply, at, key };
        self.post(done, Some(remote), Some(words), network, post)
    }

    fn post(
        &mut self,
        done: Done,
        remote: Option<&Remote>,
        words: Option<Box<[u64; 2]>>,
        network: &mut Network,
        operation: network::Post<RemoteKey>,
    ) -> Result<()> {
        let post = Post {
            channel: self.channel,
            done,
            words,
            _key: remote.map(|remote| remote.key.clone()),
            worker_flush: false,
        };
        let token = network.posts.pending.insert(post) as u64;
        self.posted += 1;
        // SAFETY: the post owns its words and its key, and `copy`'s caller keeps its buffer valid.
        match unsafe { network.outbox.worker.post(&self.endpoint, operation, token) } {
            Posted::Pending => self.in_flight += 1,
            Posted::Done => self.finished.extend(network.posts.finish(token)),
            Posted::Failed(cause) => {
                network.posts.finish(token);
                return Err(cause);
            }
        }
        Ok(())
    }
}
