//! The place in a round of progress for a client of the transport that has connections of its own.

use std::any::Any;

use crate::error::Error;
use crate::network::PeerId;
use crate::transport::Engine;

/// Reads its peers' lines, and hands their frames to the transport. The runtime's lock guards it.
pub(crate) trait Switchboard: Any + Send {
    /// Runs one round. True if anything happened.
    fn poll(&mut self, transport: &mut Engine) -> bool;

    /// A round that leaves nothing out, after which new work rings the bell.
    fn poll_before_sleep(&mut self, transport: &mut Engine) -> bool;

    /// Hears that the transport has let go of a peer.
    fn note_loss(&mut self, peer: PeerId, error: Error, transport: &mut Engine);
}
