//! The ten one-sided operations.
//!
//! Where every side has the same count of one dense predefined type, the call goes straight to the
//! runtime, which is inlined here. All else, bad arguments included, takes the way through
//! `shaped`.

mod exports;
mod shaped;

use std::ffi::{c_int, c_void};

use onesided_c::*;

use crate::datatype::{self, Content};
use crate::failure::{Result, ensure, failure, status};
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

/// # Safety
/// As for `MPI_Put`; and so on for each operation.
#[inline(always)]
unsafe fn put(
    win: MPI_Win,
    origin: *const c_void,
    sent: Items,
    place: Place,
    target: Items,
    request: Tracking,
) -> Result {
    let window = window(win)?.raw();
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        match plain(origin, sent, place, target) {
            Some((len, _)) => status(onesided_put(
                window,
                origin,
                len,
                place.0 as usize,
                place.1 as usize,
                request,
            )),
            None => shaped::put(window, origin, sent, place, target, request),
        }
    }
}

#[inline(always)]
unsafe fn get(
    win: MPI_Win,
    result: *mut c_void,
    room: Items,
    place: Place,
    target: Items,
    request: Tracking,
) -> Result {
    let window = window(win)?.raw();
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        match plain(result, room, place, target) {
            Some((len, _)) => status(onesided_get(
                window,
                result,
                len,
                place.0 as usize,
                place.1 as usize,
                request,
            )),
            None => shaped::get(window, result, room, place, target, request),
        }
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
    request: Tracking,
) -> Result {
    let (window, op) = (window(win)?.raw(), op::translate(op)?);
    ensure!(op != ONESIDED_NO_OP, OP, "MPI_NO_OP is only for calls that fetch");
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe {
        match plain(origin, sent, place, target) {
            Some((len, Content::Elements(element))) => status(onesided_accumulate(
                window,
                origin,
                len,
                place.0 as usize,
                place.1 as usize,
                element,
                op,
                request,
            )),
            _ => shaped::accumulate(window, origin, sent, place, target, op, request),
        }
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
    request: Tracking,
) -> Result {
    let (window, op) = (window(win)?.raw(), op::translate(op)?);
    // MPI_NO_OP ignores the origin, which may then be anything.
    let (origin, sent) =
        if op == ONESIDED_NO_OP { (result.cast_const(), target) } else { (origin, sent) };
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe {
        match plain(result, room, place, target) {
            Some((len, Content::Elements(element))) if sent == target && !origin.is_null() => {
                status(onesided_get_accumulate(
                    window,
                    origin,
                    result,
                    len,
                    place.0 as usize,
                    place.1 as usize,
                    element,
                    op,
                    request,
                ))
            }
            _ => shaped::get_accumulate(
                window, origin, sent, result, room, place, target, op, request,
            ),
        }
    }
}

/// What the one item of an atomic is.
#[inline(always)]
fn single(handle: MPI_Datatype) -> Result<Content> {
    let datatype = datatype::translate(handle)?;
    ensure!(datatype.is_predefined, TYPE, "this call takes only predefined datatypes");
    Ok(datatype.content)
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
    let (window, op, content) = (window(win)?.raw(), op::translate(op)?, single(handle)?);
    let origin = if op == ONESIDED_NO_OP { result.cast_const() } else { origin };
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe {
        match content {
            Content::Elements(element)
                if place.is_ordinary() && !origin.is_null() && !result.is_null() =>
            {
                status(onesided_fetch_and_op(
                    window,
                    origin,
                    result,
                    place.0 as usize,
                    place.1 as usize,
                    element,
                    op,
                ))
            }
            _ => {
                let one = Items(1, handle);
                shaped::get_accumulate(window, origin, one, result, one, place, one, op, None)
            }
        }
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
    let window = window(win)?.raw();
    let element = match single(handle)? {
        Content::Elements(ONESIDED_BOOL) => ONESIDED_U8,
        Content::Elements(integer @ ONESIDED_I8..=ONESIDED_U128) => integer,
        _ => {
            return Err(failure!(TYPE, "compare-and-swap takes only integers, logicals and bytes"));
        }
    };
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    ensure!(
        !(desired.is_null() || expected.is_null() || result.is_null()),
        BUFFER,
        "a buffer is a null pointer"
    );
    // SAFETY: the program keeps the result valid until the operation completes.
    status(unsafe {
        onesided_compare_and_swap(window, expected, desired, result, rank, displacement, element)
    })
}
