//! How large messages are, by carrier.

use crate::protocol::frame::LARGEST_RECORD;

/// The message sizes that suit the way to a peer. Both ends arrive at the same ones.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// A frame of small operations leaves when it has grown to this.
    pub frame: usize,
    /// From this size on, data is sent from where it lies.
    pub lend: usize,
    /// Large transfers move in pieces of this size.
    pub piece: usize,
    /// Whether a message is so cheap that a lone request should not wait for company.
    pub eager: bool,
    /// Whether long answers may be stored past the cache, because the link's reader fences them.
    pub streams: bool,
}

impl Limits {
    /// Small, so that the receiver works on one message while the sender writes the next.
    pub(super) const RING: Self =
        Self { frame: 4 << 10, lend: 2 << 10, piece: 16 << 10, eager: true, streams: false };

    /// Large, because every message costs system calls.
    pub(super) fn network(max_message: usize) -> Self {
        let piece = max_message.clamp(32 << 10, LARGEST_RECORD) - (4 << 10);
        Self { frame: piece.min(64 << 10), lend: 16 << 10, piece, eager: false, streams: false }
    }
}
