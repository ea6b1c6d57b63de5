//! Sequences as arguments.

use std::ops::Deref;

use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

/// As a `Vec`, whose own conversion ends the process at a sequence such as `range(2**60)`.
pub(crate) struct List<T>(pub Vec<T>);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for List<T> {
    type Error = PyErr;

    fn extract(items: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let len = items.len().unwrap_or(0);
        let too_long = |_| PyMemoryError::new_err(format!("there is no room for {len} items"));
        Vec::<T>::new().try_reserve_exact(len).map_err(too_long)?;
        items.extract().map(Self)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}
