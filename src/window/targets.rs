//! What this rank's epochs have to remember about each target.

use std::ops::{Index, IndexMut, Range};

use rustc_hash::FxHashMap;

use crate::protocol::lock::Lock;

/// This rank's claim on one target.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Claim {
    #[default]
    None,
    /// A thread is waiting for the lock.
    Taking,
    /// In the epoch, with no lock to give back.
    Unchecked,
    /// Locked through the target's channel.
    Locked(Lock),
    /// Locked by this rank's CPU, through a mapping of the lock's word.
    Held(Lock),
}

#[derive(Clone, Copy)]
pub(super) struct TargetState {
    pub claim: Claim,
    /// The parity of this rank's posts to the target, and of the target's that this rank has seen.
    pub posts_made: bool,
    pub posts_seen: bool,
    /// Scratch space for finding a rank that is listed twice.
    pub listed: bool,
}

const UNTOUCHED: TargetState =
    TargetState { claim: Claim::None, posts_made: false, posts_seen: false, listed: false };

/// A target that has never been touched takes no room, unless it is in the run.
#[derive(Default)]
pub(super) struct Targets {
    run: Vec<TargetState>,
    first: usize,
    others: FxHashMap<usize, TargetState>,
}

impl Targets {
    pub fn new(run: Range<usize>) -> Self {
        Self { run: vec![UNTOUCHED; run.len()], first: run.start, others: FxHashMap::default() }
    }

    /// The ranks with a claim, in order.
    pub fn claimed(&self) -> Vec<usize> {
        let all = (self.first..)
            .zip(&self.run)
            .chain(self.others.iter().map(|(&rank, state)| (rank, state)));
        let mut ranks: Vec<_> =
            all.filter(|(_, state)| state.claim != Claim::None).map(|(rank, _)| rank).collect();
        ranks.sort_unstable();
        ranks
    }
}

impl Index<usize> for Targets {
    type Output = TargetState;

    #[inline(always)]
    fn index(&self, rank: usize) -> &TargetState {
        let in_run = self.run.get(rank.wrapping_sub(self.first));
        in_run.or_else(|| self.others.get(&rank)).unwrap_or(&UNTOUCHED)
    }
}

impl IndexMut<usize> for Targets {
    #[inline(always)]
    fn index_mut(&mut self, rank: usize) -> &mut TargetState {
        let in_run = self.run.get_mut(rank.wrapping_sub(self.first));
        in_run.unwrap_or_else(|| self.others.entry(rank).or_insert(UNTOUCHED))
    }
}
