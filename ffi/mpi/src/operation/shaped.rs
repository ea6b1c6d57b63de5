//! Operations on any datatypes, with every check that MPI asks for.
//!
//! As between a send and a receive, the receiving side may have room for more than is sent.

use std::ffi::c_void;
use std::mem;
use std::ptr::null;

use onesided::raw::{Buffer, Call, Element, Op, Shape, Targets};

use super::issue::{self, Items, Place, Tracking};
use crate::datatype::{self, Content, Form, Translation};
use crate::failure::{Result, ensure, failure};
use crate::host::sys::MPI_Datatype;
use crate::tolerance::Bend;
use crate::window::Window;

/// The operators on integers that make 0 or 1 of any two of those.
const KEEP_BOOLEANS: [Op; 6] = [Op::BitAnd, Op::BitOr, Op::BitXor, Op::Min, Op::Max, Op::Product];

/// No program has memory below this address.
const FIRST_PAGE_END: isize = 4096;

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

    #[inline(always)]
    fn first(&self, bytes: usize) -> Result<Shape<'_>> {
        self.form().shape(self.count, bytes)
    }

    /// The first `bytes` of a buffer. Null is also `MPI_BOTTOM`, which needs a type of addresses.
    #[inline(always)]
    fn at(&self, base: *const c_void, bytes: usize) -> Result<Buffer<'_>> {
        let (name, shape) = (self.name, self.first(bytes)?);
        let is_null = base.is_null() && bytes > 0 && shape.span().start < FIRST_PAGE_END;
        ensure!(!is_null, BUFFER, "the {name} buffer is a null pointer");
        Ok(Buffer::new(base.cast(), shape))
    }

    /// The bytes of this side, all of which must fit in `receiver`.
    fn bytes_to(&self, receiver: &Self) -> Result<usize> {
        let (Self { name, bytes, .. }, Self { name: other, bytes: room, .. }) = (self, receiver);
        ensure!(
            bytes <= room,
            TRUNCATE,
            "the {name} has {bytes} bytes, and the {other} has room for {room}"
        );
        Ok(*bytes)
    }

    /// The element that this side, a target, shares with the others.
    fn element(&self, window: &Window, others: &[&Self], op: Op) -> Result<Element> {
        let only_copies = matches!(op, Op::Replace | Op::NoOp);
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
            _ if is_mixed && only_copies => Ok(Element::U8),
            Content::Elements(Element::Bool) if KEEP_BOOLEANS.contains(&op) => {
                let refusal = failure!(OP, "this operator needs numbers, and not booleans");
                window.excuse(refusal, Bend::NumericOnBoolean).map(|()| Element::U8)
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
                window.excuse(refusal, Bend::MixedTypes).map(|()| Element::U8)
            }
        }
    }
}

/// Issues a call, even outside an epoch.
///
/// # Safety
/// The call's buffers stay valid until it is complete; and so for each operation below.
#[inline(always)]
unsafe fn issue(window: &Window, place: Place, call: Call, mut request: Tracking) -> Result {
    // SAFETY: the caller's promise.
    in_any_epoch(window, place, || unsafe { issue::issue(window, call, &mut request) })
}

#[inline(always)]
fn in_any_epoch(
    window: &Window,
    place: Place,
    mut call: impl FnMut() -> onesided::Result<()>,
) -> Result {
    call().or_else(|refusal| window.issue_anyway(refusal.into(), place.rank(), &mut || Ok(call()?)))
}

/// An operation without bytes still needs a valid rank and an epoch.
fn nothing(window: &Window, Place(rank, _): Place, request: Tracking) -> Result {
    let (place, empty) = (Place(rank, 0), Buffer::bytes(null(), 0));
    // SAFETY: no byte is read.
    unsafe { issue(window, place, Call::put(empty, place.target(empty.shape)), request) }
}

/// An accumulate, or without an operator a put.
#[inline(never)]
pub unsafe fn write(
    window: &Window,
    base: *const c_void,
    origin: Items,
    place: Place,
    target: Items,
    op: Option<Op>,
    request: Tracking,
) -> Result {
    if !place.exists()? {
        return Ok(());
    }
    let origin = Side::new("origin", origin, op.is_some())?;
    let target = Side::new("target", target, op.is_some())?;
    let bytes @ 1.. = origin.bytes_to(&target)? else { return nothing(window, place, request) };
    let (from, to) = (origin.at(base, bytes)?, place.target(target.first(bytes)?));
    let call = match op {
        Some(op) => Call::accumulate(from, to, target.element(window, &[&origin], op)?, op),
        None => Call::put(from, to),
    };
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe { issue(window, place, call, request) }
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
    if !place.exists()? {
        return Ok(());
    }
    let (origin, target) =
        (Side::new("origin", origin, false)?, Side::new("target", target, false)?);
    let bytes @ 1.. = target.bytes_to(&origin)? else { return nothing(window, place, request) };
    let call = Call::get(origin.at(base, bytes)?, place.target(target.first(bytes)?));
    // SAFETY: the program keeps its buffer valid until the operation completes.
    unsafe { issue(window, place, call, request) }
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
    op: Op,
    request: Tracking,
) -> Result {
    if !place.exists()? {
        return Ok(());
    }
    let (origin, result) = (Side::new("origin", origin, true)?, Side::new("result", result, true)?);
    let target = Side::new("target", target, true)?;
    let sent = origin.bytes_to(&target)?;
    let fetched @ 1.. = target.bytes_to(&result)? else { return nothing(window, place, request) };
    let element = target.element(window, &[&origin, &result], op)?;
    let exchange = |from, bytes, op, request| {
        let (into, at) = (result.at(result_base, bytes)?, place.target(target.first(bytes)?));
        let call = Call::get_accumulate(from, into, at, element, op);
        // SAFETY: the program keeps its buffers valid until the operation completes.
        unsafe { issue(window, place, call, request) }
    };
    let unused = Buffer::bytes(null(), 0);
    if op == Op::NoOp || sent == 0 {
        return exchange(unused, fetched, Op::NoOp, request);
    }
    let from = origin.at(origin_base, sent)?;
    if sent == fetched {
        return exchange(from, fetched, op, request);
    }
    // All of the target is fetched first, into a buffer that the short origin may overlap.
    // SAFETY: the origin is the program's, and valid.
    let copy = unsafe { from.to_vec() };
    let drain = || Ok(window.core.drain(Some(place.rank()))?);
    exchange(unused, fetched, Op::NoOp, None).and_then(|()| drain())?;
    exchange(Buffer::bytes(copy.as_ptr(), sent), sent, op, None)?;
    drain().inspect_err(|_| mem::forget(copy))
}

#[inline(never)]
pub unsafe fn fetch_and_op(
    window: &Window,
    origin: *const c_void,
    result: *mut c_void,
    handle: MPI_Datatype,
    place: Place,
    op: Op,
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
    [new, expected]: [*const u8; 2],
    result: *mut u8,
    handle: MPI_Datatype,
    place: Place,
) -> Result {
    let datatype = datatype::translate(handle)?;
    let refusal = || failure!(TYPE, "compare-and-swap takes only integers, logicals and bytes");
    let element = match datatype.content {
        Content::Elements(Element::Bool) if datatype.is_predefined => Element::U8,
        Content::Elements(it) if it.is_integer() && datatype.is_predefined => it,
        // The bytes of a `long double` include padding, which equal values need not share.
        Content::Elements(Element::LongDouble) => return Err(refusal()),
        _ => {
            let word = datatype.exact.as_word().ok_or_else(refusal)?;
            window.excuse(refusal(), Bend::AtomicOnOtherType).map(|()| word)?
        }
    };
    if !place.exists()? {
        return Ok(());
    }
    let is_null = new.is_null() || expected.is_null() || result.is_null();
    ensure!(!is_null, BUFFER, "a buffer is a null pointer");
    let (rank, at) = (place.rank(), place.displacement());
    // SAFETY: the program keeps the result valid until the operation completes.
    in_any_epoch(window, place, || unsafe {
        window.core.compare_and_swap(new, expected, result, rank, at, element)
    })
}
