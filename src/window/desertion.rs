//! The end of a window that cannot be freed, because every other rank has died.

use super::epochs::AccessEpoch;
use super::state::WindowState;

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
        let is_deserted = self.runtime.change_core(|core| {
            neighbours
                .iter()
                .for_each(|(rank, _)| core.health.note_exit(*rank, &mut core.transport));
            // Once the runtime has ended, the network is never driven again.
            let is_quiet = core.health.has_ended()
                || !(self.agreed.rdma
                    || self.any_channel(&mut core.transport, |each| each.holds_buffers()));
            let is_deserted =
                is_quiet && core.health.has_outlived_all(neighbours.iter().map(|(rank, _)| *rank));
            if is_deserted && epochs.access != AccessEpoch::Freed {
                self.close(core);
            }
            is_deserted
        });
        if is_deserted {
            epochs.access = AccessEpoch::Freed;
        }
        is_deserted
    }
}
