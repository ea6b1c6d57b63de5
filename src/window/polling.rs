//! Tells the watchdog what a program polls in a window.

use super::state::WindowState;
use crate::health::{Need, Operands, Stall, Subject};
use crate::protocol::{Action, Ticket};

impl WindowState {
    /// For an operation that is no poll.
    #[inline]
    pub(crate) fn note_headway(&self) {
        self.runtime.polls.iter().for_each(|polls| polls.note_headway());
    }

    /// Notes a read of one word. Returns where to get a copy of it, if the watchdog wants one.
    pub(crate) fn note_read(
        &self,
        action: Action,
        (rank, displacement): (usize, usize),
        operands: Option<Operands>,
    ) -> Option<*mut u8> {
        let offset = displacement.checked_mul(self.parts.get(rank)?.unit)?;
        self.note_poll(Subject::Word { rank, offset, operands }, || {
            self.poll(action.name(), Need::Change(self.members.get(rank), offset))
        })
    }

    /// Notes a test of a request.
    #[cold]
    pub(crate) fn note_test(
        &self,
        (action, ticket): (Action, Ticket),
        (rank, offset): (usize, Option<isize>),
        has_ended: bool,
    ) {
        let subject = Subject::Request { rank, ticket };
        if has_ended {
            return self.runtime.polls.iter().for_each(|it| it.forget(self.agreed.id, subject));
        }
        self.note_poll(subject, || {
            let need = Need::Request(self.parts[rank].region.name(), offset);
            let stall = self.poll(&format!("a test of {}", action.name()), need);
            Stall { members: self.members.iter().collect(), ..stall }
        });
    }

    /// Notes a `call` by which the program looks at this rank's own memory or counters.
    #[cold]
    pub(super) fn note_look(&self, call: &'static str, value: u64) {
        self.note_poll(Subject::Own { call, value }, || self.poll(call, Need::Elsewhere));
    }

    fn note_poll(&self, subject: Subject, describe: impl FnOnce() -> Stall) -> Option<*mut u8> {
        self.runtime.polls.as_ref()?.note(self.agreed.id, subject, describe)
    }

    fn poll(&self, operation: &str, need: Need) -> Stall {
        let call = self.awaited(operation, None).to_string();
        Stall { is_poll: true, ..Stall::new(operation, call, self.agreed.id, need) }
    }
}
