//! What the watchdog is told of operations, and of the calls of other libraries.

use super::call::Call;
use super::overlap::check_and_start;
use super::reach::Manner;
use super::window::Window;
use super::world::World;
use crate::config::Progress;
use crate::data::{Buffer, Op, copy};
use crate::health::{ForeignCall, LONGEST_WORD, Operands};
use crate::platform;
use crate::protocol::Action;

impl World {
    /// Has the watchdog report a rank that is stuck in one of these, if it is on.
    pub fn watch_foreign_calls(&self, calls: &[&'static ForeignCall]) {
        self.runtime().with_core(|core| core.health.stalls.watch(calls));
    }

    /// Lets the watchdog look. While a program calls [`Self::progress`], no thread of ours does.
    #[inline]
    pub fn let_watchdog_look(&self) {
        if self.runtime().polls.is_some() {
            self.runtime().watch(platform::now());
        }
    }
}

impl Window {
    /// Comes before the call is checked and issued.
    ///
    /// # Safety
    /// The call's origin is valid.
    #[inline]
    pub(super) unsafe fn note_call(&self, call: &Call) {
        if self.runtime.polls.as_ref().is_some_and(|polls| !polls.has_headway()) {
            // SAFETY: the caller's promise.
            unsafe { self.note_possible_poll(call) }
        }
    }

    #[inline(never)]
    unsafe fn note_possible_poll(&self, call: &Call) {
        let (Call { action, origin, target, .. }, len) = (*call, call.target.shape.size());
        let is_word = (1..=LONGEST_WORD).contains(&len) && call.is_plain();
        if !(action.fetches() && is_word && call.has_matching_sizes()) {
            return self.note_headway();
        }
        let mut operands = Operands::default();
        if action.writes() {
            // SAFETY: the origin is one block of at most two words.
            unsafe { copy(operands.as_mut_ptr(), origin.base, origin.shape.size()) };
        }
        let writes = match action {
            Action::Fetch(_, Op::Sum | Op::Product | Op::BitXor | Op::LogicalXor) => {
                if operands != Operands::default() {
                    return self.note_headway();
                }
                false
            }
            _ => action.writes(),
        };
        if self.runtime.settings.progress == Progress::Manual {
            self.world().let_watchdog_look();
        }
        let place = (target.rank, target.displacement);
        if let Some(sample) = self.note_read(action, place, writes.then_some(operands)) {
            // It goes first, so that it is over when the program's is. That one reports any error.
            let get = Call::get(Buffer::bytes(sample, len), target);
            // SAFETY: the sample has room for a word, and lasts as long as the runtime.
            _ = unsafe { check_and_start(self, &get, Manner::new(false)) };
        }
    }
}
