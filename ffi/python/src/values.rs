//! numpy arrays as slices of bytes, for calls that are done with them when they return.

use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{self, Array, Held};
use crate::buffer::InPlace;
use crate::element::Element;

/// Room for the largest element.
type Cell = [u8; 16];

/// A C-contiguous array of a dtype that the runtime knows.
pub(crate) struct Values<'py> {
    pub array: Array<'py>,
    pub element: Element,
    _held: Held,
}

impl<'py> Values<'py> {
    /// `values` as an array. It is a copy if `copy` says so, or if it must be.
    pub fn of(values: &Bound<'py, PyAny>, copy: bool) -> PyResult<Self> {
        let (py, keywords) = (values.py(), PyDict::new(values.py()));
        let values = InPlace::or_itself(values)?;
        keywords.set_item("order", "C")?;
        keywords.set_item("copy", copy.then_some(true))?;
        Self::new(
            py.import("numpy")?.call_method("array", (values,), Some(&keywords))?.cast_into()?,
        )
    }

    /// `array` is C-contiguous.
    pub fn new(array: Array<'py>) -> PyResult<Self> {
        let element = Element::of(&array.dtype())?;
        Ok(Self { _held: Held::new(&array)?, array, element })
    }

    pub fn zeros(py: Python<'py>, shape: &[usize], element: Element) -> PyResult<Self> {
        let zeros = py.import("numpy")?.call_method1("zeros", (shape, element.dtype(py)?))?;
        Self::new(zeros.cast_into()?)
    }

    /// `values` in an array of `shape`, by numpy's rules of broadcasting. It refuses to change a
    /// value's kind, as 1.5 to 1.
    pub fn spread(values: &Bound<'py, PyAny>, shape: &[usize], element: Element) -> PyResult<Self> {
        let values = InPlace::or_itself(values)?;
        let fits = |array: &Array<'_>| {
            array.is_c_contiguous()
                && array.shape() == shape
                && Element::of(&array.dtype()).ok() == Some(element)
        };
        if let Some(array) = values.cast().ok().filter(|array| fits(array)) {
            return Self::new(array.clone());
        }
        let spread = Self::zeros(values.py(), shape, element)?;
        values.py().import("numpy")?.call_method1("copyto", (&spread.array, &values))?;
        Ok(spread)
    }

    /// One value as the operand of an atomic.
    pub fn cell_of(value: &Bound<'py, PyAny>, element: Element) -> PyResult<Cell> {
        let (mut cell, bytes) = (Cell::default(), Self::spread(value, &[1], element)?.read()?);
        cell[..element.size()].copy_from_slice(bytes.as_slice()?);
        Ok(cell)
    }

    /// The number that `fetch` returns. All that could raise an exception comes before that.
    pub fn fetched(
        py: Python<'py>,
        element: Element,
        fetch: impl FnOnce() -> PyResult<Cell>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let value = Self::zeros(py, &[], element)?;
        value.write()?.as_slice_mut()?.copy_from_slice(&fetch()?[..element.size()]);
        value.into_result()
    }

    pub fn read(&self) -> PyResult<PyReadonlyArray1<'py, u8>> {
        Ok(self.bytes()?.try_readonly()?)
    }

    pub fn write(&self) -> PyResult<PyReadwriteArray1<'py, u8>> {
        Ok(self.bytes()?.try_readwrite()?)
    }

    /// The array, or its one value if it has no axes.
    pub fn into_result(self) -> PyResult<Bound<'py, PyAny>> {
        if self.array.ndim() == 0 {
            self.array.get_item(())
        } else {
            Ok(self.into_array()?.into_any())
        }
    }

    pub fn into_array(self) -> PyResult<Array<'py>> {
        array::for_program(self.array, self.element)
    }

    fn bytes(&self) -> PyResult<Bound<'py, PyArray1<u8>>> {
        let flat = self.array.call_method1("reshape", (self.array.len(),))?;
        Ok(flat.call_method1("view", ("uint8",))?.cast_into()?)
    }
}
