//! The calls that end epochs, as values for the bindings that make them at the end of a scope.

use super::epochs::Assert;
use super::state::WindowState;
use crate::error::Result;
use crate::wait::Wait;

/// The call that ends an epoch.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "each is its namesake on the window")]
pub enum Close {
    Unlock(usize),
    UnlockAll,
    Complete,
    Fence,
    Wait,
}

impl Close {
    /// Makes the call. The end of a post always waits as the settings say.
    #[inline]
    pub fn call(self, window: &WindowState, wait: &Wait) -> Result<()> {
        match self {
            Self::Unlock(rank) => window.unlock_with(rank, wait),
            Self::UnlockAll => window.unlock_all_with(*wait),
            Self::Complete => window.complete_with(*wait),
            Self::Fence => window.fence_with(Assert::NO_SUCCEED, *wait),
            Self::Wait => window.wait(),
        }
    }

    /// Never ends a later epoch. A second unlock would, if another thread has locked since. No
    /// other kind of epoch opens while the close of its like is owed.
    pub fn resume(self, window: &WindowState) -> Result<()> {
        if self.is_passive() { window.finish_closes() } else { self.call(window, &Wait::new()) }
    }

    /// Whether it lets go of locks. It does that first, and other epochs may open from then on.
    #[inline]
    pub fn is_passive(self) -> bool {
        matches!(self, Self::Unlock(_) | Self::UnlockAll)
    }
}
