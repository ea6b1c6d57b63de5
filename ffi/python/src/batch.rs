//! Batches from arrays or lists of offsets.

use numpy::prelude::*;
use numpy::{PyArray1, PyUntypedArray};
use onesided::raw;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Access, Array, Elements, Held};
use crate::buffer::InPlace;
use crate::element::Element;
use crate::list::List;

/// Many transfers between one buffer and one target, checked once. `Window.prepare` or
/// `Remote.prepare` makes it, and it may be issued any number of times.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Batch(pub raw::Batch);

impl Batch {
    /// The batch that `check` makes of the local offsets, the remote ones and the lengths.
    pub(crate) fn of_columns(
        [local, remote, lengths]: [&Bound<'_, PyAny>; 3],
        post_size: Option<usize>,
        check: impl FnOnce([&[usize]; 3]) -> PyResult<raw::Batch>,
    ) -> PyResult<Self> {
        let (local, remote) = (Column::of(local, "local")?, Column::of(remote, "remote")?);
        let lengths = Column::or_repeated(lengths, "lengths", local.as_slice().len())?;
        let columns = [local, remote, lengths];
        let batch = check(columns.each_ref().map(Column::as_slice))?;
        Ok(Self(match post_size {
            Some(post_size) => batch.with_post_size(post_size),
            None => batch,
        }))
    }

    /// Checks that an array can be this batch's buffer.
    pub(crate) fn elements(
        &self,
        element: Element,
        array: &Array<'_>,
        access: Access,
    ) -> PyResult<Elements> {
        let elements = Elements::contiguous(array, access)?;
        if elements.bytes < self.0.local_len() {
            return Err(PyValueError::new_err(format!(
                "the batch needs an array of {} elements, but this one has {}",
                self.0.local_len() / element.size(),
                array.len()
            )));
        }
        Ok(elements)
    }
}

/// The offsets, lengths or indices of all entries.
pub(crate) enum Column<'py> {
    /// An aligned, contiguous array of words.
    InPlace(Array<'py>),
    Converted(Vec<usize>),
}

impl<'py> Column<'py> {
    pub fn of(values: &Bound<'py, PyAny>, name: &str) -> PyResult<Self> {
        let (py, values) = (values.py(), InPlace::or_itself(values)?);
        let Ok(array) = values.cast::<PyUntypedArray>() else {
            return values.extract().map(|List(all)| Self::Converted(all)).inspect_err(
                |error: &PyErr| {
                    _ = error.add_note(py, format!("`{name}` must be integers from 0 up"));
                },
            );
        };
        let dtype = array.dtype();
        if array.ndim() != 1 || !b"iu".contains(&dtype.kind()) {
            return Err(PyTypeError::new_err(format!(
                "`{name}` must be a 1-D array of integers, not a {}-D array of {dtype}",
                array.ndim()
            )));
        }
        // Indices often have this type, and numpy is slow to convert a few.
        if dtype.itemsize() == size_of::<i32>()
            && let Ok(narrow) = array.cast::<PyArray1<i32>>()
            && array.is_aligned()
            // SAFETY: no other thread runs while the values are copied.
            && let Ok(values) = unsafe { narrow.as_slice() }
        {
            return Ok(Self::Converted(values.iter().map(|&value| value as usize).collect()));
        }
        // Either way a negative value becomes a huge one, which the range check refuses.
        let fits =
            dtype.itemsize() == size_of::<usize>() && dtype.is_native_byteorder() == Some(true);
        let in_place = fits && array.is_contiguous() && array.is_aligned();
        Ok(Self::InPlace(match in_place {
            true => array.clone(),
            false => array.call_method1("astype", (numpy::dtype::<usize>(py),))?.cast_into()?,
        }))
    }

    /// As [`Self::of`], but one integer stands for `count` equal ones.
    pub fn or_repeated(values: &Bound<'py, PyAny>, name: &str, count: usize) -> PyResult<Self> {
        match values.len().is_err() && values.hasattr("__index__")? {
            true => Ok(Self::Converted(vec![values.extract()?; count])),
            false => Self::of(values, name),
        }
    }

    /// Keeps it in place while other threads run.
    pub fn hold(&self) -> PyResult<Option<Held>> {
        match self {
            Self::InPlace(array) => Held::new(array).map(Some),
            Self::Converted(_) => Ok(None),
        }
    }

    pub fn as_slice(&self) -> &[usize] {
        match self {
            Self::InPlace(array) if array.is_empty() => &[],
            // SAFETY: the array has so many words, and is held if other threads can run.
            Self::InPlace(array) => unsafe {
                std::slice::from_raw_parts((*array.as_array_ptr()).fields.data.cast(), array.len())
            },
            Self::Converted(values) => values,
        }
    }
}
