//! Attaching memory to a dynamic window, and detaching it.

use super::state::WindowState;
use crate::data::LentMut;
use crate::error::{Result, ensure};
use crate::wait::Wait;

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
        let loans = self.check_dynamic().and_then(|()| transport.detach(&self.region, base.addr()));
        let loans = loans.map_err(|error| self.blame("detach", error))?;
        let returned =
            || loans.iter().all(|&(peer, last)| transport.has_sent(peer, Some(last))).then_some(());
        // An answer that is still leaving reads the memory, so this wait must not end early.
        while self.runtime.wait(self.awaited("detach", None), Wait::new(), returned).is_err() {}
        Ok(())
    }

    fn check_dynamic(&self) -> Result<()> {
        self.check_not_freed()?;
        ensure!(self.agreed.dynamic, WindowKind, "the window is not dynamic");
        Ok(())
    }
}
