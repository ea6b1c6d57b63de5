//! Calls that need no particular epoch, for the MPI shim: other MPIs let programs mix epochs freely.

use std::mem::{replace, take};

use super::epochs::AccessEpoch;
use super::part::Gate;
use super::state::WindowState;
use super::targets::Claim;
use crate::error::Result;
use crate::profile::CallKind;
use crate::protocol::barrier::Meeting;
use crate::protocol::ledger::Depth;
use crate::wait::Wait;

/// Holds an access epoch that is open, and keeps its locks, while the window is in another.
#[derive(Default)]
pub struct SuspendedEpoch {
    access: AccessEpoch,
    touched: Vec<usize>,
    claims: Vec<(usize, Claim)>,
}

impl SuspendedEpoch {
    /// Whether it holds no epoch.
    pub fn is_empty(&self) -> bool {
        self.access == AccessEpoch::None
    }
}

impl WindowState {
    /// Exchanges the window's access epoch with the suspended one. No other thread may be opening one.
    pub fn swap_access(&self, other: &mut SuspendedEpoch) {
        let mut epochs = self.epochs.lock();
        let claims = epochs
            .targets
            .claimed()
            .into_iter()
            .map(|rank| (rank, self.disclaim(&mut epochs, rank)));
        let claims = replace(&mut other.claims, claims.collect());
        other.access = replace(&mut epochs.access, other.access);
        other.touched = replace(&mut epochs.touched, take(&mut other.touched));
        claims.into_iter().for_each(|(rank, claim)| self.claim(&mut epochs, rank, claim));
    }

    /// Ends the post epoch, if any, and waits for no origin. Only freeing the window may follow.
    pub fn abandon_post(&self) {
        self.epochs.lock().exposed = false;
    }

    /// Waits until the operations on `rank`, or on every rank, are visible there.
    pub fn flush_anytime(&self, rank: Option<usize>) -> Result<()> {
        let _span = self.span(CallKind::flush(rank.is_none(), false), rank);
        rank.map(|rank| self.part(rank)).transpose()?;
        self.complete_some("flush", rank, Depth::Remote, Wait::new())
            .map_err(|error| self.blame("flush", error))
    }

    /// Takes part in a fence, and leaves this rank's epochs as they are. No other thread may be in one.
    pub fn fence_anytime(&self) -> Result<()> {
        let _span = self.span(CallKind::Fence, None);
        let completed = self.complete_all("fence", Depth::Remote, Wait::new());
        let mut barrier = self.epochs.lock().barrier;
        let met = match &completed {
            Err(error) if error.is_resumable() => completed.clone(),
            _ => self.meet(Meeting::Fence, &mut barrier, Wait::new()),
        };
        self.epochs.lock().barrier = barrier;
        met.and(completed).map_err(|error| self.blame("fence", error))
    }

    /// Lets `issue` reach `rank` whatever the epoch, and completes what it issued.
    pub fn issue_anytime<T>(&self, rank: usize, issue: impl FnOnce() -> T) -> Result<T> {
        let region = &self.part(rank)?.region;
        self.check_not_freed()?;
        region.check()?;
        let set_unclaimed_gate = |gate| {
            let epochs = self.epochs.lock();
            if matches!(epochs.targets[rank].claim, Claim::None | Claim::Taking) {
                self.parts[rank].set_gate(gate);
            }
        };
        set_unclaimed_gate(Gate::Open);
        let issued = issue();
        set_unclaimed_gate(Gate::Shut);
        self.flush_anytime(Some(rank)).map(|()| issued)
    }
}
