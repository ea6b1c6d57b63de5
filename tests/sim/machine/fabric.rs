//! The network: the way of each operation from its post to its completion.
//!
//! An operation waits for room in its endpoint's queue, departs, arrives, is served by the target's
//! adapter or CPU, and returns. Each stage is a timer, so none is ordered with another operation's.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::cluster::{Adapter, Cluster, Noise};
use super::heap;
use super::operation::{Operation, check_atomic};
use super::scheduler::{self, Signal, Time, log, now, random, spread};
use crate::network::{Abilities, Atomic, PeerId};

// The cost model: 1 µs one way, 10 million messages a second, and 12 GB/s.
const LATENCY: Time = 1_000;
const GAP: Time = 100;
const BYTES_PER_NANOSECOND: u64 = 12;
/// Between the read and the write of an adapter's atomic.
const ATOMIC_SPAN: Time = 50;
/// A message or put of this size may be copied as it is posted.
const INLINE: usize = 256;
const LONGEST_DETECTION: Time = 20_000_000;
/// UCX aborts at this many.
const WORKER_FLUSHES: usize = 255;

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

/// What a rank calls.
impl Fabric {
    pub fn abilities(&self, rank: usize) -> Abilities {
        let Adapter { rma: native_rma, bitwise_atomics, events, .. } = self.ranks[rank].adapter;
        let max_message = self.max_message;
        Abilities { native_rma, bitwise_atomics, events, shared_queue: false, max_message }
    }

    pub fn has_atomics(&self, rank: usize) -> bool {
        self.ranks[rank].adapter.atomics
    }

    pub fn is_registered(&self, registration: usize, start: usize, len: usize) -> bool {
        let range = &self.registrations[registration].1;
        range.start <= start && start + len <= range.end
    }

    pub fn counts(&self, rank: usize) -> Counts {
        let counts = self.ranks[rank].counts;
        Counts { crossings: counts.crossings - self.first_crossing, ..counts }
    }

    pub fn reset_counts(&mut self) {
        self.first_crossing += 1 << 32;
        let counts = Counts { crossings: self.first_crossing, ..Counts::default() };
        self.ranks.iter_mut().for_each(|rank| rank.counts = counts);
    }

    pub fn connect(&mut self, origin: usize, target: usize, peer: PeerId) -> usize {
        self.ranks[origin].endpoints.push(self.endpoints.len());
        self.ranks[target].incoming.push(self.endpoints.len());
        self.endpoints.push(Endpoint {
            origin,
            target,
            peer,
            has_failed: false,
            room: self.queue_depth,
            backlog: VecDeque::new(),
            open: BTreeSet::new(),
            held: Vec::new(),
            flushed: 0,
            flushes: Vec::new(),
        });
        self.endpoints.len() - 1
    }

    pub fn register(&mut self, owner: usize, range: Range<usize>) -> usize {
        self.registrations.push((owner, range));
        self.registrations.len() - 1
    }

    pub fn deregister(&mut self, registration: usize) {
        self.registrations[registration].1 = 0..0;
    }

    /// True if a completion will follow, and `None` if the endpoint has failed.
    pub fn post(&mut self, endpoint: usize, operation: Operation, token: u64) -> Option<bool> {
        let completion = Rc::new(Completion { token, is_worker_flush: false });
        (!self.endpoints[endpoint].has_failed).then(|| self.start(endpoint, operation, completion))
    }

    /// True if a completion will follow, and `None` if the adapter has no such call.
    pub fn flush_all(&mut self, rank: usize, token: u64) -> Option<bool> {
        self.ranks[rank].adapter.worker_flush.then_some(())?;
        let completion = Rc::new(Completion { token, is_worker_flush: true });
        let mut is_pending = false;
        for endpoint in self.ranks[rank].endpoints.clone() {
            is_pending |= self.start(endpoint, Operation::Flush, completion.clone());
        }
        self.ranks[rank].worker_flushes += usize::from(is_pending);
        if self.ranks[rank].worker_flushes == WORKER_FLUSHES {
            scheduler::fail(format_args!("rank {rank} has {WORKER_FLUSHES} worker flushes out"));
        }
        Some(is_pending)
    }

    /// Sends what has found room, and says how many arrivals to [`take`](Self::take). `None` if
    /// there was nothing to do.
    pub fn poll(&mut self, rank: usize) -> Option<usize> {
        let has_work = self.has_work(rank);
        for index in std::mem::take(&mut self.ranks[rank].congested) {
            while self.endpoints[index].room > 0
                && let Some(packet) = self.endpoints[index].backlog.pop_front()
            {
                self.send(packet);
            }
            if !self.endpoints[index].backlog.is_empty() {
                self.ranks[rank].congested.push(index);
            }
        }
        let waiting = self.ranks[rank].inbox.len();
        has_work.then(|| self.vary(waiting, |rng| rng.usize(waiting.min(1)..=waiting)))
    }

    /// Handles one arrival.
    pub fn take(&mut self, rank: usize) -> Option<Delivery> {
        // The loss of a connection does not overtake what came through it.
        let may_overtake = |arrival: &&Arrival| {
            !matches!(arrival, Arrival::Delivery { delivery: Delivery::Failed(_), .. })
        };
        let choices = self.ranks[rank].inbox.iter().take(4).take_while(may_overtake).count();
        let index = self.vary(0, |rng| rng.usize(..choices.max(1)));
        let (delivery, crossings) = match self.ranks[rank].inbox.remove(index)? {
            Arrival::Delivery { delivery, crossings } => (delivery, crossings),
            Arrival::ForCpu(packet) => {
                self.make_room(packet.endpoint);
                let Operation::Send { header: (_, header_len), .. } = packet.operation else {
                    self.serve(packet, false);
                    return None;
                };
                log!("receives #{}", packet.number);
                (Delivery::Message { bytes: packet.bytes?, header_len }, packet.crossings)
            }
        };
        let counts = &mut self.ranks[rank].counts;
        counts.crossings = counts.crossings.max(crossings);
        Some(delivery)
    }

    /// Has the next arrival, and only that one, signal the rank. False if there is work already.
    pub fn arm(&mut self, rank: usize) -> bool {
        let is_idle = !self.has_work(rank);
        if is_idle {
            (self.ranks[rank].is_armed, self.ranks[rank].is_signalled) = (true, false);
        }
        is_idle
    }

    pub fn is_signalled(&self, rank: usize) -> bool {
        self.ranks[rank].is_signalled
    }

    /// The rank's worker is gone, with or without its process.
    pub fn close(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.ranks[rank].is_open, false) {
            return;
        }
        for arrival in std::mem::take(&mut self.ranks[rank].inbox) {
            if let Arrival::ForCpu(packet) = arrival {
                self.lose(packet);
            }
        }
        for index in std::mem::take(&mut self.ranks[rank].incoming) {
            for put in std::mem::take(&mut self.endpoints[index].held) {
                self.lose(put);
            }
            // A connection is reset, after all that was sent through it.
            if !self.has_both(index, |adapter| adapter.rma) {
                at(self.detection(), move |fabric| fabric.break_endpoint(index));
            }
        }
    }
}

/// The stages of an operation.
impl Fabric {
    fn start(&mut self, index: usize, operation: Operation, completion: Rc<Completion>) -> bool {
        let is_flush = matches!(operation, Operation::Flush);
        if is_flush && self.endpoints[index].open.is_empty() {
            return false;
        }
        let Endpoint { origin, target, room, .. } = self.endpoints[index];
        let needs_cpu = self.needs_cpu(index, &operation);
        let Rank { counts, adapter, .. } = &mut self.ranks[origin];
        counts.flushes += u64::from(is_flush);
        counts.messages += u64::from(!is_flush);
        counts.for_target_cpu += u64::from(!is_flush && needs_cpu);
        counts.bytes += operation.len() as u64;
        if let Operation::Atomic { op, width, at, .. } = operation {
            counts.atomics += 1;
            let is_bitwise = matches!(op, Atomic::And | Atomic::Or | Atomic::Xor);
            if (is_bitwise && !adapter.bitwise_atomics)
                || !matches!((width, at.address.addr() % width), (4 | 8, 0))
            {
                scheduler::fail(format_args!("rank {origin}'s network cannot do {operation}"));
            }
        }
        self.packets += 1;
        let (number, crossings) = (self.packets, counts.crossings);
        log!("posts #{number} to rank {target}: {operation}");
        scheduler::note_work(0);
        let completion = Some(completion);
        let mut packet =
            Packet { number, endpoint: index, operation, completion, bytes: None, crossings };
        let endpoint = &mut self.endpoints[index];
        if !is_flush {
            endpoint.open.insert(number);
        }
        if room == 0 || !endpoint.backlog.is_empty() {
            if endpoint.backlog.is_empty() {
                self.ranks[origin].congested.push(index);
            }
            endpoint.backlog.push_back(packet);
            return true;
        }
        let is_inline = matches!(operation, Operation::Send { .. } | Operation::Put { .. })
            && operation.len() <= INLINE
            && self.vary(true, |rng| rng.u8(..4) != 0);
        if is_inline {
            (packet.bytes, packet.completion) = (Some(operation.load(origin)), None);
        }
        self.send(packet);
        !is_inline
    }

    fn send(&mut self, packet: Packet) {
        let endpoint = &mut self.endpoints[packet.endpoint];
        endpoint.room -= 1;
        let is_get = matches!(packet.operation, Operation::Get { .. });
        let (origin, len) = (endpoint.origin, if is_get { 0 } else { packet.operation.len() });
        let departure = self.occupy(origin, len) + self.jitter();
        at(departure, |fabric| fabric.depart(packet));
    }

    fn depart(&mut self, mut packet: Packet) {
        let Endpoint { origin, has_failed, .. } = self.endpoints[packet.endpoint];
        if has_failed {
            return self.lose(packet);
        }
        if packet.bytes.is_none() {
            if !self.ranks[origin].is_open {
                return;
            }
            packet.bytes = Some(packet.operation.load(origin));
        }
        if matches!(packet.operation, Operation::Send { .. } | Operation::Put { .. }) {
            self.complete(&mut packet, true);
        }
        packet.crossings += 1;
        at(now() + LATENCY + self.jitter(), |fabric| fabric.arrive(packet));
    }

    fn arrive(&mut self, packet: Packet) {
        let (index, number) = (packet.endpoint, packet.number);
        let target = self.endpoints[index].target;
        if !self.ranks[target].is_open {
            return self.lose(packet);
        }
        if self.needs_cpu(index, &packet.operation) {
            if matches!(packet.operation, Operation::Send { .. }) {
                self.retire(index, number, 0);
            }
            return self.hand_over(target, Arrival::ForCpu(packet));
        }
        self.make_room(index);
        if !matches!(packet.operation, Operation::Atomic { .. }) {
            return self.serve(packet, true);
        }
        let host = &mut self.hosts[self.ranks[target].host];
        let turn = host.atomics_from.max(now());
        host.atomics_from = turn + ATOMIC_SPAN + 1;
        at(turn, |fabric| fabric.serve(packet, true));
    }

    fn serve(&mut self, packet: Packet, by_adapter: bool) {
        let endpoint = &mut self.endpoints[packet.endpoint];
        let target = endpoint.target;
        match packet.operation {
            Operation::Flush => {
                endpoint.flushed = endpoint.flushed.max(packet.number);
                let earlier = endpoint.held.extract_if(.., |put| put.number < packet.number);
                let mut puts = Vec::from_iter(earlier);
                self.vary((), |rng| rng.shuffle(&mut puts));
                puts.into_iter().for_each(|put| self.apply(put, Vec::new()));
                self.send_back(packet, Vec::new());
            }
            Operation::Put { .. }
                if packet.number > endpoint.flushed
                    && random(|rng| rng.f32()) < self.noise.held_puts =>
            {
                log!("#{} arrives, and is not visible yet", packet.number);
                endpoint.held.push(packet);
            }
            operation if self.may_access(&packet) => {
                let fetched = operation.fetch(target);
                if let Operation::Atomic { at: word, .. } = operation {
                    check_atomic(word.address, by_adapter);
                    if by_adapter {
                        return at(now() + ATOMIC_SPAN, |fabric| fabric.apply(packet, fetched));
                    }
                }
                self.apply(packet, fetched);
            }
            _ => self.lose(packet),
        }
    }

    fn apply(&mut self, packet: Packet, fetched: Vec<u8>) {
        if !self.may_access(&packet) {
            return self.lose(packet);
        }
        let target = self.endpoints[packet.endpoint].target;
        log!("#{} takes effect", packet.number);
        packet.operation.apply(target, packet.bytes.as_deref().unwrap_or_default(), &fetched);
        scheduler::notify(target, Signal::Change);
        self.send_back(packet, fetched);
    }

    fn send_back(&mut self, mut packet: Packet, fetched: Vec<u8>) {
        let Endpoint { origin, target, .. } = self.endpoints[packet.endpoint];
        let departure = if fetched.is_empty() { now() } else { self.occupy(target, fetched.len()) };
        packet.crossings += 1;
        at(departure + LATENCY + self.jitter(), move |fabric| {
            let (index, number, crossings) = (packet.endpoint, packet.number, packet.crossings);
            if fabric.endpoints[index].has_failed || !fabric.ranks[origin].is_open {
                return fabric.lose(packet);
            }
            packet.operation.store(origin, &fetched);
            if matches!(packet.operation, Operation::Flush) {
                fabric.endpoints[index].flushes.push(packet);
            } else {
                fabric.complete(&mut packet, true);
            }
            fabric.retire(index, number, crossings);
        });
    }

    /// Completes the flushes that waited only for operation `number`.
    fn retire(&mut self, index: usize, number: u64, crossings: u64) {
        let Endpoint { open, flushes, has_failed, .. } = &mut self.endpoints[index];
        open.remove(&number);
        let (oldest, succeeded) = (open.first().copied().unwrap_or(u64::MAX), !*has_failed);
        for mut flush in Vec::from_iter(flushes.extract_if(.., |flush| flush.number < oldest)) {
            flush.crossings = flush.crossings.max(crossings);
            self.complete(&mut flush, succeeded);
        }
    }

    fn complete(&mut self, packet: &mut Packet, succeeded: bool) {
        let Some(completion) = packet.completion.take().and_then(Rc::into_inner) else { return };
        let Completion { token, is_worker_flush } = completion;
        let origin = self.endpoints[packet.endpoint].origin;
        self.ranks[origin].worker_flushes -= usize::from(is_worker_flush);
        log!("#{} {}", packet.number, if succeeded { "completes" } else { "fails" });
        let delivery = Delivery::Completed { token, succeeded: succeeded || is_worker_flush };
        self.hand_over(origin, Arrival::Delivery { delivery, crossings: packet.crossings });
    }

    /// The packet gets no answer, and after a while its origin gives the endpoint up.
    fn lose(&mut self, mut packet: Packet) {
        log!("#{} is lost", packet.number);
        at(self.detection(), move |fabric| {
            fabric.break_endpoint(packet.endpoint);
            if fabric.noise.silent_losses {
                // That keeps a worker flush from completing through its other endpoints.
                packet.operation = Operation::Flush;
                return fabric.endpoints[packet.endpoint].held.push(packet);
            }
            fabric.complete(&mut packet, false);
            fabric.retire(packet.endpoint, packet.number, 0);
        });
    }

    fn break_endpoint(&mut self, index: usize) {
        let Endpoint { origin, target, peer, .. } = self.endpoints[index];
        let had_failed = std::mem::replace(&mut self.endpoints[index].has_failed, true);
        if !had_failed && self.ranks[origin].is_open {
            log!("the endpoint from rank {origin} to rank {target} fails");
            let failed = Arrival::Delivery { delivery: Delivery::Failed(peer), crossings: 0 };
            self.hand_over(origin, failed);
            for packet in std::mem::take(&mut self.endpoints[index].backlog) {
                self.lose(packet);
            }
        }
    }
}

/// What the stages share.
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

    /// Whether the target is there. If it is, the packet must lie inside a registration of its.
    fn may_access(&self, packet: &Packet) -> bool {
        let (operation, target) = (packet.operation, self.endpoints[packet.endpoint].target);
        let Some(remote) = operation.remote().filter(|_| self.ranks[target].is_open) else {
            return false;
        };
        let fits = self.registrations[remote.registration].0 == target
            && self.is_registered(remote.registration, remote.address.addr(), operation.len());
        if !fits {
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
