//! Patterns of elements at the target.

use onesided::raw::{self, Shape};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::element::Element;
use crate::error::OrRaise;
use crate::list::List;

/// A pattern of elements of one dtype that are not side by side, as an MPI derived datatype is.
///
/// Its numbers count elements, and offsets and strides may be negative. `layout.at(offset)` stands
/// in for the offset of an operation, whose array then has as many elements as the layout.
#[pyclass(frozen, from_py_object, module = "onesided")]
#[derive(Clone)]
pub(crate) struct Layout {
    raw: raw::Layout,
    element: Element,
}

/// One that is too large saturates, and the layout then overflows.
fn bytes(elements: isize, element: Element) -> isize {
    elements.saturating_mul(element.size().cast_signed())
}

impl Layout {
    fn new(
        dtype: &Bound<'_, PyAny>,
        make: impl FnOnce(&raw::Layout, Element) -> onesided::Result<raw::Layout>,
    ) -> PyResult<Self> {
        let element = Element::given_as(dtype)?;
        let raw = raw::Layout::bytes(element.size()).and_then(|one| make(&one, element));
        Ok(Self { raw: raw.or_raise(dtype.py())?, element })
    }

    fn check(&self, element: Element) -> PyResult<()> {
        if self.element == element {
            return Ok(());
        }
        let (has, needs) = (self.element.name, element.name);
        Err(PyTypeError::new_err(format!("the layout has dtype {has}, where {needs} is needed")))
    }
}

#[pymethods]
impl Layout {
    /// `count` blocks of `len` elements, each starting `stride` elements after the one before.
    #[staticmethod]
    fn strided(
        count: usize,
        len: usize,
        stride: isize,
        dtype: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        Self::new(dtype, |one, element| {
            raw::Layout::strided(count, len, bytes(stride, element), one)
        })
    }

    /// The box of `subsizes` at `starts`, in a row-major array of `sizes`.
    #[staticmethod]
    fn subarray(
        sizes: List<usize>,
        subsizes: List<usize>,
        starts: List<usize>,
        dtype: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        Self::new(dtype, |one, _| raw::Layout::subarray(&sizes, &subsizes, &starts, one))
    }

    /// Blocks given as `(offset, len)`, in that order.
    #[staticmethod]
    fn indexed(blocks: List<(isize, usize)>, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(dtype, |one, element| {
            raw::Layout::indexed(blocks.iter().map(|&(at, len)| (bytes(at, element), len)), one)
        })
    }

    /// Other layouts of this dtype given as `(offset, layout)`, in that order.
    #[staticmethod]
    fn composite(parts: List<(isize, Self)>, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        let whole = Self::new(dtype, |_, element| {
            let placed = |(at, part): &(isize, Self)| (bytes(*at, element), 1, part.raw.clone());
            raw::Layout::composite(parts.iter().map(placed))
        })?;
        parts.iter().try_for_each(|(_, part)| part.check(whole.element)).map(|()| whole)
    }

    /// `count` copies of this layout, each starting `stride` elements after the one before.
    fn repeat(&self, py: Python<'_>, count: usize, stride: isize) -> PyResult<Self> {
        let raw = raw::Layout::strided(count, 1, bytes(stride, self.element), &self.raw);
        Ok(Self { raw: raw.or_raise(py)?, element: self.element })
    }

    /// This layout, with its own offsets counted from `offset`.
    fn at(&self, offset: usize) -> Place {
        Place { offset, layout: self.clone() }
    }

    fn __len__(&self) -> usize {
        self.raw.size() / self.element.size()
    }
}

/// A layout at an offset, from `Layout.at`.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Place {
    offset: usize,
    layout: Layout,
}

/// Where an operation lands: an offset, or a [`Place`].
pub(crate) struct At {
    offset: usize,
    layout: Option<Layout>,
}

impl FromPyObject<'_, '_> for At {
    type Error = PyErr;

    fn extract(at: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(match at.cast::<Place>() {
            Ok(place) => {
                Self { offset: place.get().offset, layout: Some(place.get().layout.clone()) }
            }
            Err(_) => Self { offset: at.extract()?, layout: None },
        })
    }
}

impl At {
    pub fn check(&self, element: Element) -> PyResult<()> {
        self.layout.as_ref().map_or(Ok(()), |layout| layout.check(element))
    }

    /// The far side of an operation on an array of `bytes`.
    pub fn target(&self, rank: usize, bytes: usize) -> onesided::Result<raw::Target<'_>> {
        let shape = self.layout.as_ref().map(|layout| Shape::repeat(&layout.raw, 1));
        let shape = shape.unwrap_or(Ok(Shape::bytes(bytes)))?;
        Ok(raw::Target { rank, displacement: self.offset, shape })
    }
}
