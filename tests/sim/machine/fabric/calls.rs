//! What a rank asks of the network.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::{Arrival, Completion, Counts, Delivery, Endpoint, Fabric, at};
use crate::machine::cluster::Adapter;
use crate::machine::operation::Operation;
use crate::machine::scheduler::{self, log};
use crate::network::{Abilities, PeerId};

/// UCX aborts at this many.
const WORKER_FLUSHES: usize = 255;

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
            is_closed: false,
            room: self.queue_depth,
            backlog: VecDeque::new(),
            open: BTreeSet::new(),
            held: Vec::new(),
            flushed: 0,
            flushes: Vec::new(),
        });
        self.endpoints.len() - 1
    }

    pub fn expect_strangers(&mut self, rank: usize) {
        self.ranks[rank].has_strangers = true;
    }

    /// Only an endpoint to a stranger is closed. What is on the wire may still land.
    pub fn disconnect(&mut self, index: usize) {
        let endpoint = &mut self.endpoints[index];
        if self.ranks[endpoint.origin].has_strangers {
            log!("closes its endpoint to rank {}", endpoint.target);
            (endpoint.has_failed, endpoint.is_closed) = (true, true);
            let waiting = Vec::from_iter(endpoint.backlog.drain(..).chain(endpoint.held.drain(..)));
            waiting.into_iter().for_each(|packet| self.lose(packet));
        }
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
