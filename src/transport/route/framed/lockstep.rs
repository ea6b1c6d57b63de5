//! Notices a program that waits for each operation by itself, so that gathering would only delay it.

use crate::protocol::Ticket;

#[derive(Default)]
pub(super) struct Lockstep {
    /// The last ticket that somebody has flushed.
    flushed: Ticket,
    /// Whether that flush waited for the answer to a single operation, as the next then mostly does.
    is_on: bool,
    /// Whether there has since been a copy around the frames, which takes no ticket.
    has_gone_around: bool,
}

impl Lockstep {
    /// Whether the operation that gets `ticket` will probably be flushed by itself.
    #[inline(always)]
    pub fn expects_flush_of(&self, ticket: Ticket) -> bool {
        self.is_on && ticket == self.flushed + 1 && !self.has_gone_around
    }

    #[inline(always)]
    pub fn note_flush(&mut self, ticket: Ticket, needs_answer: impl FnOnce() -> bool) {
        if ticket > self.flushed {
            self.is_on = ticket == self.flushed + 1 && !self.has_gone_around && needs_answer();
            self.flushed = ticket;
        }
        self.has_gone_around = false;
    }

    pub fn note_going_around(&mut self) {
        self.has_gone_around = true;
    }
}
