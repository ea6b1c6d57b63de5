//! The way of an operation from its post to its completion.
//!
//! It waits for room in its endpoint's queue, departs, arrives, is served by the target's adapter or
//! CPU, and returns. Each stage is a timer, so none is ordered with another operation's.

use std::rc::Rc;

use super::{Arrival, Completion, Delivery, Endpoint, Fabric, LATENCY, Packet, Rank, at};
use crate::machine::operation::{Operation, check_atomic};
use crate::machine::scheduler::{self, Signal, Time, log, now, random};
use crate::network::Atomic;

/// Between the read and the write of an adapter's atomic.
const ATOMIC_SPAN: Time = 50;
/// A message or put of this size may be copied as it is posted.
const INLINE: usize = 256;

impl Fabric {
    pub(super) fn start(
        &mut self,
        index: usize,
        operation: Operation,
        completion: Rc<Completion>,
    ) -> bool {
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

    pub(super) fn send(&mut self, packet: Packet) {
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

    pub(super) fn serve(&mut self, packet: Packet, by_adapter: bool) {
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
    pub(super) fn lose(&mut self, mut packet: Packet) {
        log!("#{} is lost", packet.number);
        at(self.detection(), move |fabric| {
            fabric.break_endpoint(packet.endpoint);
            if fabric.noise.silent_losses && !fabric.endpoints[packet.endpoint].is_closed {
                // That keeps a worker flush from completing through its other endpoints.
                packet.operation = Operation::Flush;
                return fabric.endpoints[packet.endpoint].held.push(packet);
            }
            fabric.complete(&mut packet, false);
            fabric.retire(packet.endpoint, packet.number, 0);
        });
    }

    pub(super) fn break_endpoint(&mut self, index: usize) {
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
