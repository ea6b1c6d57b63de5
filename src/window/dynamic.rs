//! Attaching memory to a dynamic window, and detaching it.

use super::state::WindowState;
use crate::data::LentMut;
use crate::error::{Result, ensure};
use crate::wait::Wait;

impl WindowState {
    /// The loan ends when the memory has been detached, or the window freed.
    pub(crate) fn attach_memory(&self, memory: LentMut) -> Result<()> {
        let len = memory.len();
        ensure!(len == 0 || !memory.start().is_null(), Argument, "{len} bytes at a null address");
        self.check_dynamic()?;
        self.runtime.transport.attach(&self.region, memory)
    }

    pub(crate) fn detach_memory(&self, address: usize) -> Result<()> {
        self.check_dynamic()?;
        let transport = &self.runtime.transport;
        let loans = transport.detach(&self.region, address)?;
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
