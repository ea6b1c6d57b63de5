//! Requests, which own the arrays of their operation until it is complete.

use std::mem;
use std::sync::Arc;

use numpy::PyUntypedArray;
use onesided::raw::{self, Wait};
use pyo3::prelude::*;

use crate::array::Array;
use crate::awaiting::{Bell, awaitable};
use crate::error::OrRaise;
use crate::exposure::Exposure;
use crate::remote::Opened;
use crate::wait::{self, blocking};

/// Tells when one operation is complete here: its origin may be changed, and its result has
/// arrived. It can be awaited under asyncio. Dropping it cancels nothing.
#[pyclass(module = "onesided")]
pub(crate) struct Request {
    raw: raw::Request,
    aim: Aim,
    arrays: Vec<Py<PyUntypedArray>>,
    /// Why the operation failed, kept so that no later call takes it for a success.
    failure: Option<PyErr>,
}

/// What an operation was aimed at, which takes over the arrays of a request that is dropped.
pub(crate) enum Aim {
    Rank(Arc<Exposure>, usize),
    Remote(Arc<Opened>),
}

impl Request {
    pub fn new(raw: raw::Request, aim: Aim, arrays: &[&Array<'_>]) -> Self {
        let in_use = if raw.is_done() { &[] } else { arrays };
        let arrays = in_use.iter().map(|&array| array.clone().unbind()).collect();
        Self { raw, aim, arrays, failure: None }
    }

    fn wait_with(&mut self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let waited = blocking(py, || self.raw.wait(wait));
        self.observe(py, waited)
    }

    /// Passes on what a call on the raw request said, or the failure that an earlier one saw.
    fn observe<T>(&mut self, py: Python<'_>, outcome: PyResult<T>) -> PyResult<T> {
        if self.raw.is_done() {
            self.arrays.clear();
        }
        if let Some(raised) = &self.failure {
            return Err(raised.clone_ref(py));
        }
        outcome
            .inspect_err(|raised| self.failure = self.raw.is_done().then(|| raised.clone_ref(py)))
    }
}

#[pymethods]
impl Request {
    /// Whether the operation is complete. It does not block.
    fn test(&mut self, py: Python<'_>) -> PyResult<bool> {
        let tested = self.raw.test().or_raise(py);
        self.observe(py, tested)
    }

    /// Waits until the operation is complete. After a timeout or Ctrl-C it may be called again.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn wait(&mut self, py: Python<'_>, mode: Option<&str>, timeout: Option<f64>) -> PyResult<()> {
        self.wait_with(py, wait::options(py, mode, timeout)?)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaitable(this)
    }

    fn _poll(&mut self, py: Python<'_>, bell: &Bell) -> PyResult<bool> {
        let polled = bell.poll(py, |context| self.raw.poll(context));
        self.observe(py, polled)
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
        let mut pending: Vec<_> = requests.iter_mut().map(|request| &mut request.raw).collect();
        let waited = blocking(py, || raw::Request::wait_any(&mut pending, wait));
        match requests.iter_mut().find(|request| request.raw.is_done()) {
            Some(ended) => ended.observe(py, waited),
            None => waited,
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        match &self.aim {
            _ if self.raw.is_done() => {}
            Aim::Rank(window, rank) => window.keep(*rank, self.arrays.drain(..)),
            Aim::Remote(opened) => opened
                .park(mem::replace(&mut self.raw, raw::Request::DONE), mem::take(&mut self.arrays)),
        }
    }
}
