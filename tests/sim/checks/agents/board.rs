//! What the processes know of each other, behind the runtime's back.
//!
//! A word of a lane holds its index below a version, which every write raises. So a word that is in
//! the wrong place shows, and one that has been written is at least what was written.

use std::sync::Mutex;

use onesided::machine::{announce, is_alive};

use super::plan::Plan;
use crate::seeds::Seeded;

/// One step of a word's version.
pub const VERSION: u64 = 1 << 32;
/// What an owner fills its memory with once it has that back.
pub const OWNERS_LATER: u64 = 0xeeee_eeee_eeee_eeee;
/// What an origin fills its buffer with once it has that back.
pub const ORIGINS_LATER: u64 = 0xcccc_cccc_cccc_cccc;

pub fn first_value(index: usize) -> u64 {
    VERSION + index as u64
}

/// It outlives the run, and so has room for everything beforehand.
pub struct Board<'plan> {
    pub plan: &'plan Plan,
    facts: Mutex<Facts>,
}

pub struct Facts {
    pub regions: Vec<RegionFacts>,
    pub visits: Vec<VisitFacts>,
    /// For each process, whether its agent has begun to end.
    pub is_closing: Vec<bool>,
    sights: Vec<bool>,
}

#[derive(Clone, Copy, Default)]
pub struct RegionFacts {
    pub handle: Option<([u8; 256], usize)>,
    /// The address of its words, while they are known to exist.
    pub memory: Option<usize>,
    /// The address of a copy, made when the owner had the memory back.
    pub last_state: Option<usize>,
    pub is_ending: bool,
    /// What origins have tried to add to each of the sums, and what they know to have arrived.
    pub offered: u64,
    pub confirmed: u64,
}

#[derive(Clone, Copy, Default)]
pub struct VisitFacts {
    pub begun: usize,
    pub has_ended: bool,
    pub notifications: u64,
    /// A word that was written before the first notification, and its value.
    pub notified: Option<(usize, u64)>,
}

impl<'plan> Board<'plan> {
    pub fn new(plan: &'plan Plan) -> Self {
        let facts = Facts {
            regions: vec![RegionFacts::default(); plan.regions.len()],
            visits: vec![VisitFacts::default(); plan.visits.len()],
            is_closing: vec![false; plan.processes.len()],
            sights: vec![false; Plan::SIGHTS.len()],
        };
        Self { plan, facts: Mutex::new(facts) }
    }

    pub fn read<R>(&self, look: impl FnOnce(&Facts) -> R) -> R {
        look(&self.facts.lock().unwrap())
    }

    pub fn update(&self, change: impl FnOnce(&mut Facts)) {
        change(&mut self.facts.lock().unwrap());
        announce();
    }

    pub fn region(&self, region: usize) -> RegionFacts {
        self.read(|facts| facts.regions[region])
    }

    pub fn is_over(&self, visit: usize) -> bool {
        self.read(|facts| facts.visits[visit].has_ended)
            || !is_alive(self.plan.visits[visit].origin)
    }

    /// Shows all that peers have done to a region, unless its memory has gone.
    pub fn inspect(&self, region: usize, look: impl FnOnce(&[u64])) {
        let RegionFacts { memory, last_state, .. } = self.region(region);
        if let Some(address) = last_state.or(memory) {
            // SAFETY: the board names only memory that exists, and no other thread runs.
            look(unsafe { words(address, self.plan.regions[region].len) });
        }
    }

    pub fn note_sight(&self, sight: &str) {
        let index = Plan::SIGHTS.iter().position(|&known| known == sight).expect("it is listed");
        self.facts.lock().unwrap().sights[index] = true;
    }

    pub fn sights(&self) -> Vec<&'static str> {
        let seen = self.read(|facts| facts.sights.clone());
        Plan::SIGHTS.iter().zip(seen).filter_map(|(&sight, seen)| seen.then_some(sight)).collect()
    }
}

/// # Safety
/// The words exist, and the slice is given up before the thread's next step.
pub unsafe fn words<'a>(address: usize, len: usize) -> &'a mut [u64] {
    // SAFETY: the caller vouches for the words, which no other thread touches meanwhile.
    unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address), len) }
}
