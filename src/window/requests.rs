//! What a window knows of one requested operation.

use super::state::WindowState;
use crate::error::{Error, Result};
use crate::protocol::Ticket;
use crate::wait::Core;

impl WindowState {
    /// `Some` once the buffers of the operation on `rank` are released.
    #[inline]
    pub(crate) fn request_outcome(
        &self,
        rank: usize,
        ticket: Ticket,
        core: &mut Core,
    ) -> Option<Result<()>> {
        let region = &self.parts[rank].region;
        if let Some(mut channel) = core.transport.used_channel(region) {
            return channel.flush_request(ticket);
        }
        // Freeing a window completes its operations, and ending the runtime drops them.
        Some(match &mut *self.lost_requests.lock() {
            Some(lost) => lost.remove(&(rank, ticket)).map_or(Ok(()), Err),
            None => region.check(),
        })
    }

    /// The earliest death among the window's ranks.
    pub(crate) fn first_death(&self, core: &Core) -> Option<Error> {
        core.health.first_death(&self.members).cloned()
    }
}
