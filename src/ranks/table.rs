//! Where each rank of the job runs.

use std::sync::Arc;

use crate::network::PeerId;
use crate::platform::{Arena, Neighbour};
use crate::transport::{Distance, Site};

/// The transport's name for a rank of the job.
#[inline(always)]
pub(crate) fn peer(rank: usize) -> PeerId {
    PeerId(rank as u32)
}

/// The ranks that can share memory with this one.
pub(crate) struct Host {
    /// This rank.
    pub rank: usize,
    pub process: Arc<Neighbour>,
    pub arena: Arc<Arena>,
    /// Sorted by rank. This rank is not among them.
    pub neighbours: Vec<(usize, Arc<Neighbour>)>,
    /// Whether neighbours are treated as such, beyond shared windows.
    pub shm: bool,
}

impl Host {
    /// A rank on this host, whatever the settings say.
    pub fn process_of(&self, rank: usize) -> Option<&Arc<Neighbour>> {
        if rank == self.rank {
            return Some(&self.process);
        }
        let index = self.neighbours.binary_search_by_key(&rank, |(other, _)| *other).ok()?;
        Some(&self.neighbours[index].1)
    }

    pub fn distance(&self, rank: usize) -> Distance {
        match self.process_of(rank) {
            None => Distance::OtherHost,
            _ if rank == self.rank => Distance::Itself,
            _ if self.shm => Distance::SharedMemory,
            _ => Distance::SameHost,
        }
    }

    pub fn population(&self) -> usize {
        self.neighbours.len() + 1
    }

    /// How many ranks, this one among them, are reached through shared memory.
    pub fn near(&self) -> usize {
        if self.shm { self.population() } else { 1 }
    }

    /// Its lowest rank, which all its ranks agree on.
    pub fn name(&self) -> u32 {
        self.neighbours.first().map_or(self.rank, |(lowest, _)| self.rank.min(*lowest)) as u32
    }
}

pub(crate) struct Ranks {
    pub host: Host,
    /// By rank.
    pub sites: Vec<Site>,
}
