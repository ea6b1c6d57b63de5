//! Attaching memory to a dynamic window, and detaching it.

use super::state::WindowState;
use super::words;
use crate::data::LentMut;
use crate::error::{Result, ensure};
use crate::transport::listing;
use crate::wait::{Awaited, Wait};

impl WindowState {
    /// Exposes memory in a dynamic window.
    ///
    /// # Safety
    /// It stays valid until it has been detached, or the window freed.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        let attach = || {
            ensure!(len == 0 || !base.is_null(), Argument, "{len} bytes at a null address");
            self.check_dynamic()?;
            // SAFETY: the caller lends the memory until then.
            self.runtime.transport.attach(&self.region, unsafe { LentMut::new(base, len) })
        };
        attach().map_err(|error| self.blame("attach", error))
    }

    /// Ends the exposure of the region that was attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        let transport = &self.runtime.transport;
        let left = self.check_dynamic().and_then(|()| transport.detach(&self.region, base.addr()));
        let left = left.map_err(|error| self.blame("detach", error))?;
        let is_unused = || {
            let is_returned =
                left.loans.iter().all(|&(to, last)| transport.has_sent(to, Some(last)));
            (is_returned && left.change.is_none_or(|change| self.is_known(change))).then_some(())
        };
        // The program may free the memory next, so this wait must not end early.
        let awaited = Awaited { silent: left.change.is_some(), ..self.awaited("detach", None) };
        while self.runtime.wait(awaited, Wait::new(), is_unused).is_err() {}
        Ok(())
    }

    /// Whether no living rank is still in a load or store that began before a change of the listing.
    fn is_known(&self, change: u64) -> bool {
        let ranks = self.parts.acquainted();
        ranks.iter().enumerate().all(|(seat, &rank)| {
            listing::knows(self.control(), words::presence(ranks.len(), seat), change)
                || self.parts[rank].region.check().is_err()
        })
    }

    fn check_dynamic(&self) -> Result<()> {
        self.check_not_freed()?;
        ensure!(self.agreed.dynamic, WindowKind, "the window is not dynamic");
        Ok(())
    }
}
