//! An operation on its way through the `rdma` route.

use std::ops::Range;

use crate::protocol::{Action, Ticket};
use crate::transport::link::Link;
use crate::transport::link::posts::RemoteAddress;
use crate::transport::operation::{Operation, Transfer};
use crate::transport::route::framed::Frames;

/// UCX queues without bound, so a channel hands it no more posts than this.
pub(super) const POSTS: usize = 512;
/// A layout goes by frames if it has more blocks than this, of fewer bytes than that.
const FINE_LAYOUT: (usize, usize) = (8, 512);

pub(super) struct Task {
    pub ticket: Ticket,
    pub transfer: Box<Transfer>,
    pub requested: bool,
    /// The target's bytes, from the first to the last.
    pub bounds: Range<usize>,
    pub course: Course,
    /// Whether it has passed the operations that it must not overtake.
    pub in_order: bool,
}

#[derive(Clone)]
pub(super) enum Course {
    Unresolved,
    /// The transfer's offsets count from here.
    Direct(RemoteAddress),
    Frames,
}

impl Task {
    pub fn new(ticket: Ticket, operation: &Operation, requested: bool) -> Self {
        let transfer = match operation.action() {
            // The network reads a put's origin itself, which may be after the task has gone.
            Action::Put => Box::new(operation.transfer()),
            _ => operation.queued(),
        };
        let blocks = operation.blocks();
        let fine = operation.post_size.is_none()
            && blocks > FINE_LAYOUT.0
            && operation.len() / blocks < FINE_LAYOUT.1;
        let course = if fine { Course::Frames } else { Course::Unresolved };
        Self { ticket, transfer, requested, bounds: operation.bounds(), course, in_order: false }
    }

    /// Goes on with a copy of the origin.
    pub fn release_origin(&mut self) {
        if !self.transfer.origin.is_copy() {
            self.transfer.origin.keep_copy();
        }
    }

    /// Has the target apply it, and confirm that. Returns its ticket in the frames.
    pub fn delegate(self, frames: &mut Frames, link: &mut Link) -> Ticket {
        let request = self.requested.then_some(self.ticket);
        let framed = frames.enqueue(self.transfer, request, link);
        frames.want_confirmation(framed);
        framed
    }
}
