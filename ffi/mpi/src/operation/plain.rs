//! Operations in which every side has the same count of one dense predefined type.
//!
//! They go straight to the runtime, which is inlined here. All else, bad arguments and bent rules
//! included, takes the way through `shaped`. Each function is as unsafe as its MPI call.

use std::ffi::c_void;

use onesided::ErrorKind;
use onesided::raw::{Buffer, Call, Element, Op, Shape, Targets};

use self::Transfer::{Accumulate, Get, Put};
use super::issue::{Items, Place, Tracking, issue, unlikely};
use super::shaped;
use crate::datatype::{self, Content};
use crate::failure::{Result, ensure};
use crate::host::sys::*;
use crate::op;
use crate::window::window;

/// An operation with one buffer. Its operator is the host's at first, and then the runtime's.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer<O> {
    Put,
    Get,
    Accumulate(O),
}

/// The buffer and the content of a transfer that can skip `shaped`.
#[inline(always)]
fn plain<'a>(
    base: *const c_void,
    local: Items,
    place: Place,
    target: Items,
) -> Option<(Buffer<'a>, Content)> {
    let Items(count, handle) = target;
    if local != target || count <= 0 || base.is_null() || !place.is_ordinary() {
        return None;
    }
    let datatype = datatype::known(handle).filter(|known| known.exact.is_dense)?;
    let shape = Shape::bytes(datatype.exact.size.checked_mul(count as usize)?);
    Some((Buffer::new(base.cast(), shape), datatype.content))
}

/// The outcome of a plain call. None if it was refused for a rule that `shaped` may bend.
#[inline(always)]
fn settled(outcome: onesided::Result<()>) -> Option<Result> {
    #[cold]
    #[inline(never)]
    fn failed(error: onesided::Error) -> Option<Result> {
        (!matches!(error.kind(), ErrorKind::Epoch | ErrorKind::Op)).then(|| Err(error.into()))
    }
    outcome.map_or_else(failed, |()| Some(Ok(())))
}

/// Each export passes a constant kind, so nothing of the others is left in it.
#[inline(always)]
pub unsafe fn transfer(
    win: MPI_Win,
    base: *const c_void,
    origin: Items,
    place: Place,
    target: Items,
    kind: Transfer<MPI_Op>,
    mut request: Tracking,
) -> Result {
    let window = window(win)?;
    let kind = match kind {
        Put => Put,
        Get => Get,
        Accumulate(op) => Accumulate(op::translate(op)?),
    };
    ensure!(kind != Accumulate(Op::NoOp), OP, "MPI_NO_OP is only for calls that fetch");
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        if let Some((buffer, content)) = plain(base, origin, place, target)
            && let at = place.target(buffer.shape)
            && let Some(call) = match (kind, content) {
                (Put, _) => Some(Call::put(buffer, at)),
                (Get, _) => Some(Call::get(buffer, at)),
                (Accumulate(op), Content::Elements(of)) => {
                    Some(Call::accumulate(buffer, at, of, op))
                }
                (Accumulate(_), _) => None,
            }
            && let Some(outcome) = settled(issue(window, call, &mut request))
        {
            return outcome;
        }
        unlikely();
        match kind {
            Put => shaped::write(window, base, origin, place, target, None, request),
            Get => shaped::get(window, base.cast_mut(), origin, place, target, request),
            Accumulate(op) => shaped::write(window, base, origin, place, target, Some(op), request),
        }
    }
}

#[inline(always)]
pub unsafe fn get_accumulate(
    win: MPI_Win,
    origin: *const c_void,
    sent: Items,
    result: *mut c_void,
    room: Items,
    place: Place,
    target: Items,
    op: MPI_Op,
    mut request: Tracking,
) -> Result {
    let (window, op) = (window(win)?, op::translate(op)?);
    // MPI_NO_OP ignores the origin, which may then be anything.
    let (origin, sent) =
        if op == Op::NoOp { (result.cast_const(), target) } else { (origin, sent) };
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe {
        if let Some((into, Content::Elements(element))) = plain(result, room, place, target)
            && sent == target
            && !origin.is_null()
            && let from = Buffer::new(origin.cast(), into.shape)
            && let call = Call::get_accumulate(from, into, place.target(into.shape), element, op)
            && let Some(outcome) = settled(issue(window, call, &mut request))
        {
            return outcome;
        }
        unlikely();
        shaped::get_accumulate(window, origin, sent, result, room, place, target, op, request)
    }
}

/// What the one item of an atomic is, if its type is predefined and has arithmetic.
#[inline(always)]
fn single(handle: MPI_Datatype) -> Option<Element> {
    match datatype::known(handle).filter(|known| known.is_predefined)?.content {
        Content::Elements(element) => Some(element),
        _ => None,
    }
}

#[inline(always)]
pub unsafe fn fetch_and_op(
    win: MPI_Win,
    origin: *const c_void,
    result: *mut c_void,
    handle: MPI_Datatype,
    place: Place,
    op: MPI_Op,
) -> Result {
    let (window, op) = (window(win)?, op::translate(op)?);
    let origin = if op == Op::NoOp { result.cast_const() } else { origin };
    let (from, into, rank, at) = (origin.cast(), result.cast(), place.rank(), place.displacement());
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe {
        if let Some(element) = single(handle)
            && place.is_ordinary()
            && !(origin.is_null() || result.is_null())
            && let Some(outcome) =
                settled(window.core.fetch_and_op(from, into, rank, at, element, op))
        {
            return outcome;
        }
        unlikely();
        shaped::fetch_and_op(window, origin, result, handle, place, op)
    }
}

#[inline(always)]
pub unsafe fn compare_and_swap(
    win: MPI_Win,
    [new, expected]: [*const u8; 2],
    result: *mut u8,
    handle: MPI_Datatype,
    place: Place,
) -> Result {
    let (window, rank, at) = (window(win)?, place.rank(), place.displacement());
    // SAFETY: the program keeps the result valid until the operation completes.
    unsafe {
        if let Some(element) = single(handle).filter(|element| element.is_integer())
            && place.is_ordinary()
            && !(new.is_null() || expected.is_null() || result.is_null())
            && let swapped = window.core.compare_and_swap(new, expected, result, rank, at, element)
            && let Some(outcome) = settled(swapped)
        {
            return outcome;
        }
        unlikely();
        shaped::compare_and_swap(window, [new, expected], result, handle, place)
    }
}
