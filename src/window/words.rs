//! The control words through which the ranks of a window signal each other.

use crate::transport::ControlBlock;

/// Counts origins that ended a start/complete epoch.
pub(super) const COMPLETED: usize = ControlBlock::SIGNALS;
/// One counter per round of a fence.
pub(super) const FENCE: usize = COMPLETED + 8;
/// One bit for the seat of each acquainted target, which each of its posts flips.
pub(super) const POSTED: usize = FENCE + 32;

/// In a dynamic window, each seat has a line of words that show when it is using attached memory.
pub(super) fn presence(seats: usize, seat: usize) -> usize {
    (POSTED + seats.div_ceil(64)).next_multiple_of(8) + 8 * seat
}

pub(super) fn count(seats: usize, dynamic: bool) -> usize {
    presence(seats, if dynamic { seats } else { 0 }) - ControlBlock::SIGNALS
}
