//! Makes puts visible and completes requests, with as few flushes as will do.

use std::time::{Duration, Instant};

use super::port::{Done, Port};
use crate::config::Completion;
use crate::error::Result;
use crate::memory::ControlBlock;
use crate::platform;
use crate::protocol::Ticket;
use crate::protocol::flush::Generations;
use crate::protocol::lock::WordOp;
use crate::route::Network;

/// A worker flush waits for traffic that no channel knows of, such as answers to other ranks.
/// After this long, an endpoint flush stands in.
const WORKER_FLUSH_PATIENCE: Duration = Duration::from_millis(1);

/// Who waits for a flush.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rider {
    /// A put, to be visible.
    Visible(Ticket),
    Request(Ticket),
    /// The chain, before it unlocks.
    Chain,
}

/// A generation of flushes, or of the atomics that replace them for requests.
#[derive(Clone, Copy)]
pub(super) enum Flight {
    Flush(u64),
    Probe(u64),
}

#[derive(Default)]
pub(super) struct Completer {
    flushes: Generations<Rider>,
    probes: Generations<Rider>,
    /// When the generation in flight left, while a worker flush alone carries it.
    on_worker_since: Option<Instant>,
}

impl Completer {
    pub fn board(&mut self, rider: Rider, network: &Network) {
        let generations = match rider {
            Rider::Visible(_) => return self.flushes.board(rider),
            Rider::Request(_) if network.completion == Completion::Atomic => &mut self.probes,
            Rider::Request(_) | Rider::Chain => &mut self.flushes,
        };
        generations.board(rider);
        generations.want();
    }

    /// Asks for a flush of the puts that have boarded.
    pub fn want_visibility(&mut self) {
        self.flushes.want();
    }

    pub fn is_flying(&self) -> bool {
        self.flushes.flying().or(self.probes.flying()).is_some()
    }

    pub fn land(&mut self, flight: Flight) -> impl Iterator<Item = Rider> {
        match flight {
            Flight::Flush(generation) => self.flushes.land(generation),
            Flight::Probe(generation) => self.probes.land(generation),
        }
    }

    pub fn step(&mut self, port: &mut Port, network: &mut Network) -> Result<()> {
        if let Some((generation, _)) = self.probes.depart() {
            network.outbox.stats.atomic_completions += 1;
            port.control(
                ControlBlock::PROBE,
                WordOp::Load,
                Done::Flush(Flight::Probe(generation)),
                network,
            )?;
        }
        // With other peers at work, a worker flush would make this one wait for the slowest.
        let alone = network.posts.active_channels <= 1;
        if let Some((generation, riders)) = self.flushes.depart() {
            self.on_worker_since = None;
            let for_requests = riders.iter().any(|rider| matches!(rider, Rider::Request(_)));
            if for_requests && alone && !network.posts.worker_flush_in_flight {
                if port.flush_worker(Done::Flush(Flight::Flush(generation)), network) {
                    self.on_worker_since = Some(platform::now());
                    return Ok(());
                }
                network.completion = Completion::Atomic;
            }
            return port.flush_endpoint(Done::Flush(Flight::Flush(generation)), network);
        }
        if let Some(generation) = self.flushes.flying()
            && self
                .on_worker_since
                .take_if(|since| !alone || platform::now() - *since > WORKER_FLUSH_PATIENCE)
                .is_some()
        {
            port.flush_endpoint(Done::Flush(Flight::Flush(generation)), network)?;
        }
        Ok(())
    }
}
