//! An exposed region as its own agent uses it: in metadata, and as the local side of transfers.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::handle::Handle;
use crate::error::{Result, ensure};

pub(crate) struct Source {
    pub handle: Handle,
    pub addresses: Range<usize>,
    pub is_writable: bool,
    /// Set when its revocation begins.
    pub(super) is_revoked: AtomicBool,
}

impl Source {
    pub fn check(&self) -> Result<()> {
        let start = self.addresses.start;
        ensure!(
            !self.is_revoked.load(SeqCst),
            Revoked,
            "the local region at {start:#x} is revoked"
        );
        Ok(())
    }
}
