//! The network: its adapters, endpoints and packets, and what each costs.

mod calls;
mod stages;

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::cluster::{Adapter, Cluster, Noise};
use super::heap;
use super::operation::Operation;
use super::scheduler::{self, Signal, Time, now, random, spread};
use crate::network::PeerId;

// The cost model: 1 µs one way, 10 million messages a second, and 12 GB/s.
const LATENCY: Time = 1_000;
const GAP: Time = 100;
const BYTES_PER_NANOSECOND: u64 = 12;
const LONGEST_DETECTION: Time = 20_000_000;

/// What one rank has had the network do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Sends, puts, gets and atomics.
    pub messages: u64,
    /// Of those, the ones that the target's CPU had to handle.
    pub for_target_cpu: u64,
    /// Of those, the atomics.
    pub atomics: u64,
    /// What they carried.
    pub bytes: u64,
    /// Flushes of an endpoint that had work.
    pub flushes: u64,
    /// The longest chain of crossings, each after the one before, that has reached the rank.
    pub crossings: u64,
}

impl Counts {
    /// Two crossings make one.
    pub fn round_trips(&self) -> u64 {
        self.crossings.div_ceil(2)
    }
}

/// What a poll hands to the runtime.
pub enum Delivery {
    Message { bytes: Vec<u8>, header_len: usize },
    Completed { token: u64, succeeded: bool },
    Failed(PeerId),
}

enum Arrival {
    Delivery {
        delivery: Delivery,
        crossings: u64,
    },
    /// A message, or an operation that the adapter cannot serve.
    ForCpu(Packet),
}

/// A post that has yet to complete. The flushes of all endpoints share one.
struct Completion {
    token: u64,
    is_worker_flush: bool,
}

struct Packet {
    number: u64,
    endpoint: usize,
    operation: Operation,
    completion: Option<Rc<Completion>>,
    /// What it carries at present.
    bytes: Option<Vec<u8>>,
    crossings: u64,
}

struct Endpoint {
    origin: usize,
    target: usize,
    peer: PeerId,
    has_failed: bool,
    /// Set once its origin has closed it by force, which ends every operation on it.
    is_closed: bool,
    room: usize,
    backlog: VecDeque<Packet>,
    /// The operations that a flush would wait for.
    open: BTreeSet<u64>,
    /// Puts that have arrived, and are not visible.
    held: Vec<Packet>,
    /// The number of the latest flush that has reached the target.
    flushed: u64,
    /// Flushes that have returned before earlier operations.
    flushes: Vec<Packet>,
}

struct Rank {
    host: usize,
    adapter: Adapter,
    is_open: bool,
    /// Whether its peers come and go, and may use keys that it has withdrawn.
    has_strangers: bool,
    inbox: VecDeque<Arrival>,
    endpoints: Vec<usize>,
    /// Those of other ranks to this one.
    incoming: Vec<usize>,
    /// Endpoints with a backlog.
    congested: Vec<usize>,
    worker_flushes: usize,
    is_armed: bool,
    is_signalled: bool,
    counts: Counts,
}

#[derive(Clone, Default)]
struct Host {
    sends_from: Time,
    atomics_from: Time,
}

#[derive(Default)]
pub struct Fabric {
    noise: Noise,
    queue_depth: usize,
    max_message: usize,
    hosts: Vec<Host>,
    ranks: Vec<Rank>,
    endpoints: Vec<Endpoint>,
    /// Each with its owner, and empty once it has ended.
    registrations: Vec<(usize, Range<usize>)>,
    packets: u64,
    last_departure: Time,
    /// Crossings count from here, which makes those of earlier packets irrelevant.
    first_crossing: u64,
}

thread_local! {
    static FABRIC: RefCell<Fabric> = RefCell::default();
}

pub fn with<R>(work: impl FnOnce(&mut Fabric) -> R) -> R {
    heap::outside(|| FABRIC.with_borrow_mut(work))
}

fn at(time: Time, stage: impl FnOnce(&mut Fabric) + 'static) {
    scheduler::note_work(time - now());
    scheduler::at(time, || with(stage));
}

pub fn begin(cluster: &Cluster) {
    let rank = |host: usize| Rank {
        host,
        adapter: cluster.hosts[host].adapter,
        is_open: true,
        has_strangers: false,
        inbox: VecDeque::new(),
        endpoints: Vec::new(),
        incoming: Vec::new(),
        congested: Vec::new(),
        worker_flushes: 0,
        is_armed: false,
        is_signalled: false,
        counts: Counts::default(),
    };
    FABRIC.set(Fabric {
        noise: cluster.noise,
        queue_depth: cluster.queue_depth,
        max_message: cluster.max_message,
        hosts: vec![Host::default(); cluster.hosts.len()],
        ranks: cluster.placement().map(rank).collect(),
        ..Fabric::default()
    });
}

impl Fabric {
    fn has_both(&self, endpoint: usize, ability: impl Fn(&Adapter) -> bool) -> bool {
        let Endpoint { origin, target, .. } = self.endpoints[endpoint];
        ability(&self.ranks[origin].adapter) && ability(&self.ranks[target].adapter)
    }

    fn needs_cpu(&self, endpoint: usize, operation: &Operation) -> bool {
        match operation {
            Operation::Send { .. } => true,
            Operation::Atomic { .. } => !self.has_both(endpoint, |adapter| adapter.atomics),
            _ => !self.has_both(endpoint, |adapter| adapter.rma),
        }
    }

    fn has_work(&self, rank: usize) -> bool {
        let Rank { inbox, congested, .. } = &self.ranks[rank];
        !inbox.is_empty() || congested.iter().any(|&endpoint| self.endpoints[endpoint].room > 0)
    }

    /// Whether the target is there. If it is, the packet must lie inside a registration of its,
    /// unless an adapter can refuse it as a stranger's.
    fn may_access(&self, packet: &Packet) -> bool {
        let (operation, target) = (packet.operation, self.endpoints[packet.endpoint].target);
        let Some(remote) = operation.remote().filter(|_| self.ranks[target].is_open) else {
            return false;
        };
        let fits = self.registrations[remote.registration].0 == target
            && self.is_registered(remote.registration, remote.address.addr(), operation.len());
        let is_refused = self.ranks[target].has_strangers
            && self.registrations[remote.registration].1.is_empty()
            && !self.needs_cpu(packet.endpoint, &operation);
        if !fits && !is_refused {
            scheduler::fail(format_args!("{operation} is outside what rank {target} registers"));
        }
        fits
    }

    fn hand_over(&mut self, rank: usize, arrival: Arrival) {
        if self.ranks[rank].is_open {
            self.ranks[rank].inbox.push_back(arrival);
            self.signal(rank);
        }
    }

    fn make_room(&mut self, index: usize) {
        let endpoint = &mut self.endpoints[index];
        endpoint.room += 1;
        if !endpoint.backlog.is_empty() {
            self.signal(self.endpoints[index].origin);
        }
    }

    fn signal(&mut self, index: usize) {
        let rank = &mut self.ranks[index];
        scheduler::notify(index, Signal::Change);
        if rank.adapter.events && std::mem::take(&mut rank.is_armed) {
            rank.is_signalled = true;
            scheduler::notify(index, Signal::Bell);
        }
    }

    /// When `len` bytes have left the adapter of `rank`.
    fn occupy(&mut self, rank: usize, len: usize) -> Time {
        let host = &mut self.hosts[self.ranks[rank].host];
        host.sends_from = host.sends_from.max(now()) + GAP.max(len as u64 / BYTES_PER_NANOSECOND);
        self.last_departure = self.last_departure.max(host.sends_from);
        host.sends_from
    }

    /// `usual` without noise, and otherwise what is drawn.
    fn vary<T>(&self, usual: T, draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        if self.noise.jitter.is_zero() { usual } else { random(draw) }
    }

    fn jitter(&self) -> Time {
        self.vary(0, |rng| spread(rng, self.noise.jitter.as_nanos() as Time))
    }

    /// When a loss is noticed, which is after what is on the wire has arrived.
    fn detection(&self) -> Time {
        let busy = self.last_departure.max(now());
        let wire = LATENCY + 2 * self.noise.jitter.as_nanos() as Time;
        busy + 2 * wire + self.vary(0, |rng| spread(rng, LONGEST_DETECTION))
    }
}
