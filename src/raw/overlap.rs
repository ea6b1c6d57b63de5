//! Operations whose source overlaps their destination.
//!
//! Routes move data in pieces, and so would read what they have just written. Such an operation goes
//! through a copy, and gives what `memmove` would.

use std::mem::ManuallyDrop;
use std::ops::Range;

use super::call::Call;
use super::reach::{Checked, Manner, Reach};
use super::request::Request;
use crate::data::{Buffer, Stream, StreamMut};
use crate::error::{Result, patiently};
use crate::wait::Wait;

impl Call<'_> {
    /// Whether a plain accumulate overlaps itself, if its target is at `target`. A plain put or get
    /// is a `memmove` already.
    #[inline(always)]
    pub(super) fn plainly_overlaps(&self, target: *mut u8) -> bool {
        let (origin, result, len) = (self.origin.base, self.result.base, self.target.shape.size());
        let meet = |one: *mut u8, other: *mut u8| one.addr().abs_diff(other.addr()) < len;
        let is_met = |other| !self.has_own_origin && meet(origin, other);
        is_met(target) || (self.action.fetches() && (is_met(result) || meet(result, target)))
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

/// Checks a call and starts it, by way of a copy if it overlaps itself.
///
/// # Safety
/// The buffers stay valid until the operation is locally complete.
#[inline(always)]
pub(super) unsafe fn check_and_start(
    on: &impl Reach,
    call: &Call,
    manner: Manner,
) -> Result<Request> {
    let start = || {
        let extent = on.extent(call.target.rank, call.action)?;
        let offset = call.check(extent)?;
        let target =
            extent.here.map(|base| Buffer::new(base.wrapping_offset(offset), call.target.shape));
        let is_target = |buffer| target.is_some_and(|target| meet(buffer, target));
        // SAFETY: the call has passed its checks, and the caller keeps its buffers valid.
        let checked = unsafe { Checked::new(call, offset, manner) };
        let reads_itself = is_target(call.result);
        if reads_itself
            || is_target(call.origin)
            || (call.action.fetches() && meet(call.origin, call.result))
        {
            return start_apart(on, checked, reads_itself);
        }
        on.start_checked(checked)
    };
    start().map_err(|error| on.during(call.action.name(), error))
}

/// Starts a call from a copy of its origin. If it `reads_itself`, it is also awaited, and its
/// result is written last.
#[cold]
fn start_apart(on: &impl Reach, checked: Checked, reads_itself: bool) -> Result<Request> {
    let Checked { call, offset, manner, .. } = checked;
    let given = call.origin.shape.size();
    let fetched = if reads_itself { call.result.shape.size() } else { 0 };
    let (mut copy, mut apart) = (Vec::with_capacity(given + fetched), *call);
    // SAFETY: a checked call's origin is valid, and the stream ends here.
    unsafe { Stream::new(call.origin) }.append_to(&mut copy, given);
    copy.resize(given + fetched, 0);
    apart.origin = Buffer::bytes(copy.as_mut_ptr(), given);
    if reads_itself {
        apart.result = Buffer::bytes(copy.as_mut_ptr().wrapping_add(given), fetched);
    }
    // SAFETY: the buffers have the checked sizes, and the copy is kept until the request is done.
    let apart = unsafe { Checked::new(&apart, offset, Manner { requested: true, ..manner }) };
    let (mut request, copy) = (on.start_checked(apart)?, ManuallyDrop::new(copy));
    let mut outcome = Ok(());
    if reads_itself {
        let mut wait = || request.wait(Wait::new());
        // A call that has written must not report a timeout, which invites a repeat.
        outcome = if call.action.writes() { patiently(wait) } else { wait() };
        if outcome.is_ok() {
            // SAFETY: a checked call's result is valid, and the stream ends here.
            unsafe { StreamMut::new(call.result) }.write(copy[given..].into());
        }
    }
    request.keep(Box::new(ManuallyDrop::into_inner(copy)));
    outcome.map(|()| request)
}
