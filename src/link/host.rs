//! The ranks that share this host.

use std::sync::Arc;

use super::ring;
use crate::error::Result;
use crate::platform::{Arena, Doorbell, FileRange, Mutex, Neighbour, View};

pub(crate) struct Host {
    pub rank: usize,
    pub arena: Arc<Arena>,
    /// Untouched memory for a ring to each near rank, so that none can be refused later. It is
    /// never freed, since that would erase a last message that the reader has yet to see.
    pub(super) unused_rings: Mutex<Vec<(FileRange, View)>>,
    /// Sorted by rank. This rank is among them.
    neighbours: Vec<(usize, Arc<Neighbour>)>,
    me: Arc<Neighbour>,
    /// Whether neighbours are treated as such, beyond shared windows.
    shm: bool,
}

impl Host {
    /// `others` are this rank's neighbours.
    pub fn new(
        rank: usize,
        doorbell: Arc<Doorbell>,
        others: Vec<(usize, Arc<Neighbour>)>,
        shm: bool,
    ) -> Result<Self> {
        let (arena, me) = (doorbell.arena().clone(), Arc::new(doorbell.owner()?));
        let mut neighbours = others;
        neighbours.push((rank, me.clone()));
        neighbours.sort_by_key(|(rank, _)| *rank);
        let near = if shm { neighbours.len() } else { 1 };
        let size = ring::size_for(near, arena.capacity());
        let rings = (0..near).map(|_| arena.allocate_for_good(size)).collect::<Result<_>>()?;
        Ok(Self { rank, arena, unused_rings: Mutex::new(rings), neighbours, me, shm })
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
