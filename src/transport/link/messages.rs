//! The carrier between the hosts of a job: the network's active messages.
//!
//! They arrive for all peers together, through the [worker](crate::transport::worker).

use super::carrier::{Batch, Carrier, Limits};
use super::posts::Post;
use crate::protocol::frame::LARGEST_RECORD;

pub(in crate::transport) struct ActiveMessages {
    pub max_message: usize,
}

impl Carrier for ActiveMessages {
    /// Large, because every message costs system calls.
    fn limits(&self) -> Limits {
        let piece = self.max_message.clamp(32 << 10, LARGEST_RECORD) - (4 << 10);
        // A message costs as much as copying a whole frame, so shorter data gathers in one.
        let frame = piece.min(64 << 10);
        Limits {
            frame,
            lend: frame,
            packed: 0,
            piece,
            short_piece: piece,
            eager: false,
            lends_runs: false,
        }
    }

    fn send(&self, batch: &mut Batch) {
        batch.posts.extend(batch.packets.drain(..).map(Post::Message));
    }
}
