//! What the shim knows about a datatype.

use std::ops::Deref;
use std::sync::Arc;

use onesided::raw::{Element, Layout, Shape};

use crate::directory::Directory;
use crate::failure::{Result, ensure, failure};
use crate::host::sys::MPI_Datatype;

/// Every predefined type, and each derived one in use that found its slot free.
pub static KNOWN: Directory<Datatype, 1024> = Directory::new();

/// A type that can be found without asking the host. MPI forbids freeing it during the call.
#[inline(always)]
pub fn known<'a>(handle: MPI_Datatype) -> Option<&'a Datatype> {
    KNOWN.get(handle)
}

/// The unsigned integer of this size.
pub fn word(size: usize) -> Option<Element> {
    use Element::*;
    [U8, U16, U32, U64, U128].into_iter().find(|word| word.size() == size)
}

pub struct Datatype {
    /// The bytes of the type map, which put and get move.
    pub exact: Form,
    /// Where that differs, whole elements as the reductions see them: `MPI_SHORT_INT` has a hole.
    pub padded: Option<Form>,
    pub content: Content,
    pub is_predefined: bool,
}

/// What a datatype is made of.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Nothing,
    Elements(Element),
    /// A type without arithmetic here, such as `REAL*16`. It is replaced and read as these
    /// elements.
    Opaque(Element),
    Mixed,
}

impl Content {
    /// The same, with any signed integer taken for the unsigned one of its size.
    pub fn unsigned(self) -> Self {
        match self {
            Self::Elements(integer) if integer.is_integer() => {
                word(integer.size()).map_or(self, Self::Elements)
            }
            other => other,
        }
    }

    pub fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, one) | (one, Self::Nothing) => one,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

pub struct Form {
    pub size: usize,
    /// A predefined type without padding: copies of it are plain bytes.
    pub is_dense: bool,
    pub layout: Layout,
}

impl Form {
    pub fn new(layout: Layout) -> Self {
        Self { size: layout.size(), is_dense: false, layout }
    }

    /// The bytes in `count` copies.
    pub fn bytes(&self, count: isize) -> Result<usize> {
        ensure!(count >= 0, COUNT, "the count {count} is negative");
        let bytes = self.size.checked_mul(count as usize);
        bytes.ok_or_else(|| failure!(COUNT, "{count} items of {} bytes overflow", self.size))
    }

    /// The unsigned integer that one copy is, if its bytes adjoin and start at its address.
    pub fn as_word(&self) -> Option<Element> {
        word(self.size).filter(|_| self.layout.span() == (0..self.size as isize))
    }

    /// The first `limit` bytes of `count` copies.
    #[inline(always)]
    pub fn shape(&self, count: isize, limit: usize) -> Result<Shape<'_>> {
        if self.is_dense {
            return Ok(Shape::bytes(limit));
        }
        let whole = Shape::repeat(&self.layout, count as usize)?;
        Ok(if limit < whole.size() { whole.truncated(limit) } else { whole })
    }
}

impl Datatype {
    /// The form that accumulates use.
    pub fn whole_elements(&self) -> &Form {
        self.padded.as_ref().unwrap_or(&self.exact)
    }
}

/// A translation that lasts for one call.
pub enum Translation<'a> {
    Kept(&'a Datatype),
    Passing(Arc<Datatype>),
}

impl Deref for Translation<'_> {
    type Target = Datatype;

    #[inline(always)]
    fn deref(&self) -> &Datatype {
        match self {
            Self::Kept(datatype) => datatype,
            Self::Passing(datatype) => datatype,
        }
    }
}
