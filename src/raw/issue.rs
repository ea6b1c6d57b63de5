//! A window as the target of operations, with its quick way for the common ones.

use std::any::Any;
use std::sync::Weak;

use super::call::{Call, Extent};
use super::operations::Targets;
use super::overlap::check_and_start;
use super::reach::{Checked, Manner, Reach};
use super::request::Request;
use super::window::Window;
use crate::error::{Error, Result, ensure};
use crate::protocol::Action;
use crate::transport::{Mark, PlainOperation};

impl Targets for Window {
    #[inline(always)]
    unsafe fn issue_quickly(&self, call: Call, requested: bool) -> bool {
        // A program may poll a word by such requests, with no flush between them.
        if requested && call.action.fetches() {
            let part = self.parts.in_run(call.target.rank);
            part.map_or_else(|| self.tick(), |part| self.tick_for(part));
        }
        // An observed call takes this way too, but out of line, where it cannot slow the others.
        // SAFETY: the caller keeps the buffers valid until local completion.
        !self.observed && unsafe { self.issue_if_plain(call, requested) }
    }
}

impl Window {
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn observe_if_plain(&self, call: &Call, requested: bool) -> bool {
        // SAFETY: the caller's buffers are valid.
        unsafe { self.note_call(call) };
        let (began, Call { action, target, .. }) = (self.begin_operation(), call);
        // SAFETY: the caller keeps the buffers valid until local completion.
        let issued = unsafe { self.issue_if_plain(*call, requested) };
        if issued {
            self.end_operation(began, &self.parts[target.rank], *action, target.shape.size());
        }
        issued
    }

    #[inline(always)]
    unsafe fn issue_if_plain(&self, call: Call, requested: bool) -> bool {
        let Call { action, origin, result, target, .. } = call;
        let (len, atomic) = (target.shape.size(), action.element().is_some());
        let Some(part) = self.parts.in_run(target.rank) else { return false };
        let Some(offset) = part.offset_of(action, target.displacement, len) else { return false };
        let well_typed = !atomic || (action.is_defined() && action.fits(len));
        if !(call.is_plain() && call.has_matching_sizes() && well_typed) {
            return false;
        }
        if atomic && call.plainly_overlaps(part.mapping().wrapping_add(offset)) {
            return false;
        }
        let buffers = (origin.base.cast_const(), result.base);
        // SAFETY: the range lies in the part, the buffers match it, and the caller keeps them valid.
        let operation =
            unsafe { PlainOperation::new(action, buffers, part.mapping(), (offset, len)) };
        self.issue_plain(part, operation, requested)
    }
}

impl Reach for Window {
    #[inline(always)]
    fn extent(&self, rank: usize, action: Action) -> Result<Extent> {
        let part = self.part(rank)?;
        part.check_access(action)?;
        // A dynamic window has no mapping, so its addresses count from null.
        let is_here = !part.mapping().is_null() || rank == self.world().rank();
        Ok(Extent {
            limit: part.region.limit(),
            unit: part.unit,
            rank: Some(rank),
            is_dynamic: self.agreed.dynamic,
            here: is_here.then(|| part.mapping()),
        })
    }

    #[inline(always)]
    fn start_checked(&self, checked: Checked) -> Result<Request> {
        let Checked { call, offset, manner: Manner { requested, .. }, .. } = checked;
        let (rank, part) = (call.target.rank, &self.parts[call.target.rank]);
        if self.agreed.terms.has_single_words() && !call.keeps_to_single_words(part, offset) {
            ensure!(
                self.wide_locks().get().is_some(),
                Op,
                "the window has the single-word hint, which allows one aligned integer of 4 or 8 bytes, and no product, minimum, maximum or logical operation"
            );
            // SAFETY: the call has passed its checks, and its buffers are lent.
            return unsafe { self.emulate(call, offset) }.map(|()| Request::DONE);
        }
        // SAFETY: the call was checked against this part, which is open until the window is freed.
        let ticket = self.issue_operation(rank, unsafe { checked.on(&part.region) }, requested)?;
        Ok(Request::new(self, rank, ticket.filter(|_| requested), call.action).at(offset))
    }

    #[inline(never)]
    unsafe fn issue_checked(&self, call: &Call, manner: Manner) -> Result<Request> {
        let is_observed = self.observed && manner.post_size.is_none();
        // SAFETY: the caller keeps the buffers valid until local completion.
        unsafe {
            if is_observed && self.observe_if_plain(call, manner.requested) {
                return Ok(Request::DONE);
            }
            check_and_start(self, call, manner)
        }
    }

    fn find_counter(&self, counter: usize) -> Result<usize> {
        self.counter_word(counter)
    }

    fn count_up(&self, rank: usize, word: usize) -> Result<()> {
        self.notify(rank, word)
    }

    #[inline]
    fn await_results(&self, rank: usize, since: Option<Mark>) -> Result<()> {
        since.map_or_else(|| self.drain(Some(rank)), |mark| self.drain_since(Some(rank), mark))
    }

    fn now(&self) -> Option<Mark> {
        Some(self.mark())
    }

    fn identity(&self) -> Weak<dyn Any> {
        std::sync::Arc::downgrade(&self.0) as _
    }

    fn during(&self, call: &str, error: Error) -> Error {
        self.blame(call, error)
    }
}
