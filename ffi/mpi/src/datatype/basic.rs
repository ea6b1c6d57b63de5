//! Predefined datatypes.

use onesided::raw::{Element, Layout};

use super::form::{Content, Datatype, Form, word};
use super::recipe::extent_of;
use crate::failure::Result;
use crate::host::sys::*;
use crate::host::{ask, host};

/// The element that a type of this family and size is, if the runtime has one.
fn element(family: Family, size: usize) -> Option<Element> {
    Some(match (family, size) {
        (Family::Signed, 1) => Element::I8,
        (Family::Signed, 2) => Element::I16,
        (Family::Signed, 4) => Element::I32,
        (Family::Signed, 8) => Element::I64,
        (Family::Signed, 16) => Element::I128,
        (Family::Unsigned, _) => word(size)?,
        (Family::Boolean, 1) => Element::Bool,
        (Family::Real, 4) => Element::F32,
        (Family::Real, 8) => Element::F64,
        (Family::LongReal, 16) => Element::LongDouble,
        (Family::Complex, 8) => Element::ComplexF32,
        (Family::Complex, 16) => Element::ComplexF64,
        (Family::LongComplex, 32) => Element::ComplexLongDouble,
        (Family::IntegerIndex, 6) => Element::I16Index,
        (Family::IntegerIndex, 8) => Element::I32Index,
        (Family::IntegerIndex, 12) => Element::I64Index,
        (Family::RealIndex, 8) => Element::F32Index,
        (Family::RealIndex, 12) => Element::F64Index,
        (Family::RealIndex, 20) => Element::LongDoubleIndex,
        (Family::RealPair, 8) => Element::F32Pair,
        (Family::RealPair, 16) => Element::F64Pair,
        _ => return None,
    })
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
    let size = ask(|out| unsafe { host!(PMPI_Type_size(handle, out)) })? as usize;
    let (extent, content) = (extent_of(handle)?, content(family(size), size));
    let block = |len| -> Result<_> {
        let layout = Layout::bytes(len)?.resized(0, extent)?;
        Ok(Form { size: len, is_dense: extent == len as isize, layout })
    };
    if content != Content::Elements(Element::I16Index) {
        return Ok(Datatype { exact: block(size)?, padded: None, content, is_predefined: true });
    }
    let exact = Form::new(Layout::indexed([(0, 2), (4, 4)], &Layout::bytes(1)?)?);
    Ok(Datatype { exact, padded: Some(block(8)?), content, is_predefined: true })
}
