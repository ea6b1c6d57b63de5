//! Operations whose source overlaps their destination.
//!
//! Routes move data in pieces, and so would read what they have just written. Such an operation goes
//! through a copy, and gives what `memmove` would.

use std::mem::ManuallyDrop;
use std::ops::Range;

use super::call::Call;
use super::request::Request;
use super::window::Window;
use crate::data::{Buffer, Stream, StreamMut};
use crate::error::{Result, patiently};
use crate::protocol::Ticket;
use crate::wait::Wait;
use crate::window::Part;

impl Call<'_> {
    /// Whether a plain accumulate overlaps itself, if its target is at `target`. A plain put or get
    /// is a `memmove` already.
    #[inline(always)]
    pub(super) fn plainly_overlaps(&self, target: *mut u8) -> bool {
        let (origin, result, len) = (self.origin.base, self.result.base, self.target.shape.size());
        let meet = |one: *mut u8, other: *mut u8| one.addr().abs_diff(other.addr()) < len;
        meet(origin, target)
            || (self.action.fetches() && (meet(origin, result) || meet(result, target)))
    }
}

/// The addresses from a buffer's first byte to its last.
fn bounds(buffer: Buffer) -> Range<usize> {
    let span = buffer.shape.span();
    let at = |offset| buffer.base.addr().wrapping_add_signed(offset);
    at(span.start)..at(span.end)
}

pub(super) fn meet(one: Buffer, other: Buffer) -> bool {
    let (one, other) = (bounds(one), bounds(other));
    one.start.max(other.start) < one.end.min(other.end)
}

impl Window {
    /// If a checked call overlaps itself, returns whether its result and its target do.
    #[inline]
    pub(super) fn find_overlap(&self, call: &Call, part: &Part, offset: isize) -> Option<bool> {
        // In a dynamic window there is no mapping, and the offset is an address.
        let is_here = !part.mapping().is_null() || call.target.rank == self.world().rank();
        let target = Buffer::new(part.mapping().wrapping_offset(offset), call.target.shape);
        let reads_itself = is_here && meet(call.result, target);
        let overlaps = reads_itself
            || (is_here && meet(call.origin, target))
            || (call.action.fetches() && meet(call.origin, call.result));
        overlaps.then_some(reads_itself)
    }

    /// Issues a call from a copy of its origin. If it `reads_itself`, it is also awaited, and its
    /// result is written last.
    ///
    /// # Safety
    /// As for [`Self::issue_checked`].
    #[cold]
    pub(super) unsafe fn issue_apart(
        &self,
        call: &Call,
        reads_itself: bool,
        (requested, post_size): (bool, Option<usize>),
    ) -> Result<Option<Ticket>> {
        self.release_copies()?;
        let (rank, given) = (call.target.rank, call.origin.shape.size());
        let fetched = if reads_itself { call.result.shape.size() } else { 0 };
        let mut copy = Vec::with_capacity(given + fetched);
        // SAFETY: the origin is valid, and the stream ends here.
        unsafe { Stream::new(call.origin) }.append_to(&mut copy, given);
        copy.resize(given + fetched, 0);
        let (mut copy, mut apart) = (ManuallyDrop::new(copy), *call);
        apart.origin = Buffer::bytes(copy.as_mut_ptr(), given);
        if reads_itself {
            apart.result = Buffer::bytes(copy.as_mut_ptr().wrapping_add(given), fetched);
        }
        // SAFETY: the copy is freed only once the operation is locally complete.
        let mut issued =
            unsafe { self.issue_checked(&apart, requested || reads_itself, post_size) };
        if reads_itself && let Ok(ticket) = issued {
            let mut request = Request::new(self, rank, ticket, call.action);
            let mut wait = || request.wait(Wait::new());
            // A call that has written must not report a timeout, which invites a repeat.
            issued = if call.action.writes() { patiently(wait) } else { wait() }.map(|()| None);
            if issued.is_ok() {
                // SAFETY: the result is valid, and the stream ends here.
                unsafe { StreamMut::new(call.result) }.write(copy[given..].into());
            }
        }
        match issued {
            Ok(None) => drop(ManuallyDrop::into_inner(copy)),
            _ => self.copies().lock().push((rank, copy)),
        }
        issued
    }

    /// Frees the copies of earlier calls, so that they do not pile up.
    fn release_copies(&self) -> Result<()> {
        let next = || self.copies().lock().pop();
        while let Some((rank, copy)) = next() {
            match self.await_buffers(rank) {
                Ok(()) => drop(ManuallyDrop::into_inner(copy)),
                Err(error) if error.is_resumable() => {
                    self.copies().lock().push((rank, copy));
                    return Err(error);
                }
                // The calls that cover the lost operation report it, and its copy stays reserved.
                Err(_) => {}
            }
        }
        Ok(())
    }
}
