//! Makes puts visible and completes requests, with as few flushes as will do.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::port::Port;
use crate::platform;
use crate::protocol::Ticket;
use crate::protocol::flush::Generations;
use crate::protocol::lock::WordOp;
use crate::transport::control::ControlBlock;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, Work};

/// A worker flush waits for traffic that no channel knows of, such as answers to other peers.
/// After this long, an endpoint flush stands in.
const WORKER_FLUSH_PATIENCE: Duration = Duration::from_millis(1);

/// Who waits for a flush.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Waiter {
    /// A put, to be visible.
    Visible(Ticket),
    Request(Ticket),
    /// The chain, before it unlocks.
    Chain,
}

#[derive(Default)]
pub(super) struct Completer {
    pub flushes: Generations<Waiter>,
    /// The atomics that replace flushes for requests.
    pub probes: Generations<Waiter>,
    /// Whether a probe must be a get, because an atomic could meet one of another kind.
    probes_by_get: bool,
    /// When the generation in flight started, while a worker flush alone carries it.
    on_worker_since: Option<Instant>,
}

impl Completer {
    pub fn new(probes_by_get: bool) -> Self {
        Self { probes_by_get, ..Self::default() }
    }

    /// A put starts no flush by itself, since many can share the one that is asked for later.
    pub fn add(&mut self, waiter: Waiter, link: &Link) {
        let generations = match waiter {
            Waiter::Visible(_) => return self.flushes.add(waiter),
            Waiter::Request(_) if link.completes_by_atomics() => &mut self.probes,
            Waiter::Request(_) | Waiter::Chain => &mut self.flushes,
        };
        generations.add(waiter);
        generations.want();
    }

    pub fn is_busy(&self) -> bool {
        self.flushes.in_flight().or(self.probes.in_flight()).is_some()
    }

    /// Whether a worker flush is being watched, for an endpoint flush to stand in.
    pub fn is_watching(&self) -> bool {
        self.on_worker_since.is_some() && self.flushes.in_flight().is_some()
    }

    pub fn step(&mut self, port: &mut Port, link: &mut Link) {
        if let Some((generation, _)) = self.probes.start() {
            link.stats.atomic_completions += 1;
            let probe = match self.probes_by_get {
                true => Work::GetWord(Box::default(), port.control_word(ControlBlock::PROBE)),
                false => port.on_control_word(ControlBlock::PROBE, WordOp::Load),
            };
            port.post(probe, Done::Probe(generation), link);
        }
        // With other peers at work, a worker flush would make this one wait for the slowest.
        let alone = link.shared.active_channels.load(Relaxed) <= 1;
        let is_refused = link.completes_by_atomics();
        let is_late = |since: &mut Instant| {
            !alone || is_refused || platform::now() - *since > WORKER_FLUSH_PATIENCE
        };
        let generation = if let Some((generation, waiters)) = self.flushes.start() {
            self.on_worker_since = None;
            let for_requests = waiters.iter().any(|waiter| matches!(waiter, Waiter::Request(_)));
            if for_requests && alone && !link.shared.worker_flush_in_flight.swap(true, Relaxed) {
                self.on_worker_since = Some(platform::now());
                return port.post(Work::FlushWorker, Done::Flush(generation), link);
            }
            generation
        } else if let Some(generation) = self.flushes.in_flight()
            && self.on_worker_since.take_if(is_late).is_some()
        {
            generation
        } else {
            return;
        };
        link.stats.endpoint_flushes += 1;
        port.post(Work::FlushEndpoint, Done::Flush(generation), link)
    }
}
