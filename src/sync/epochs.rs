//! Which epochs are open on a window, and which calls that allows.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Synchronizer;
use crate::config::Route;
use crate::error::{Result, ensure, error};
use crate::protocol::barrier::Barrier;
use crate::protocol::lock::Lock;
use crate::route::{Gate, Peer};

bitflags::bitflags! {
    /// Promises that let a synchronisation call do less, as MPI's `MPI_MODE_*` assertions.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assert: u32 {
        /// Lock: nobody holds or asks for a conflicting lock meanwhile. Post and start: the post
        /// has happened before the start, and both say so.
        const NO_CHECK = 1;
        /// The local memory was not stored to since the last synchronisation.
        const NO_STORE = 2;
        /// The local memory will not be put or accumulated to before the next synchronisation.
        const NO_PUT = 4;
        /// The fence completes no operations, on any rank.
        const NO_PRECEDE = 8;
        /// The fence starts no operations, on any rank.
        const NO_SUCCEED = 16;
    }
}

/// The access epoch that this rank is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    None,
    /// Until an operation is issued, the last fence may have been a closing one.
    Fence,
    /// A thread is inside a fence.
    Fencing,
    /// A thread waits for its targets to post.
    Starting,
    Start,
    /// This many targets are locked one by one.
    Locks(usize),
    LockAll {
        check: bool,
    },
    /// A free has begun. If no thread is running it, it has stopped early and may be repeated.
    Freeing {
        running: bool,
    },
    Freed,
}

/// The epochs that are open on a window.
#[derive(Clone, Debug, Default)]
pub struct OpenEpochs {
    /// The ranks that are locked one by one.
    pub locked: Vec<usize>,
    /// Whether all ranks are locked.
    pub lock_all: bool,
    /// Whether a start awaits its complete.
    pub start: bool,
    /// Whether a post awaits its wait.
    pub post: bool,
    /// Whether operations have followed the last fence.
    pub fence_with_operations: bool,
}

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

#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub claim: Claim,
    /// The parity of this rank's posts to the peer, and of the peer's that this rank has seen.
    pub posts_made: bool,
    pub posts_seen: bool,
    /// Scratch space for finding a rank that is listed twice.
    pub listed: bool,
}

pub(super) struct Epochs {
    pub access: Access,
    pub standings: Vec<Standing>,
    /// The targets with a claim, except under [`Access::Locks`].
    pub touched: Vec<usize>,
    pub exposed: bool,
    /// The ranks of the latest post.
    pub origins: Vec<usize>,
    /// What the count of completed origins reaches when the latest exposure ends.
    pub completions_due: u64,
    pub posts: u64,
    pub barrier: Barrier,
    /// How many claims are [`Claim::Taking`].
    pub taking: usize,
    /// How many calls that closed an epoch stopped waiting early, and may be repeated.
    pub unfinished_closes: usize,
    /// For each counter that was polled after a death, its value and when that was first seen.
    pub standstills: BTreeMap<usize, (u64, Instant)>,
}

impl Epochs {
    pub fn new(ranks: usize) -> Self {
        Self {
            access: Access::None,
            standings: vec![Standing::default(); ranks],
            touched: Vec::new(),
            exposed: false,
            origins: Vec::new(),
            completions_due: 0,
            posts: 0,
            barrier: Barrier::default(),
            taking: 0,
            unfinished_closes: 0,
            standstills: BTreeMap::new(),
        }
    }

    /// Fails unless another kind of access epoch may begin.
    #[inline]
    pub fn check_no_access(&self) -> Result<()> {
        let reason = match self.access {
            Access::None => return Ok(()),
            Access::Fence if self.touched.is_empty() => return Ok(()),
            Access::Fence => "a fence epoch has operations; end it with a fence first",
            Access::Fencing => "another thread is in a fence",
            Access::Starting => "another thread is starting an epoch",
            Access::Freeing { running: true } => "another thread is in free",
            Access::Freeing { running: false } => "an earlier free did not finish",
            Access::Start => "a start epoch is open; complete it first",
            Access::Locks(_) => "a rank is locked; unlock it first",
            Access::LockAll { .. } => "a lock_all epoch is open; unlock_all first",
            Access::Freed => "the window has been freed",
        };
        Err(error!(Epoch, "{reason}"))
    }

    pub fn check_not_exposed(&self) -> Result<()> {
        if matches!(self.access, Access::Freeing { .. } | Access::Freed) {
            return self.check_no_access();
        }
        ensure!(!self.exposed, Epoch, "a post epoch is open; wait for it first");
        Ok(())
    }

    /// Whether a call that finds no epoch to close may be resuming an earlier one.
    pub fn resume_close(&mut self) -> bool {
        self.unfinished_closes.checked_sub(1).map(|rest| self.unfinished_closes = rest).is_some()
    }

    pub fn is_passive(&self) -> bool {
        matches!(self.access, Access::Locks(_) | Access::LockAll { .. })
    }

    /// Fails unless the ranks are in the window, and distinct.
    pub fn check_group(&mut self, ranks: &[usize]) -> Result<()> {
        let size = self.standings.len();
        let bad = ranks.iter().position(|&rank| {
            rank >= size || std::mem::replace(&mut self.standings[rank].listed, true)
        });
        for &rank in &ranks[..bad.unwrap_or(ranks.len())] {
            self.standings[rank].listed = false;
        }
        match bad.map(|index| ranks[index]) {
            None => Ok(()),
            Some(rank) if rank >= size => {
                Err(error!(Rank, "rank {rank} is not in the window, which has {size} ranks"))
            }
            Some(rank) => Err(error!(Rank, "rank {rank} is listed twice")),
        }
    }

    /// Drops the claim on a target, and returns it.
    #[inline]
    pub fn disclaim(&mut self, rank: usize, peer: &Peer) -> Claim {
        peer.set_gate(Gate::empty());
        std::mem::take(&mut self.standings[rank].claim)
    }
}

impl Synchronizer {
    /// Records a claim on a target, and opens the fast paths to it.
    #[inline]
    pub(super) fn claim(&self, epochs: &mut Epochs, rank: usize, claim: Claim) {
        let peer = &self.peers[rank];
        epochs.standings[rank].claim = claim;
        let mut gate = Gate::OPEN;
        gate.set(Gate::PASSIVE, epochs.is_passive());
        gate.set(Gate::FENCE_FLUSH, peer.direct && epochs.is_passive());
        gate.set(Gate::GATHER, peer.route == Route::Framed && !self.traits.single_word_atomics);
        gate.set(Gate::COPY, peer.route == Route::Mapped);
        gate.set(Gate::UPDATE, peer.direct && !self.traits.single_word_atomics);
        peer.set_gate(if peer.failed.load(Relaxed) { Gate::empty() } else { gate });
    }

    /// Readies a target whose gate is shut for an operation, or says why there can be none.
    pub(crate) fn admit(&self, rank: usize) -> Result<()> {
        self.check_alive(&self.peers[rank])?;
        let mut epochs = self.epochs.lock();
        match (epochs.standings[rank].claim, epochs.access) {
            (Claim::Unchecked | Claim::Locked(_) | Claim::Held(_), _) => Ok(()),
            (Claim::None, Access::Fence | Access::LockAll { check: false }) => {
                epochs.touched.push(rank);
                self.claim(&mut epochs, rank, Claim::Unchecked);
                Ok(())
            }
            (_, Access::LockAll { .. }) => self.lock_lazily(epochs, rank),
            (_, Access::Start) => {
                Err(error!(Epoch, "rank {rank} is not in the group given to start"))
            }
            (_, Access::Locks(_)) => Err(error!(Epoch, "rank {rank} is not locked")),
            (_, Access::Freed) => Err(error!(Epoch, "the window has been freed")),
            _ => Err(error!(
                Epoch,
                "no epoch is open; begin one with lock, lock_all, fence or start"
            )),
        }
    }

    /// The epochs that this rank has open.
    pub fn open_epochs(&self) -> OpenEpochs {
        let epochs = self.epochs.lock();
        let claimed = |&rank: &usize| epochs.standings[rank].claim != Claim::None;
        OpenEpochs {
            locked: match epochs.access {
                Access::Locks(_) => (0..self.peers.len()).filter(claimed).collect(),
                _ => Vec::new(),
            },
            lock_all: matches!(epochs.access, Access::LockAll { .. }),
            start: epochs.access == Access::Start,
            post: epochs.exposed,
            fence_with_operations: epochs.access == Access::Fence && !epochs.touched.is_empty(),
        }
    }

    pub(crate) fn check_not_freed(&self) -> Result<()> {
        ensure!(self.epochs.lock().access != Access::Freed, Epoch, "the window has been freed");
        Ok(())
    }
}
