//! The ranks that share this host.

use std::sync::Arc;

use crate::memory::{Arena, Neighbour};

pub(crate) struct Host {
    pub rank: usize,
    pub arena: Arc<Arena>,
    /// Sorted by rank. This rank is among them.
    neighbours: Vec<(usize, Arc<Neighbour>)>,
    me: Arc<Neighbour>,
    /// Whether neighbours are treated as such, beyond shared windows.
    shm: bool,
}

impl Host {
    /// `None` if `rank` itself is not among `neighbours`.
    pub fn new(
        rank: usize,
        arena: Arc<Arena>,
        neighbours: Vec<(usize, Arc<Neighbour>)>,
        shm: bool,
    ) -> Option<Self> {
        let me = neighbours.iter().find(|(other, _)| *other == rank)?.1.clone();
        Some(Self { rank, arena, neighbours, me, shm })
    }

    #[inline]
    pub fn me(&self) -> &Neighbour {
        &self.me
    }

    /// A rank on this host, whatever the settings say.
    pub fn neighbour(&self, rank: usize) -> Option<&Arc<Neighbour>> {
        let index = self.neighbours.binary_search_by_key(&rank, |(other, _)| *other).ok()?;
        Some(&self.neighbours[index].1)
    }

    /// A rank that is reached through shared memory.
    pub fn near(&self, rank: usize) -> Option<&Arc<Neighbour>> {
        self.neighbour(rank).filter(|_| self.shm || rank == self.rank)
    }

    pub fn all_neighbours(&self) -> impl Iterator<Item = (usize, &Neighbour)> {
        self.neighbours.iter().map(|(rank, neighbour)| (*rank, &**neighbour))
    }

    pub fn all_near(&self) -> impl Iterator<Item = (usize, &Neighbour)> {
        self.all_neighbours().filter(|(rank, _)| self.shm || *rank == self.rank)
    }

    pub fn population(&self) -> usize {
        self.neighbours.len()
    }
}
