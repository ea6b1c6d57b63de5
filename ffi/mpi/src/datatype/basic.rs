//! Predefined datatypes.

use onesided_c::*;

use super::recipe::extent_of;
use super::{Content, Datatype, Form};
use crate::failure::{Result, made};
use crate::host::ask;
use crate::host::handles::Family;
use crate::host::sys::*;

/// The element that a type of this family and size is, if the runtime has one.
fn element(family: Family, size: usize) -> Option<onesided_element> {
    Some(match (family, size) {
        (Family::Signed, 1) => ONESIDED_I8,
        (Family::Signed, 2) => ONESIDED_I16,
        (Family::Signed, 4) => ONESIDED_I32,
        (Family::Signed, 8) => ONESIDED_I64,
        (Family::Signed, 16) => ONESIDED_I128,
        (Family::Unsigned, 1) => ONESIDED_U8,
        (Family::Unsigned, 2) => ONESIDED_U16,
        (Family::Unsigned, 4) => ONESIDED_U32,
        (Family::Unsigned, 8) => ONESIDED_U64,
        (Family::Unsigned, 16) => ONESIDED_U128,
        (Family::Boolean, 1) => ONESIDED_BOOL,
        (Family::Real, 4) => ONESIDED_F32,
        (Family::Real, 8) => ONESIDED_F64,
        (Family::LongReal, 16) => ONESIDED_LONG_DOUBLE,
        (Family::Complex, 8) => ONESIDED_COMPLEX_F32,
        (Family::Complex, 16) => ONESIDED_COMPLEX_F64,
        (Family::LongComplex, 32) => ONESIDED_COMPLEX_LONG_DOUBLE,
        (Family::IntegerIndex, 6) => ONESIDED_I16_INDEX,
        (Family::IntegerIndex, 8) => ONESIDED_I32_INDEX,
        (Family::IntegerIndex, 12) => ONESIDED_I64_INDEX,
        (Family::RealIndex, 8) => ONESIDED_F32_INDEX,
        (Family::RealIndex, 12) => ONESIDED_F64_INDEX,
        (Family::RealIndex, 20) => ONESIDED_LONG_DOUBLE_INDEX,
        (Family::RealPair, 8) => ONESIDED_F32_PAIR,
        (Family::RealPair, 16) => ONESIDED_F64_PAIR,
        _ => return None,
    })
}

/// The unsigned integer of this size.
pub fn word(size: usize) -> Option<onesided_element> {
    element(Family::Unsigned, size)
}

fn content(family: Option<Family>, size: usize) -> Content {
    if size == 0 {
        return Content::Nothing;
    }
    if let Some(element) = family.and_then(|family| element(family, size)) {
        return Content::Elements(element);
    }
    let widest_word = 1 << size.trailing_zeros().min(4);
    Content::Opaque(word(widest_word).expect("each such width is listed"))
}

/// Describes a type that has no parts. Without a family for its size it is opaque.
pub fn describe(
    handle: MPI_Datatype,
    family: impl Fn(usize) -> Option<Family>,
) -> Result<Datatype> {
    // SAFETY: the type is live.
    let size = ask(|out| unsafe { PMPI_Type_size(handle, out) })? as usize;
    let (extent, content) = (extent_of(handle)?, content(family(size), size));
    let block = |len| {
        let bytes = made(|out| onesided_layout_bytes(len, out))?;
        let layout = made(|out| onesided_layout_resized(Some(&bytes), 0, extent, out))?;
        Ok(Form { size: len, is_dense: extent == len as isize, layout })
    };
    if content != Content::Elements(ONESIDED_I16_INDEX) {
        return Ok(Datatype { exact: block(size)?, padded: None, content, is_predefined: true });
    }
    let byte = made(|out| onesided_layout_bytes(1, out))?;
    // SAFETY: both arrays have two items.
    let fields = made(|out| unsafe {
        onesided_layout_indexed(2, [0, 4].as_ptr(), [2, 4].as_ptr(), Some(&byte), out)
    })?;
    Ok(Datatype {
        exact: Form::new(fields)?,
        padded: Some(block(8)?),
        content,
        is_predefined: true,
    })
}
