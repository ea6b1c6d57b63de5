//! Whatever has the buffer protocol or DLPack, as a numpy array over the same memory.

use std::ops::Deref;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::array::{Any, Array};
use crate::{dlpack, torch};

/// An argument that is used without a copy. The array keeps the memory alive and in place.
pub(crate) struct InPlace<'py>(pub Array<'py>);

impl<'py> InPlace<'py> {
    pub fn of(object: &Any<'py>) -> PyResult<Self> {
        if let Some(array) = Self::try_of(object)? {
            return Ok(Self(array));
        }
        Err(PyTypeError::new_err(format!(
            "'{}' is no ndarray, and has neither the buffer protocol nor DLPack",
            object.get_type().name()?
        )))
    }

    /// As [`Self::of`], but leaves numbers, lists and the like as they are, for numpy to convert.
    pub fn or_itself(object: &Any<'py>) -> PyResult<Any<'py>> {
        Ok(Self::try_of(object)?.map_or_else(|| object.clone(), Bound::into_any))
    }

    fn try_of(object: &Any<'py>) -> PyResult<Option<Array<'py>>> {
        let py = object.py();
        if let Ok(array) = object.cast() {
            return Ok(Some(Array::clone(array)));
        }
        if object.hasattr(intern!(py, "data_ptr"))?
            && let Some(array) = torch::view(object)?
        {
            return Ok(Some(array));
        }
        if object.hasattr(intern!(py, "__dlpack__"))? {
            return dlpack::view(object).map(Some);
        }
        if object.hasattr(intern!(py, "__cuda_array_interface__"))? {
            return Err(dlpack::on_a_device("a CUDA device"));
        }
        // SAFETY: a live object, and this thread is attached to the interpreter.
        if unsafe { pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) } == 0 {
            return Ok(None);
        }
        let numpy = py.import(intern!(py, "numpy"))?;
        if object.is_instance(&numpy.getattr(intern!(py, "generic"))?)? {
            return Ok(None);
        }
        // The memoryview keeps a `bytearray` from growing, and an `mmap` from closing.
        let array = numpy.call_method1(intern!(py, "asarray"), (PyMemoryView::from(object)?,))?;
        Ok(Some(array.cast_into()?))
    }
}

impl<'py> FromPyObject<'_, 'py> for InPlace<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Self::of(&object)
    }
}

impl<'py> Deref for InPlace<'py> {
    type Target = Array<'py>;

    fn deref(&self) -> &Array<'py> {
        &self.0
    }
}
