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

    /// Ends the exposure of the region that was attached at `base`. After a timeout a neighbour may
    /// still be copying, so the memory has to stay until the call has been repeated.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.try_detach(base.addr()).map_err(|error| self.blame("detach", error))
    }

    fn try_detach(&self, address: usize) -> Result<()> {
        self.check_dynamic()?;
        let (transport, awaited) = (&self.runtime.transport, self.awaited("detach", None));
        let unfinished = self.detaching.lock().remove(&address);
        let change = match transport.detach(&self.region, address) {
            Ok(left) => {
                let are_sent =
                    || left.loans.iter().all(|&(to, last)| transport.has_sent(to, Some(last)));
                let returned = || are_sent().then_some(());
                // An answer that is still leaving reads the memory, so this wait must not end early.
                while self.runtime.wait(awaited, Wait::new(), returned).is_err() {}
                left.change.or(unfinished)
            }
            Err(error) => Some(unfinished.ok_or(error)?),
        };
        let Some(change) = change else { return Ok(()) };
        let awaited = Awaited { silent: true, ..awaited };
        let outcome =
            self.runtime.wait(awaited, Wait::new(), || self.is_known(change).then_some(()));
        outcome.inspect_err(|_| _ = self.detaching.lock().insert(address, change))
    }

    /// Whether no living rank is still in a load or store that began before a change of the listing.
    fn is_known(&self, change: u64) -> bool {
        let ranks = self.parts.acquainted();
        ranks.iter().enumerate().all(|(seat, &rank)| {
            listing::knows(self.control(), words::presence(ranks.len(), seat), change)
                || self.parts[rank].region.has_dead_owner()
        })
    }

    fn check_dynamic(&self) -> Result<()> {
        self.check_not_freed()?;
        ensure!(self.agreed.dynamic, WindowKind, "the window is not dynamic");
        Ok(())
    }
}
