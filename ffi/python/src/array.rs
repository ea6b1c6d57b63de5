//! numpy arrays as the runtime's buffers.

use numpy::ndarray::ArrayView1;
use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::prelude::*;
use numpy::{PyArray1, PyUntypedArray};
use onesided::raw::{self, Buffer, Layout, Shape};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PySlice;

use crate::buffer::InPlace;
use crate::element::Element;
use crate::error::OrRaise;

pub(crate) type Array<'py> = Bound<'py, PyUntypedArray>;

/// What the runtime does with an array.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Where an array's elements are, in row-major order. It does not keep the array alive.
pub(crate) struct Elements {
    base: *mut u8,
    bytes: usize,
    is_writable: bool,
    /// Unless the elements are one block.
    strides: Option<Layout>,
}

// SAFETY: only a description; those who follow `base` answer for it.
unsafe impl Sync for Elements {}

impl Elements {
    pub(crate) fn of(array: &Array<'_>, element: Element, access: Access) -> PyResult<Self> {
        let dtype = array.dtype();
        if Element::of(&dtype).ok() != Some(element) {
            return Err(PyTypeError::new_err(format!(
                "the array has dtype {dtype}, but the window holds {}",
                element.name
            )));
        }
        // SAFETY: a live array, and this thread is attached to the interpreter.
        let fields = unsafe { &(*array.as_array_ptr()).fields };
        let is_writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
        if access == Access::Write && !is_writable {
            return Err(PyValueError::new_err("the array is read-only, but would be written to"));
        }
        let strides = (!array.is_c_contiguous()).then(|| {
            let mut axes = array.shape().iter().zip(array.strides()).rev();
            axes.try_fold(Layout::bytes(element.size())?, |inner, (&count, &stride)| {
                Layout::strided(count, 1, stride, &inner)
            })
        });
        let strides = strides.transpose().or_raise(array.py())?;
        Ok(Self {
            base: fields.data.cast(),
            bytes: array.len() * element.size(),
            is_writable,
            strides,
        })
    }

    /// As [`Self::of`], for uses that count offsets into the array.
    pub(crate) fn contiguous(
        array: &Array<'_>,
        element: Element,
        access: Access,
    ) -> PyResult<Self> {
        if !array.is_c_contiguous() {
            return Err(PyValueError::new_err(
                "the array must be C-contiguous here; numpy.ascontiguousarray makes such a copy",
            ));
        }
        Self::of(array, element, access)
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.base
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub(crate) fn buffer(&self) -> onesided::Result<Buffer<'_>> {
        Ok(match &self.strides {
            None => Buffer::bytes(self.base, self.bytes),
            Some(layout) => Buffer::new(self.base, Shape::repeat(layout, 1)?),
        })
    }
}

/// An array of two operands and a spare element. It refuses to change a value's kind, as 1.5 to 1.
pub(crate) fn cells<'py>(
    operands: [&Bound<'py, PyAny>; 2],
    element: Element,
) -> PyResult<Array<'py>> {
    let py = operands[0].py();
    let numpy = py.import("numpy")?;
    let cells = numpy.call_method1("zeros", (3, element.dtype(py)?))?;
    for (index, operand) in (0..).zip(operands) {
        let cell = cells.get_item(PySlice::new(py, index, index + 1, 1))?;
        numpy.call_method1("copyto", (cell, InPlace::or_itself(operand)?))?;
    }
    Ok(cells.cast_into()?)
}

/// The base of every array over runtime-allocated memory, which so lasts as long as they do.
#[pyclass(frozen, module = "onesided")]
struct Memory(raw::Memory);

/// A zeroed array in memory that the other ranks of the host can map.
pub(crate) fn allocate<'py>(
    py: Python<'py>,
    world: &raw::World,
    len: usize,
    element: Element,
) -> PyResult<Array<'py>> {
    let bytes = len.saturating_mul(element.size());
    let owner = Bound::new(py, Memory(world.allocate_memory(bytes).or_raise(py)?))?;
    let base = owner.get().0.as_ptr();
    // SAFETY: the memory has this length, and stays in place while its owner lives.
    unsafe { view(base, bytes, owner.into_any(), element) }
}

/// An array over memory that numpy does not own.
///
/// # Safety
/// `base` has so many `bytes` for as long as `owner` lives.
pub(crate) unsafe fn view<'py>(
    base: *mut u8,
    bytes: usize,
    owner: Bound<'py, PyAny>,
    element: Element,
) -> PyResult<Array<'py>> {
    let dtype = element.dtype(owner.py())?;
    let base = if bytes == 0 { std::ptr::dangling::<u128>().cast() } else { base.cast_const() };
    // SAFETY: the array keeps `owner` alive, and so the bytes.
    let array =
        unsafe { PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(bytes, base), owner) };
    Ok(array.call_method1("view", (dtype,))?.cast_into()?)
}
