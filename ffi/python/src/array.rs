//! numpy arrays as the runtime's buffers.

use numpy::ndarray::ArrayView1;
use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::prelude::*;
use numpy::{PyArray1, PyUntypedArray};
use onesided::raw::{self, Buffer, Layout, Shape};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyWeakrefReference};

use crate::element::Element;
use crate::error::OrRaise;

pub(crate) type Any<'py> = Bound<'py, PyAny>;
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
    pub bytes: usize,
    pub is_writable: bool,
    /// Unless the elements are one block.
    strides: Option<Layout>,
}

// SAFETY: only a description; those who follow `base` answer for it.
unsafe impl Sync for Elements {}

impl Elements {
    pub(crate) fn of(array: &Array<'_>, access: Access) -> PyResult<Self> {
        let size = array.dtype().itemsize();
        // SAFETY: a live array, and this thread is attached to the interpreter.
        let fields = unsafe { &(*array.as_array_ptr()).fields };
        let is_writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
        if access == Access::Write && !is_writable {
            return Err(PyValueError::new_err("the array is read-only, but would be written to"));
        }
        let strides = (!array.is_c_contiguous()).then(|| {
            let mut axes = array.shape().iter().zip(array.strides()).rev();
            axes.try_fold(Layout::bytes(size)?, |inner, (&count, &stride)| {
                Layout::strided(count, 1, stride, &inner)
            })
        });
        let strides = strides.transpose().or_raise(array.py())?;
        Ok(Self { base: fields.data.cast(), bytes: array.len() * size, is_writable, strides })
    }

    /// As [`Self::of`], for uses that count offsets into the array.
    pub(crate) fn contiguous(array: &Array<'_>, access: Access) -> PyResult<Self> {
        if !array.is_c_contiguous() {
            return Err(PyValueError::new_err(
                "the array must be C-contiguous here; numpy.ascontiguousarray makes such a copy",
            ));
        }
        Self::of(array, access)
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.base
    }

    pub(crate) fn buffer(&self) -> onesided::Result<Buffer<'_>> {
        Ok(match &self.strides {
            None => Buffer::bytes(self.base, self.bytes),
            Some(layout) => Buffer::new(self.base, Shape::repeat(layout, 1)?),
        })
    }
}

/// Keeps an array's memory alive and in place.
pub(crate) struct Held {
    pub array: Py<PyUntypedArray>,
    /// Even with `refcheck=False`, numpy resizes no array that has a weak reference.
    _of_owner: Option<Py<PyWeakrefReference>>,
}

impl Held {
    pub fn new(array: &Array<'_>) -> PyResult<Self> {
        let (py, mut owner) = (array.py(), array.clone().into_any());
        let of_owner = loop {
            let base = if let Ok(view) = owner.cast::<PyUntypedArray>() {
                // SAFETY: a live array, whose base is null or an object that it keeps alive.
                unsafe { Bound::from_borrowed_ptr_or_opt(py, (*view.as_array_ptr()).fields.base) }
            } else if owner.is_instance_of::<PyMemoryView>() {
                Some(owner.getattr(intern!(py, "obj"))?)
            } else {
                break None;
            };
            match base {
                Some(base) => owner = base,
                None => break Some(PyWeakrefReference::new(&owner)?.unbind()),
            }
        };
        Ok(Self { array: array.clone().unbind(), _of_owner: of_owner })
    }
}

/// The array as the program gets it, which is one that `torch.from_dlpack` can take.
pub(crate) fn for_program(array: Array<'_>, element: Element) -> PyResult<Array<'_>> {
    if !element.is_small_float() {
        return Ok(array);
    }
    let class = array.py().import("onesided._small_floats")?.getattr("SmallFloats")?;
    Ok(array.call_method1("view", (class,))?.cast_into()?)
}

/// The base of an array over memory that numpy does not own. It keeps that memory in place.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Keeper(#[expect(dead_code)] pub Box<dyn Send + Sync>);

/// A zeroed array in memory that the other ranks of the host can map.
pub(crate) fn allocate<'py>(
    py: Python<'py>,
    world: &raw::World,
    len: usize,
    element: Element,
) -> PyResult<Array<'py>> {
    let bytes = len.saturating_mul(element.size());
    let memory = world.allocate_memory(bytes).or_raise(py)?;
    // SAFETY: the memory has this length, and stays in place while it lives.
    unsafe { view(py, memory.as_ptr(), bytes, Keeper(Box::new(memory)), element) }
}

/// An array over memory that numpy does not own.
///
/// # Safety
/// `base` has so many `bytes` for as long as `keeper` lives.
pub(crate) unsafe fn view(
    py: Python<'_>,
    base: *mut u8,
    bytes: usize,
    keeper: Keeper,
    element: Element,
) -> PyResult<Array<'_>> {
    let (dtype, keeper) = (element.dtype(py)?, Bound::new(py, keeper)?.into_any());
    let base = if bytes == 0 { std::ptr::dangling::<u128>().cast() } else { base.cast_const() };
    // SAFETY: the array keeps `keeper` alive, and so the bytes.
    let array =
        unsafe { PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(bytes, base), keeper) };
    for_program(array.call_method1("view", (dtype,))?.cast_into()?, element)
}
