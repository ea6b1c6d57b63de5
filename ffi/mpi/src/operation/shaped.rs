//! Operations on any datatypes, with every check that MPI asks for.
//!
//! As between a send and a receive, the receiving side may have room for more than is sent.

use std::ffi::c_void;
use std::ptr::null;
use std::{mem, slice};

use onesided_c::*;

use super::{Items, Place, Tracking};
use crate::datatype::{self, Content, Form, Translation};
use crate::failure::{Result, ensure, failure, status};
use crate::host::sys::MPI_Datatype;
use crate::tolerance::Bend;
use crate::window::Window;

/// The operators on integers that make 0 or 1 of any two of those.
const KEEP_BOOLEANS: [onesided_op; 6] = [
    ONESIDED_BIT_AND,
    ONESIDED_BIT_OR,
    ONESIDED_BIT_XOR,
    ONESIDED_MIN,
    ONESIDED_MAX,
    ONESIDED_PRODUCT,
];

/// One side of an operation.
struct Side<'a> {
    name: &'static str,
    datatype: Translation<'a>,
    /// Whether it counts whole elements, holes and all.
    is_reduced: bool,
    count: isize,
    bytes: usize,
    content: Content,
}

impl Side<'_> {
    /// A side of a put or a get.
    fn copied(name: &'static str, items: Items) -> Result<Self> {
        Self::new(name, items, false)
    }

    /// A side of an accumulate.
    fn reduced(name: &'static str, items: Items) -> Result<Self> {
        Self::new(name, items, true)
    }

    #[inline(always)]
    fn new(name: &'static str, Items(count, handle): Items, is_reduced: bool) -> Result<Self> {
        let datatype = datatype::translate(handle)?;
        let side = Self { name, content: datatype.content, datatype, is_reduced, count, bytes: 0 };
        Ok(Self { bytes: side.form().bytes(count)?, ..side })
    }

    #[inline(always)]
    fn form(&self) -> &Form {
        if self.is_reduced { self.datatype.whole_elements() } else { &self.datatype.exact }
    }

    fn first(&self, bytes: usize) -> onesided_shape<'_> {
        self.form().shape(self.count, bytes)
    }

    /// Null is also `MPI_BOTTOM`, which only a type that holds addresses can use.
    fn check_buffer(&self, base: *const c_void) -> Result {
        let name = self.name;
        ensure!(
            self.bytes == 0 || !(base.is_null() && self.form().is_dense),
            BUFFER,
            "the {name} buffer is a null pointer"
        );
        Ok(())
    }

    /// How many bytes go from this side to `receiver`.
    fn bytes_to(&self, window: &Window, receiver: &Self) -> Result<usize> {
        if self.bytes <= receiver.bytes {
            return Ok(self.bytes);
        }
        let refusal = failure!(
            TRUNCATE,
            "the {} has {} bytes, and the {} has room for {}",
            self.name,
            self.bytes,
            receiver.name,
            receiver.bytes
        );
        match receiver.bytes {
            0 => window.excuse(refusal, Bend::EmptyReceiver).map(|()| 0),
            _ => Err(refusal),
        }
    }

    /// The shapes of this side and of as much of the receiver, or None if nothing moves.
    fn sent_to<'a>(
        &'a self,
        window: &Window,
        receiver: &'a Self,
    ) -> Result<Option<(onesided_shape<'a>, onesided_shape<'a>)>> {
        let bytes = self.bytes_to(window, receiver)?;
        Ok((bytes > 0).then(|| (self.first(bytes), receiver.first(bytes))))
    }

    /// The element that this side, a target, shares with the others.
    fn element(
        &self,
        window: &Window,
        others: &[&Self],
        op: onesided_op,
    ) -> Result<onesided_element> {
        let only_copies = matches!(op, ONESIDED_REPLACE | ONESIDED_NO_OP);
        let differs = |other: &&&Self| other.bytes > 0 && other.content != self.content;
        let mut is_mixed = false;
        for other in others.iter().filter(differs) {
            let name = other.name;
            let refusal =
                failure!(TYPE, "the {name} and the target are made of different predefined types");
            if !(only_copies || other.content.unsigned() == self.content.unsigned()) {
                return Err(refusal);
            }
            window.excuse(refusal, Bend::MixedTypes)?;
            is_mixed = true;
        }
        match self.content {
            _ if is_mixed && only_copies => Ok(ONESIDED_U8),
            Content::Elements(ONESIDED_BOOL) if KEEP_BOOLEANS.contains(&op) => {
                let refusal = failure!(OP, "this operator needs numbers, and not booleans");
                window.excuse(refusal, Bend::NumericOnBoolean).map(|()| ONESIDED_U8)
            }
            Content::Elements(element) => Ok(element),
            Content::Opaque(element) if only_copies => Ok(element),
            Content::Opaque(_) => Err(failure!(OP, "onesided has no arithmetic for this datatype")),
            _ => {
                let refusal =
                    failure!(TYPE, "an accumulate needs a datatype made of one predefined type");
                if !only_copies {
                    return Err(refusal);
                }
                window.excuse(refusal, Bend::MixedTypes).map(|()| ONESIDED_U8)
            }
        }
    }
}

/// Makes the call that issues an operation on `rank`.
#[inline(always)]
fn issue(
    window: &Window,
    rank: usize,
    mut request: Tracking,
    call: impl Fn(Tracking) -> onesided_status,
) -> Result {
    let mut attempt = || status(call(request.as_deref_mut()));
    attempt().or_else(|refusal| window.issue_anyway(refusal, rank, &mut attempt))
}

/// An operation without bytes still needs a valid rank and an epoch.
fn nothing(window: &Window, rank: usize, request: Tracking) -> Result {
    // SAFETY: no byte is read.
    issue(window, rank, request, |request| unsafe {
        onesided_put(window.raw(), null(), 0, rank, 0, request)
    })
}

#[inline(never)]
pub unsafe fn put(
    window: &Window,
    base: *const c_void,
    origin: Items,
    place: Place,
    target: Items,
    request: Tracking,
) -> Result {
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    let (origin, target) = (Side::copied("origin", origin)?, Side::copied("target", target)?);
    origin.check_buffer(base)?;
    let Some((from, to)) = origin.sent_to(window, &target)? else {
        return nothing(window, rank, request);
    };
    // SAFETY: the program keeps its buffer valid until the operation completes.
    issue(window, rank, request, |request| unsafe {
        onesided_put_shaped(window.raw(), base, Some(&from), rank, displacement, Some(&to), request)
    })
}

#[inline(never)]
pub unsafe fn get(
    window: &Window,
    base: *mut c_void,
    origin: Items,
    place: Place,
    target: Items,
    request: Tracking,
) -> Result {
    let Some((rank, displacement)) = place.checked()? else { return Ok(()) };
    let (origin, target) = (Side::copied("origin", origin)?, Side::copied("target", target)?);
    origin.check_buffer(base)?;
    let Some((from, to)) = target.sent_to(window, &origin)? else {
        return nothing(window, rank, request);
    };
    // SAFETY: the program keeps its buffer valid until the operation completes.
    issue(window, rank, request, |request| unsafe {
        onesided_get_shaped(window.raw(), base, Some(&to), rank, displacement, Some(&from), request)
    })
}

#[inline(never)]
pub unsafe fn accumulate(
    window: &Window,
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
    let Some((from, to)) = origin.sent_to(window, &target)? else {
        return nothing(window, rank, request);
    };
    let element = target.element(window, &[&origin], op)?;
    // SAFETY: the program keeps its buffer valid until the operation completes.
    issue(window, rank, request, |request| unsafe {
        onesided_accumulate_shaped(
            window.raw(),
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
    window: &Window,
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
    let (sent, reduced) = (origin, target);
    let (origin, result) = (Side::reduced("origin", origin)?, Side::reduced("result", result)?);
    let target = Side::reduced("target", target)?;
    result.check_buffer(result_base)?;
    if op != ONESIDED_NO_OP {
        origin.check_buffer(origin_base)?;
    }
    origin.bytes_to(window, &target)?;
    if target.bytes_to(window, &result)? == 0 {
        if target.bytes == 0 || op == ONESIDED_NO_OP {
            return nothing(window, rank, request);
        }
        // SAFETY: the program keeps its buffer valid until the operation completes.
        return unsafe { accumulate(window, origin_base, sent, place, reduced, op, request) };
    }
    let element = target.element(window, &[&origin, &result], op)?;
    let in_place = op != ONESIDED_NO_OP && origin_base == result_base && origin.form().is_dense;
    // SAFETY: a dense origin is this many adjoining bytes of the program's.
    let copy = (in_place && origin.bytes > 0)
        .then(|| unsafe { slice::from_raw_parts(origin_base.cast::<u8>(), origin.bytes) }.to_vec());
    let origin_base = copy.as_ref().map_or(origin_base, |copy| copy.as_ptr().cast());
    let exchange = |bytes, op, request| {
        let (from, into, at) = (origin.first(bytes), result.first(bytes), target.first(bytes));
        // SAFETY: the program keeps its buffers valid until the operation completes.
        issue(window, rank, request, |request| unsafe {
            onesided_get_accumulate_shaped(
                window.raw(),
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
        status(onesided_drain(window.raw(), rank))?;
    }
    let issued = exchange(origin.bytes, op, request);
    match copy {
        Some(copy) => outlast(window, rank, copy, issued),
        None => issued,
    }
}

/// Keeps the copy of an origin until the operation that reads it has let go.
#[cold]
fn outlast(window: &Window, rank: usize, copy: Vec<u8>, issued: Result) -> Result {
    if window.has_default_handler() {
        Bend::FetchInPlace.warn();
    }
    let drained = status(onesided_drain(window.raw(), rank));
    if drained.is_err() {
        mem::forget(copy);
    }
    issued.and(drained)
}

#[inline(never)]
pub unsafe fn fetch_and_op(
    window: &Window,
    origin: *const c_void,
    result: *mut c_void,
    handle: MPI_Datatype,
    place: Place,
    op: onesided_op,
) -> Result {
    if !datatype::translate(handle)?.is_predefined {
        let refusal = failure!(TYPE, "this call takes only predefined datatypes");
        window.excuse(refusal, Bend::AtomicOnOtherType)?;
    }
    let one = Items(1, handle);
    // SAFETY: the program keeps its buffers valid until the operation completes.
    unsafe { get_accumulate(window, origin, one, result, one, place, one, op, None) }
}

#[inline(never)]
pub unsafe fn compare_and_swap(
    window: &Window,
    desired: *const c_void,
    expected: *const c_void,
    result: *mut c_void,
    handle: MPI_Datatype,
    place: Place,
) -> Result {
    let datatype = datatype::translate(handle)?;
    let refusal = || failure!(TYPE, "compare-and-swap takes only integers, logicals and bytes");
    let element = match datatype.content {
        Content::Elements(ONESIDED_BOOL) if datatype.is_predefined => ONESIDED_U8,
        Content::Elements(integer @ ONESIDED_I8..=ONESIDED_U128) if datatype.is_predefined => {
            integer
        }
        // The bytes of a `long double` include padding, which equal values need not share.
        Content::Elements(ONESIDED_LONG_DOUBLE) => return Err(refusal()),
        _ => {
            let word = datatype.exact.as_word().ok_or_else(refusal)?;
            window.excuse(refusal(), Bend::AtomicOnOtherType).map(|()| word)?
        }
    };
    let Some((rank, at)) = place.checked()? else { return Ok(()) };
    ensure!(
        !(desired.is_null() || expected.is_null() || result.is_null()),
        BUFFER,
        "a buffer is a null pointer"
    );
    // SAFETY: the program keeps the result valid until the operation completes.
    issue(window, rank, None, |_| unsafe {
        onesided_compare_and_swap(window.raw(), expected, desired, result, rank, at, element)
    })
}
