//! Opens and shuts the way to each target, as epochs begin and end.

use super::epochs::{AccessEpoch, Epochs, OpenEpochs};
use super::part::Gate;
use super::state::WindowState;
use super::targets::Claim;
use crate::error::{Result, ensure, error};

impl WindowState {
    /// Records a claim on a target, and opens the fast paths to it.
    #[inline(always)]
    pub(super) fn claim(&self, epochs: &mut Epochs, rank: usize, claim: Claim) {
        epochs.targets[rank].claim = claim;
        self.parts[rank].set_gate(if epochs.is_passive() { Gate::Passive } else { Gate::Open });
    }

    /// Drops the claim on a target, and returns it.
    #[inline]
    pub(super) fn disclaim(&self, epochs: &mut Epochs, rank: usize) -> Claim {
        self.parts[rank].set_gate(Gate::Shut);
        std::mem::take(&mut epochs.targets[rank].claim)
    }

    /// Readies a target whose gate is shut for an operation, or says why there can be none.
    pub(crate) fn admit(&self, rank: usize) -> Result<()> {
        self.part(rank)?.region.check()?;
        let mut epochs = self.epochs.lock();
        match (epochs.targets[rank].claim, epochs.access) {
            (Claim::Unchecked | Claim::Locked(_) | Claim::Held(_), _) => Ok(()),
            (Claim::None, AccessEpoch::Fence | AccessEpoch::LockAll { check: false }) => {
                epochs.touched.push(rank);
                self.claim(&mut epochs, rank, Claim::Unchecked);
                Ok(())
            }
            (_, AccessEpoch::LockAll { .. }) => self.lock_lazily(epochs, rank),
            (_, AccessEpoch::Start) => {
                Err(error!(Epoch, "rank {rank} is not in the group given to start"))
            }
            (_, AccessEpoch::Locks(_)) => Err(error!(Epoch, "rank {rank} is not locked")),
            (_, AccessEpoch::Freed) => Err(error!(Epoch, "the window has been freed")),
            _ => Err(error!(
                Epoch,
                "no epoch is open; begin one with lock, lock_all, fence or start"
            )),
        }
    }

    /// The epochs that this rank has open.
    pub fn open_epochs(&self) -> OpenEpochs {
        let epochs = self.epochs.lock();
        OpenEpochs {
            locked: match epochs.access {
                AccessEpoch::Locks(_) => epochs.targets.claimed(),
                _ => Vec::new(),
            },
            lock_all: matches!(epochs.access, AccessEpoch::LockAll { .. }),
            start: epochs.access == AccessEpoch::Start,
            post: epochs.exposed,
            fence_with_operations: epochs.access == AccessEpoch::Fence
                && !epochs.touched.is_empty(),
        }
    }

    pub(crate) fn check_not_freed(&self) -> Result<()> {
        let is_freed = self.epochs.lock().access == AccessEpoch::Freed;
        ensure!(!is_freed, Epoch, "the window has been freed");
        Ok(())
    }
}
