//! Predefined datatypes.

use onesided::raw::{Element, Layout};

use super::form::{Content, Datatype, Form, word};
use super::recipe::extent_of;
use crate::failure::Result;
use crate::host::sys::*;
use crate::host::{ask, host, size_in_handle};

/// The element that a type of this family and size is, if the runtime has one.
fn element(family: Family, size: usize) -> Option<Element> {
    use Element::*;
    let members: &[Element] = match family {
        Family::Signed => &[I8, I16, I32, I64, I128],
        Family::Unsigned => return word(size),
        Family::Boolean => &[Bool],
        Family::Real => &[F32, F64],
        Family::LongReal => &[LongDouble],
        Family::Complex => &[ComplexF32, ComplexF64],
        Family::LongComplex => &[ComplexLongDouble],
        // The host's size leaves out the hole in it.
        Family::IntegerIndex if size == 6 => return Some(I16Index),
        Family::IntegerIndex => &[I32Index, I64Index],
        Family::RealIndex => &[F32Index, F64Index, LongDoubleIndex],
        Family::RealPair => &[F32Pair, F64Pair],
    };
    members.iter().copied().find(|member| member.size() == size)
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
    let (size, extent) = match size_in_handle(handle) {
        Some(size) => (size, size as isize),
        None => {
            // SAFETY: the type is live.
            let size = ask(|out| unsafe { host!(PMPI_Type_size(handle, out)) })?;
            (size as usize, extent_of(handle)?)
        }
    };
    let content = content(family(size), size);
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
