//! The network, which one thread at a time may drive: endpoints, posts and arriving messages.
//!
//! It makes system calls, so a thread that finds it taken leaves its work for the next round.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::link::posts::{Done, Post, Receipt, RemoteAddress, Work};
use super::link::staging::Staging;
use super::link::{Batch, Envelope, Shared};
use super::roster::Roster;
use crate::data::{Span, SpanMut};
use crate::error::{Error, Result, error};
use crate::network::{self, Event, Network, PeerId, Posted};
use crate::platform::{Endpoint, Net, Registration, RemoteKey};
use crate::protocol::frame::Reader;

/// The completion token of an endpoint's last flush. That of a post is its index.
const LAST_FLUSH: u64 = 1 << 62;

pub(super) struct Worker {
    pub network: Net,
    pub roster: Roster,
    shared: Arc<Shared>,
    /// Made on first use. `None` after a failure, until the peer is disconnected.
    endpoints: FxHashMap<PeerId, Option<Endpoint>>,
    /// Each with its peer, or with none once it has been written off.
    pending: Slab<(Option<PeerId>, Post)>,
    /// By sender, the number of the message that is due.
    due: FxHashMap<PeerId, u32>,
    early: FxHashMap<(PeerId, u32), Vec<u8>>,
    /// The endpoints whose last flush is under way.
    pub last_flushes: usize,
}

// SAFETY: a post may be touched by any one thread at a time, until it has finished.
unsafe impl Send for Worker {}

impl Worker {
    pub fn new(network: Net, shared: Arc<Shared>) -> Self {
        let (roster, endpoints, pending, due, early, last_flushes) = Default::default();
        Self { network, roster, shared, endpoints, pending, due, early, last_flushes }
    }

    /// Posts all that a batch has for the network. Without an address, the roster has the peer's.
    pub fn post_all(&mut self, (peer, address): (PeerId, Option<&[u8]>), batch: &mut Batch) {
        let Self { network, roster, shared, endpoints, pending, .. } = self;
        let endpoint = endpoints.entry(peer).or_insert_with(|| {
            let connected = network.connect(address.unwrap_or(roster.address(peer)), peer);
            connected.map_err(|cause| batch.receipts.push(Receipt::Failure(cause))).ok()
        });
        while let Some(post) = batch.posts.pop_front() {
            let token = pending.insert((Some(peer), post));
            let start =
                |endpoint| start(network, endpoint, &pending[token].1, token as u64, shared);
            let outcome = match endpoint.as_ref().map(start) {
                Some(Ok(Posted::Pending)) => continue,
                Some(Ok(Posted::Done)) => Ok(()),
                Some(Ok(Posted::Failed(cause)) | Err(cause)) => Err(cause),
                None => Err(error!(Transport, "its endpoint has been closed")),
            };
            let post = pending.remove(token).1;
            receipts_for(post, outcome, shared).for_each(|receipt| {
                // What follows must not start, since it may rest on what has failed.
                endpoint.take_if(|_| matches!(receipt, Receipt::Failure(_)));
                batch.receipts.push(receipt);
            });
        }
    }

    /// Drives the network, and hands over this job's messages in the order of each sender's.
    pub fn receive(&mut self, mut deliver: impl FnMut(PeerId, Reader)) -> bool {
        self.network.poll(&mut |head, payload| {
            let Some((envelope, front)) = head.split_at_checked(size_of::<Envelope>()) else {
                return;
            };
            let Envelope { job, from, sequence } = bytemuck::pod_read_unaligned(envelope);
            if job != self.shared.job || from >= self.roster.len() {
                return;
            }
            let (from, due) = (PeerId(from), self.due.entry(PeerId(from)).or_default());
            let [front, back] = if front.is_empty() { [payload, &[]] } else { [front, payload] };
            if sequence != *due {
                self.early.insert((from, sequence), [front, back].concat());
                return;
            }
            deliver(from, Reader::new(front, back));
            *due = due.wrapping_add(1);
            while !self.early.is_empty()
                && let Some(frame) = self.early.remove(&(from, *due))
            {
                deliver(from, Reader::new(&frame, &[]));
                *due = due.wrapping_add(1);
            }
        })
    }

    /// Hands over what has become of posts and peers. True if there was anything.
    pub fn take_receipts(&mut self, mut take: impl FnMut(PeerId, Receipt)) -> bool {
        let mut has_any = false;
        while let Some(event) = self.network.next_event() {
            has_any = true;
            match event {
                Event::Completed { token: LAST_FLUSH, .. } => self.last_flushes -= 1,
                Event::Completed { token, status } => {
                    if let Some((Some(peer), post)) = self.pending.try_remove(token as usize) {
                        receipts_for(post, status, &self.shared).for_each(|each| take(peer, each));
                    }
                }
                Event::Failed { peer, cause } => {
                    take(peer, Receipt::Failure(cause));
                    self.disconnect(peer);
                    self.write_off(peer).into_iter().for_each(|receipt| take(peer, receipt));
                }
            }
        }
        has_any
    }

    /// Drops a peer's endpoint. True if the network still has some of its posts.
    pub fn disconnect(&mut self, peer: PeerId) -> bool {
        self.endpoints.remove(&peer);
        self.early.retain(|(from, _), _| *from != peer);
        self.has_posts(peer)
    }

    pub fn has_posts(&self, peer: PeerId) -> bool {
        self.pending.iter().any(|(_, (owner, _))| *owner == Some(peer))
    }

    /// Takes a peer's posts for finished, since the network may never say so.
    pub fn write_off(&mut self, peer: PeerId) -> Vec<Receipt> {
        let posts = self.pending.iter_mut().filter_map(|(_, (owner, post))| {
            owner.take_if(|owner| *owner == peer)?;
            Some(post.write_off(&self.shared.worker_flush_in_flight))
        });
        posts.collect()
    }

    /// Starts to flush every endpoint, which needs the peers to make progress.
    pub fn flush_endpoints(&mut self) {
        // SAFETY: the endpoints are this network's, and a flush has no buffers.
        let flush = |to| unsafe { self.network.post(to, network::Post::Flush, LAST_FLUSH) };
        let flushes = self.endpoints.values().flatten().map(flush);
        self.last_flushes = flushes.filter(|posted| matches!(posted, Posted::Pending)).count();
    }
}

/// A failure comes first, or the channel's next step would take the post for a success.
fn receipts_for(
    mut post: Post,
    outcome: Result<()>,
    shared: &Shared,
) -> impl Iterator<Item = Receipt> + use<> {
    let mut failure = outcome.err();
    // A failed worker flush proves nothing either way, and an endpoint flush stands in.
    if let Post::Work { work: Work::FlushWorker, done, .. } = &mut post
        && failure.take().is_some()
    {
        *done = Done::Nothing;
    }
    failure.map(Receipt::Failure).into_iter().chain([post.finish(&shared.worker_flush_in_flight)])
}

fn start(
    network: &Net,
    endpoint: &Endpoint,
    post: &Post,
    token: u64,
    shared: &Shared,
) -> Result<Posted, Error> {
    let described = match post {
        Post::Message(packet) => {
            let (header, payload) = packet.header_and_payload();
            network::Post::Send { header, payload: payload.start(), len: payload.len() }
        }
        Post::Work { work: Work::FlushWorker, .. } => {
            let Some(posted) = network.flush_all(token) else {
                shared.completes_by_atomics.store(true, Relaxed);
                return Err(error!(Transport, "there is no worker flush"));
            };
            shared.worker_flushes.fetch_add(1, Relaxed);
            return Ok(posted);
        }
        Post::Work { work, .. } => describe(work, network, endpoint)?,
    };
    // SAFETY: the post is kept until it completes. It owns its key, its words and its packet, and
    // holds the ticket of any buffer that it was lent. Its range passed the origin's checks.
    Ok(unsafe { network.post(endpoint, described, token) })
}

/// The work in the network's terms.
fn describe<'a>(
    work: &'a Work,
    network: &Net,
    endpoint: &Endpoint,
) -> Result<network::Post<'a, RemoteKey, Registration>> {
    use network::Post::{Atomic, Flush, Get, Put};
    let key = |RemoteAddress { key, .. }: &'a RemoteAddress| {
        key.unpacked.get_or_try_init(|| network.unpack(endpoint, &key.packed))
    };
    let registered = |Staging { registration, bytes }: &'a Staging| {
        // SAFETY: the vector never grows, and is dropped after its registration.
        let register =
            || unsafe { network.register(bytes.as_ptr().cast_mut().cast(), bytes.len()) };
        registration.get_or_init(|| register().ok()).as_ref()
    };
    let put = |from: Span, to: &'a RemoteAddress, registered| {
        Ok(Put { from: from.start(), len: from.len(), to: to.address, key: key(to)?, registered })
    };
    let get = |into: SpanMut, at: &'a RemoteAddress, registered| {
        Ok(Get { into: into.start(), len: into.len(), from: at.address, key: key(at)?, registered })
    };
    match work {
        Work::Put(from, to) => put(*from, to, None),
        Work::Get(into, from) => get(*into, from, None),
        Work::PutStaged(staging, part, to) => {
            put(SpanMut::from(&staging.bytes[part.clone()]).read_only(), to, registered(staging))
        }
        Work::GetStaged(staging, part, from) => {
            get(staging.bytes[part.clone()].into(), from, registered(staging))
        }
        Work::GetWord(into, from) => get(into[..].into(), from, None),
        &Work::Atomic { op, width, ref words, ref at } => {
            let (operand, reply) = (words[0].as_ptr().cast(), words[1].as_ptr().cast());
            Ok(Atomic { op, width, operand, reply, at: at.address, key: key(at)? })
        }
        Work::FlushEndpoint | Work::FlushWorker => Ok(Flush),
    }
}
