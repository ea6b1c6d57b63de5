//! What start-up needs from a launcher.

use crate::Result;

/// A process's place in its job.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub launcher: &'static str,
    pub rank: usize,
    pub size: usize,
}

/// A launcher, or what stands in for one.
pub(crate) trait Bootstrap {
    fn seat(&self) -> Seat;

    /// Returns every rank's bytes, whose lengths may differ. It blocks, and drives nothing.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Signs off. It waits for no other rank, since a launcher's barrier may wait for a dead one.
    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asks the launcher to end the job. The caller prints `message` and exits afterwards.
    fn abort(&mut self, _status: i32, _message: &str) {}
}
