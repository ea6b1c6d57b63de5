//! The ten one-sided operations.
//!
//! Where every side has the same count of one dense predefined type, the call goes straight to the
//! runtime, which is inlined here. All else, bad arguments and bent rules included, takes the
//! way through `shaped`.

mod exports;
mod shaped;

use std::ffi::{c_int, c_void};

use onesided_c::*;

use crate::datatype::{self, Content};
use crate::failure::{Result, ensure, status};
use crate::host::sys::*;
use crate::op;
use crate::window::table::window;

/// So many of a datatype. Like [`Place`], it is small enough to travel in registers.
#[derive(Clone, Copy, PartialEq)]
struct Items(isize, MPI_Datatype);

/// A rank, and a displacement in its memory.
#[derive(Clone, Copy)]
struct Place(c_int, MPI_Aint);

/// Where a call wants its request, if it has one.
type Tracking<'a> = Option<&'a mut *mut onesided_request>;

impl Place {
    #[inline(always)]
    fn is_ordinary(self) -> bool {
        self.0 >= 0 && self.1 >= 0
    }

    /// Of use only if the place is ordinary.
    #[inline(always)]
    fn unchecked(self) -> (usize, usize) {
        (self.0 as usize, self.1 as usize)
    }

    /// None for `MPI_PROC_NULL`.
    #[inline(always)]
    fn checked(self) -> Result<Option<(usize, usize)>> {
        let Some(rank) = crate::epoch::peer(self.0)? else { return Ok(None) };
        let displacement = self.1;
        ensure!(displacement >= 0, DISP, "the displacement {} is negative", { displacement });
        Ok(Some((rank, displacement as usize)))
    }
}

/// The bytes and the content of a transfer that can skip `shaped`.
#[inline(always)]
fn plain(
    buffer: *const c_void,
    local: Items,
    place: Place,
    target: Items,
) -> Option<(usize, Content)> {
    let Items(count, handle) = target;
    if local != target || count <= 0 || buffer.is_null() || !place.is_ordinary() {
        return None;
    }
    let datatype = datatype::known(handle).filter(|known| known.exact.is_dense)?;
    Some((datatype.exact.size.checked_mul(count as usize)?, datatype.content))
}

/// The outcome of a plain call. None if it was refused for a rule that `shaped` may bend.
#[inline(always)]
fn settled(code: onesided_status) -> Option<Result> {
    (!matches!(code, ONESIDED_ERR_EPOCH | ONESIDED_ERR_OP)).then(|| status(code))
}

/// # Safety
/// As for `MPI_Put`; and so on for each operation.
#[inline(always)]
unsafe fn put(
    win: MPI_Win,
    origin: *const c_void,
    sent: Items,
    place: Place,
    target: Items,
    mut request: Tracking,
) -> Result {
    let (window, (rank, at)) = (window(win)?, place.unchecked());
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        if let Some((len, _)) = plain(origin, sent, place, target)
            && let code = onesided_put(window.raw(), origin, len, rank, at, request.as_deref_mut())
            && let Some(outcome) = settled(code)
        {
            return outcome;
        }
        shaped::put(window, origin, sent, place, target, request)
    }
}

#[inline(always)]
unsafe fn get(
    win: MPI_Win,
    result: *mut c_void,
    room: Items,
    place: Place,
    target: Items,
    mut request: Tracking,
) -> Result {
    let (window, (rank, at)) = (window(win)?, place.unchecked());
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        if let Some((len, _)) = plain(result, room, place, target)
            && let code = onesided_get(window.raw(), result, len, rank, at, request.as_deref_mut())
            && let Some(outcome) = settled(code)
        {
            return outcome;
        }
        shaped::get(window, result, room, place, target, request)
    }
}

#[inline(always)]
unsafe fn accumulate(
    win: MPI_Win,
    origin: *const c_void,
    sent: Items,
    place: Place,
    target: Items,
    op: MPI_Op,
    mut request: Tracking,
) -> Result {
    let (window, op, (rank, at)) = (window(win)?, op::translate(op)?, place.unchecked());
    ensure!(op != ONESIDED_NO_OP, OP, "MPI_NO_OP is only for calls that fetch");
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        if let Some((len, Content::Elements(element))) = plain(origin, sent, place, target) {
            let (raw, request) = (window.raw(), request.as_deref_mut());
            let code = onesided_accumulate(raw, origin, len, rank, at, element, op, request);
            if let Some(outcome) = settled(code) {
                return outcome;
            }
        }
        shaped::accumulate(window, origin, sent, place, target, op, request)
    }
}

#[inline(always)]
unsafe fn get_accumulate(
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
    let (window, op, (rank, at)) = (window(win)?, op::translate(op)?, place.unchecked());
    // MPI_NO_OP ignores the origin, which may then be anything.
    let (origin, sent) =
        if op == ONESIDED_NO_OP { (result.cast_const(), target) } else { (origin, sent) };
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe {
        if let Some((len, Content::Elements(element))) = plain(result, room, place, target)
            && sent == target
            && !origin.is_null()
            && (origin != result || op == ONESIDED_NO_OP)
        {
            let (raw, request) = (window.raw(), request.as_deref_mut());
            let code =
                onesided_get_accumulate(raw, origin, result, len, rank, at, element, op, request);
            if let Some(outcome) = settled(code) {
                return outcome;
            }
        }
        shaped::get_accumulate(window, origin, sent, result, room, place, target, op, request)
    }
}

/// What the one item of an atomic is, if its type is predefined and has arithmetic.
#[inline(always)]
fn single(handle: MPI_Datatype) -> Option<onesided_element> {
    match datatype::known(handle).filter(|known| known.is_predefined)?.content {
        Content::Elements(element) => Some(element),
        _ => None,
    }
}

#[inline(always)]
unsafe fn fetch_and_op(
    win: MPI_Win,
    origin: *const c_void,
    result: *mut c_void,
    handle: MPI_Datatype,
    place: Place,
    op: MPI_Op,
) -> Result {
    let (window, op, (rank, at)) = (window(win)?, op::translate(op)?, place.unchecked());
    let origin = if op == ONESIDED_NO_OP { result.cast_const() } else { origin };
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe {
        if let Some(element) = single(handle)
            && place.is_ordinary()
            && !(origin.is_null() || result.is_null())
            && let code = onesided_fetch_and_op(window.raw(), origin, result, rank, at, element, op)
            && let Some(outcome) = settled(code)
        {
            return outcome;
        }
        shaped::fetch_and_op(window, origin, result, handle, place, op)
    }
}

#[inline(always)]
unsafe fn compare_and_swap(
    win: MPI_Win,
    desired: *const c_void,
    expected: *const c_void,
    result: *mut c_void,
    handle: MPI_Datatype,
    place: Place,
) -> Result {
    let (window, (rank, at)) = (window(win)?, place.unchecked());
    // SAFETY: the program keeps the result valid until the operation completes.
    unsafe {
        if let Some(element @ ONESIDED_I8..=ONESIDED_U128) = single(handle)
            && place.is_ordinary()
            && !(desired.is_null() || expected.is_null() || result.is_null())
        {
            let raw = window.raw();
            let code = onesided_compare_and_swap(raw, expected, desired, result, rank, at, element);
            if let Some(outcome) = settled(code) {
                return outcome;
            }
        }
        shaped::compare_and_swap(window, desired, expected, result, handle, place)
    }
}
