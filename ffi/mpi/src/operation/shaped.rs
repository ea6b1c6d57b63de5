//! Operations on any datatypes, with every check that MPI asks for.
//!
//! As between a send and a receive, the receiving side may have room for more than is sent.

use std::ffi::c_void;
use std::ptr::null;

use onesided_c::*;

use super::{Items, Place, Tracking};
use crate::datatype::{self, Content, Form};
use crate::failure::{Result, ensure, failure, status};

type Window<'a> = Option<&'a onesided_window>;

/// One side of an operation.
struct Side<'a> {
    name: &'static str,
    form: &'a Form,
    count: isize,
    bytes: usize,
    content: Content,
}

impl Side<'_> {
    /// A side of a put or a get.
    fn copied(name: &'static str, Items(count, handle): Items) -> Result<Self> {
        let datatype = datatype::translate(handle)?;
        let form = &datatype.exact;
        Ok(Self { name, form, count, bytes: form.bytes(count)?, content: datatype.content })
    }

    /// A side of an accumulate.
    fn reduced(name: &'static str, Items(count, handle): Items) -> Result<Self> {
        let datatype = datatype::translate(handle)?;
        let form = datatype.whole_elements();
        Ok(Self { name, form, count, bytes: form.bytes(count)?, content: datatype.content })
    }

    fn first(&self, bytes: usize) -> onesided_shape<'_> {
        self.form.shape(self.count, bytes)
    }

    /// Null is also `MPI_BOTTOM`, which only a type that holds addresses can use.
    fn check_buffer(&self, base: *const c_void) -> Result {
        let name = self.name;
        ensure!(
            self.bytes == 0 || !(base.is_null() && self.form.is_dense),
            BUFFER,
            "the {name} buffer is a null pointer"
        );
        Ok(())
    }

    fn check_fits(&self, receiver: &Self) -> Result {
        ensure!(
            self.bytes <= receiver.bytes,
            TRUNCATE,
            "the {} has {} bytes, and the {} has room for {}",
            self.name,
            self.bytes,
            receiver.name,
            receiver.bytes
        );
        Ok(())
    }

    /// The shapes of this side and of as much of the receiver, or None if nothing moves.
    fn sent_to<'a>(
        &'a self,
        receiver: &'a Self,
    ) -> Result<Option<(onesided_shape<'a>, onesided_shape<'a>)>> {
        self.check_fits(receiver)?;
        Ok((self.bytes > 0).then(|| (self.first(self.bytes), receiver.first(self.bytes))))
    }

    /// The element that this side, a target, shares with the others.
    fn element(&self, others: &[&Self], op: onesided_op) -> Result<onesided_element> {
        for other in others.iter().filter(|other| other.bytes > 0) {
            ensure!(
                other.content == self.content,
                TYPE,
                "the {} and the target are made of different predefined types",
                other.name
            );
        }
        match self.content {
            Content::Elements(element) => Ok(element),
            Content::Opaque(element) if matches!(op, ONESIDED_REPLACE | ONESIDED_NO_OP) => {
                Ok(element)
            }
            Content::Opaque(_) => Err(failure!(OP, "onesided has no arithmetic for this datatype")),
            _ => Err(failure!(TYPE, "an accumulate needs a datatype made of one predefined type")),
        }
    }
}

/// An operation without bytes still needs a valid rank and an epoch.
fn nothing(window: Window, rank: usize, request: Tracking) -> Result {
    // SAFETY: no byte is read.
    status(unsafe { onesided_put(window, null(), 0, rank, 0, request) })
}

#[inline(never)]
pub unsafe fn put(
    window: Window,
    base: *const c_void,
    origin: Items,
    place: Place,
    target: Items,
    request: Tracking,
) -> Result {
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    let (origin, target) = (Side::copied("origin", origin)?, Side::copied("target", target)?);
    origin.check_buffer(base)?;
    let Some((from, to)) = origin.sent_to(&target)? else { return nothing(window, rank, request) };
    // SAFETY: the program keeps its buffer valid until the operation completes.
    status(unsafe {
        onesided_put_shaped(window, base, Some(&from), rank, displacement, Some(&to), request)
    })
}

#[inline(never)]
pub unsafe fn get(
    window: Window,
    base: *mut c_void,
    origin: Items,
    place: Place,
    target: Items,
    request: Tracking,
) -> Result {
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    let (origin, target) = (Side::copied("origin", origin)?, Side::copied("target", target)?);
    origin.check_buffer(base)?;
    let Some((from, to)) = target.sent_to(&origin)? else { return nothing(window, rank, request) };
    // SAFETY: the program keeps its buffer valid until the operation completes.
    status(unsafe {
        onesided_get_shaped(window, base, Some(&to), rank, displacement, Some(&from), request)
    })
}

#[inline(never)]
pub unsafe fn accumulate(
    window: Window,
    base: *const c_void,
    origin: Items,
    place: Place,
    target: Items,
    op: onesided_op,
    request: Tracking,
) -> Result {
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    let (origin, target) = (Side::reduced("origin", origin)?, Side::reduced("target", target)?);
    origin.check_buffer(base)?;
    let Some((from, to)) = origin.sent_to(&target)? else { return nothing(window, rank, request) };
    let element = target.element(&[&origin], op)?;
    // SAFETY: the program keeps its buffer valid until the operation completes.
    status(unsafe {
        onesided_accumulate_shaped(
            window,
            base,
            Some(&from),
            rank,
            displacement,
            Some(&to),
            element,
            op,
            request,
        )
    })
}

#[inline(never)]
pub unsafe fn get_accumulate(
    window: Window,
    origin_base: *const c_void,
    origin: Items,
    result_base: *mut c_void,
    result: Items,
    place: Place,
    target: Items,
    op: onesided_op,
    request: Tracking,
) -> Result {
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    let (origin, result) = (Side::reduced("origin", origin)?, Side::reduced("result", result)?);
    let target = Side::reduced("target", target)?;
    result.check_buffer(result_base)?;
    if op != ONESIDED_NO_OP {
        origin.check_buffer(origin_base)?;
    }
    origin.check_fits(&target)?;
    target.check_fits(&result)?;
    if target.bytes == 0 {
        return nothing(window, rank, request);
    }
    let element = target.element(&[&origin, &result], op)?;
    let exchange = |bytes, op, request| {
        let (from, into, at) = (origin.first(bytes), result.first(bytes), target.first(bytes));
        // SAFETY: the program keeps its buffers valid until the operation completes.
        status(unsafe {
            onesided_get_accumulate_shaped(
                window,
                origin_base,
                Some(&from),
                result_base,
                Some(&into),
                rank,
                displacement,
                Some(&at),
                element,
                op,
                request,
            )
        })
    };
    if origin.bytes == 0 {
        return exchange(target.bytes, ONESIDED_NO_OP, request);
    }
    // All of the target is fetched, even where a short origin leaves it as it is.
    if origin.bytes < target.bytes {
        exchange(target.bytes, ONESIDED_NO_OP, None)?;
        status(onesided_drain(window, rank))?;
    }
    exchange(origin.bytes, op, request)
}
