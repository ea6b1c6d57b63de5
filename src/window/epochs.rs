//! Which epochs are open on a window, and which calls that allows.

use std::collections::BTreeMap;
use std::ops::Range;

use super::targets::Targets;
use crate::error::{Result, ensure, error};
use crate::health::Grace;
use crate::protocol::barrier::Barrier;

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
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum AccessEpoch {
    #[default]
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

#[derive(Default)]
pub(super) struct Epochs {
    pub access: AccessEpoch,
    pub targets: Targets,
    size: usize,
    /// The targets with a claim, except under [`AccessEpoch::Locks`].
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
    /// For each counter that was polled after a death, its value and the grace for that.
    pub standstills: BTreeMap<usize, (u64, Grace)>,
}

impl Epochs {
    pub fn new(size: usize, run: Range<usize>) -> Self {
        Self { targets: Targets::new(run), size, ..Self::default() }
    }

    /// Fails unless another kind of access epoch may begin.
    #[inline(always)]
    pub fn check_no_access(&self) -> Result<()> {
        let reason = match self.access {
            AccessEpoch::None => return Ok(()),
            AccessEpoch::Fence if self.touched.is_empty() => return Ok(()),
            AccessEpoch::Fence => "a fence epoch has operations; end it with a fence first",
            AccessEpoch::Fencing => "another thread is in a fence",
            AccessEpoch::Starting => "another thread is starting an epoch",
            AccessEpoch::Freeing { running: true } => "another thread is in free",
            AccessEpoch::Freeing { running: false } => "an earlier free did not finish",
            AccessEpoch::Start => "a start epoch is open; complete it first",
            AccessEpoch::Locks(_) => "a rank is locked; unlock it first",
            AccessEpoch::LockAll { .. } => "a lock_all epoch is open; unlock_all first",
            AccessEpoch::Freed => "the window has been freed",
        };
        Err(error!(Epoch, "{reason}"))
    }

    pub fn check_not_exposed(&self) -> Result<()> {
        if matches!(self.access, AccessEpoch::Freeing { .. } | AccessEpoch::Freed) {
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
        matches!(self.access, AccessEpoch::Locks(_) | AccessEpoch::LockAll { .. })
    }

    /// Fails unless the ranks are in the window, and distinct.
    pub fn check_group(&mut self, ranks: &[usize]) -> Result<()> {
        let size = self.size;
        let bad = ranks.iter().position(|&rank| {
            rank >= size || std::mem::replace(&mut self.targets[rank].listed, true)
        });
        for &rank in &ranks[..bad.unwrap_or(ranks.len())] {
            self.targets[rank].listed = false;
        }
        match bad.map(|index| ranks[index]) {
            None => Ok(()),
            Some(rank) if rank >= size => {
                Err(error!(Rank, "rank {rank} is not in the window, which has {size} ranks"))
            }
            Some(rank) => Err(error!(Rank, "rank {rank} is listed twice")),
        }
    }
}
