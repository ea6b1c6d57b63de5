//! Synchronisation that bends MPI's rules. Each call here follows one that the runtime refused.
//!
//! The runtime knows one access epoch at a time. Where a lock and a start overlap, the later one
//! is suspended, and is swapped in only for the calls that open and close it.

use onesided::raw::{Assert, OpenEpochs, SuspendedEpoch};

use super::state::Window;
use crate::failure::{Failure, Result};
use crate::tolerance::Bend;

/// The epochs that are not a fence's.
#[derive(Clone, Copy)]
pub enum Epoch {
    Lock,
    Start,
    Post,
}

fn is_passive(open: &OpenEpochs) -> bool {
    open.lock_all || !open.locked.is_empty()
}

fn is_besides_fence(open: &OpenEpochs) -> bool {
    is_passive(open) || open.start || open.post
}

impl Window {
    /// Lets a call that bends a rule go on if the handler is the default one, and else refuses it.
    pub fn excuse(&self, refusal: Failure, bend: Bend) -> Result {
        bend.excuse(refusal, self)
    }

    fn while_swapped(&self, call: &dyn Fn() -> Result) -> Result {
        let mut suspended = self.suspended.lock();
        self.core.swap_access(&mut suspended);
        let outcome = call();
        self.core.swap_access(&mut suspended);
        outcome
    }

    /// Goes on with `open`, if another epoch is all that stood in its way.
    #[cold]
    pub fn open_anyway(&self, refusal: Failure, kind: Epoch, open: &dyn Fn() -> Result) -> Result {
        let epochs = self.core.open_epochs();
        let overlaps = match kind {
            Epoch::Lock => epochs.start,
            Epoch::Start => is_passive(&epochs),
            Epoch::Post => false,
        };
        if epochs.fence_with_operations {
            self.excuse(refusal.about_epochs()?, Bend::UnfinishedFence)?;
            self.end_fence_epoch()?;
            open()
        } else if overlaps {
            self.excuse(refusal.about_epochs()?, Bend::OverlappingEpochs)?;
            self.while_swapped(open)
        } else {
            Err(refusal)
        }
    }

    /// Goes on with `close`, if its epoch may be the suspended one.
    #[cold]
    pub fn close_anyway(&self, refusal: Failure, close: &dyn Fn() -> Result) -> Result {
        let refusal = refusal.about_epochs()?;
        if self.suspended.lock().is_empty() { Err(refusal) } else { self.while_swapped(close) }
    }

    /// `rank` is None for every rank.
    #[cold]
    pub fn flush_anyway(&self, refusal: Failure, rank: Option<usize>) -> Result {
        let refusal = refusal.about_epochs()?;
        // A suspended lock has had its warning.
        if self.suspended.lock().is_empty() {
            self.excuse(refusal, Bend::FlushOutsideLock)?;
        }
        Ok(self.core.flush_anytime(rank)?)
    }

    #[cold]
    pub fn fence_anyway(&self, refusal: Failure, asserts: Assert) -> Result {
        let (refusal, epochs) = (refusal.about_epochs()?, self.core.open_epochs());
        if is_besides_fence(&epochs) {
            self.excuse(refusal, Bend::FenceInEpoch)?;
            Ok(self.core.fence_anytime()?)
        } else if epochs.fence_with_operations && asserts.contains(Assert::NO_PRECEDE) {
            self.excuse(refusal, Bend::FalseNoPrecede)?;
            Ok(self.core.fence(asserts - Assert::NO_PRECEDE)?)
        } else {
            Err(refusal)
        }
    }

    /// Issues an operation that no epoch covers. No later call need complete it, so this one does.
    #[cold]
    pub fn issue_anyway(
        &self,
        refusal: Failure,
        rank: usize,
        issue: &mut dyn FnMut() -> Result,
    ) -> Result {
        let (refusal, suspended) = (refusal.about_epochs()?, self.suspended.lock());
        if suspended.is_empty() {
            self.excuse(refusal, Bend::OperationOutsideEpoch)?;
        }
        self.core.issue_anytime(rank, issue)?
    }

    fn end_fence_epoch(&self) -> Result {
        self.core.swap_access(&mut SuspendedEpoch::default());
        Ok(self.core.flush_anytime(None)?)
    }

    pub fn has_open_epoch(&self) -> bool {
        let epochs = self.core.open_epochs();
        is_besides_fence(&epochs)
            || epochs.fence_with_operations
            || !self.suspended.lock().is_empty()
    }

    /// Ends every epoch without the other ranks' help, for a window that is about to go.
    #[cold]
    pub fn end_epochs(&self) -> Result {
        let end_access = || {
            let epochs = self.core.open_epochs();
            for &rank in &epochs.locked {
                self.core.unlock(rank)?;
            }
            match epochs {
                OpenEpochs { lock_all: true, .. } => Ok(self.core.unlock_all()?),
                OpenEpochs { start: true, .. } => Ok(self.core.complete()?),
                OpenEpochs { fence_with_operations: true, .. } => self.end_fence_epoch(),
                _ => Ok(()),
            }
        };
        // The origins may never start, and the barrier that follows waits for those that did.
        self.core.abandon_post();
        end_access().and(self.while_swapped(&end_access))
    }
}
