//! Checks a peer's records before the transport sees them, and cuts frames into slices.
//!
//! A frame of a few bytes can ask for megabytes. The next slice is applied only when the replies to
//! the last have left, which bounds what a peer that reads nothing can cost.

use crate::protocol::frame::{Block, Malformed, Reader, Record};
use crate::protocol::{Action, Control};

/// What a peer may ask of one region.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub writable: bool,
    /// No record covers more bytes than this.
    pub piece: usize,
    /// A slice ends with the record that takes it to this many.
    pub slice: usize,
}

/// Returns how many bytes of `records` make up the next slice. The transport checks its bounds, and
/// never has to park it: it has no lock, and no notification that would wait for a reply to leave.
pub(super) fn next_slice(records: Reader, rules: Rules) -> Result<usize, Malformed> {
    let (mut rest, mut covered, mut has_get) = (records, 0, false);
    while !rest.is_empty() && covered < rules.slice {
        let before = rest;
        let (action, len) = match rest.record()? {
            Record::Block(Block { action, len, .. }) => (action, len),
            Record::Grid { action, grid, .. } => (action, grid.bytes()),
            Record::Runs { action, runs, .. } => (action, runs.bytes()),
            Record::Control(Control::Notify(_)) if has_get => {
                return Ok(records.unread() - before.unread());
            }
            Record::Control(Control::Notify(_)) => continue,
            _ => return Err(Malformed),
        };
        if len > rules.piece || !(rules.writable || action == Action::Get) {
            return Err(Malformed);
        }
        has_get |= action == Action::Get;
        covered += len;
    }
    Ok(records.unread() - rest.unread())
}
