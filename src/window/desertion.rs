//! The end of a window that cannot be freed, because every other rank has died.

use super::epochs::AccessEpoch;
use super::state::WindowState;
use crate::wait::Core;

impl WindowState {
    /// Lets go of the window's memory if no other process of the job is left to touch it. If this
    /// returns true, the window is as good as freed.
    ///
    /// # Safety
    /// No other thread is using the window or its memory.
    pub unsafe fn free_if_deserted(&self) -> bool {
        // A neighbour that is taken for dead may yet be alive, and needs nobody's help to write.
        let neighbours = &self.runtime.ranks.host.neighbours;
        if neighbours.iter().any(|(_, neighbour)| neighbour.is_alive()) {
            return false;
        }
        let mut epochs = self.epochs.lock();
        let (runtime, gone) = (&self.runtime, neighbours.iter().map(|(rank, _)| *rank));
        runtime.with_core(|core| {
            gone.clone().for_each(|rank| core.health.note_exit(rank, &runtime.transport))
        });
        runtime.follow_up(true);
        // Once the runtime has ended, the network is never driven again.
        let is_quiet = !(self.agreed.terms.rdma || self.holds_buffers());
        let is_deserted = runtime.with_core(|Core { health, .. }| {
            (is_quiet || health.has_ended()) && health.has_outlived_all(gone)
        });
        if is_deserted
            && std::mem::replace(&mut epochs.access, AccessEpoch::Freed) != AccessEpoch::Freed
        {
            drop(epochs);
            // SAFETY: no other process is left, and the network has let go.
            unsafe { self.close() };
        }
        is_deserted
    }
}
