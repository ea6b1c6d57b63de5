//! Requests, which own the arrays of their operation until it is complete.

use std::sync::Arc;

use numpy::PyUntypedArray;
use onesided::raw::{self, Wait};
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::exposure::Exposure;
use crate::wait::{self, blocking};

/// Tells when one operation is complete here: its origin may be changed, and its result has
/// arrived. Dropping it cancels nothing.
#[pyclass(module = "onesided")]
pub(crate) struct Request {
    pub raw: raw::Request,
    pub window: Arc<Exposure>,
    pub rank: usize,
    pub arrays: Vec<Py<PyUntypedArray>>,
}

impl Request {
    fn wait_with(&mut self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        blocking(py, || self.raw.wait(wait))?;
        self.arrays.clear();
        Ok(())
    }
}

#[pymethods]
impl Request {
    /// Whether the operation is complete. It does not block.
    fn test(&mut self, py: Python<'_>) -> PyResult<bool> {
        self.raw.test().or_raise(py)
    }

    /// Waits until the operation is complete. After a timeout or Ctrl-C it may be called again.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn wait(&mut self, py: Python<'_>, mode: Option<&str>, timeout: Option<f64>) -> PyResult<()> {
        self.wait_with(py, wait::options(py, mode, timeout)?)
    }

    /// Waits for each request in turn, and stops at the first failure.
    #[staticmethod]
    #[pyo3(signature = (requests, *, mode = None, timeout = None))]
    fn wait_all(
        py: Python<'_>,
        requests: Vec<Bound<'_, Self>>,
        mode: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let wait = wait::options(py, mode, timeout)?;
        requests.iter().try_for_each(|request| request.try_borrow_mut()?.wait_with(py, wait))
    }

    /// Waits until one of the requests is complete, and returns its index; None if there are none.
    #[staticmethod]
    #[pyo3(signature = (requests, *, mode = None, timeout = None))]
    fn wait_any(
        py: Python<'_>,
        mut requests: Vec<PyRefMut<'_, Self>>,
        mode: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<Option<usize>> {
        let wait = wait::options(py, mode, timeout)?;
        let mut requests: Vec<_> = requests.iter_mut().map(|request| &mut request.raw).collect();
        blocking(py, || raw::Request::wait_any(&mut requests, wait))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.raw.is_done() {
            self.window.keep(self.rank, self.arrays.drain(..));
        }
    }
}
