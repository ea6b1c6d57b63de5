//! Requests, which own the arrays of their operation until it is complete.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use onesided::raw::{self, Wait};
use pyo3::prelude::*;

use crate::array::Held;
use crate::awaiting::Bell;
use crate::error::OrRaise;
use crate::list::List;
use crate::settings::{self, Mode, Timeout};
use crate::wait::blocking;

/// What an operation was aimed at, which takes over the arrays of a request that is dropped.
pub(crate) trait Aim: Send + Sync {
    fn adopt(&self, rank: usize, request: raw::Request, arrays: Vec<Held>);
}

/// Tells when one operation is complete here: its origin may be changed, and its result has
/// arrived. It can be awaited under asyncio. Dropping it cancels nothing.
#[pyclass(module = "onesided")]
pub(crate) struct Request {
    raw: raw::Request,
    aim: (Arc<dyn Aim>, usize),
    arrays: Vec<Held>,
    /// Why the operation failed, kept so that no later call takes it for a success.
    failure: Option<PyErr>,
    /// That of the tasks which await it, for when some other call sees it end.
    waker: Option<Waker>,
}

impl Request {
    pub fn new(raw: raw::Request, aim: (Arc<dyn Aim>, usize), mut arrays: Vec<Held>) -> Self {
        if raw.is_done() {
            arrays.clear();
        }
        Self { raw, aim, arrays, failure: None, waker: None }
    }

    fn wait_with(&mut self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let waited = blocking(py, || self.raw.wait(wait));
        self.observe(py, waited)
    }

    /// Passes on what a call on the raw request said, or the failure that an earlier one saw.
    fn observe<T>(&mut self, py: Python<'_>, outcome: PyResult<T>) -> PyResult<T> {
        if self.raw.is_done() {
            self.arrays.clear();
            self.waker.take().into_iter().for_each(Waker::wake);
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
    fn wait(&mut self, py: Python<'_>, mode: Mode, timeout: Timeout) -> PyResult<()> {
        self.wait_with(py, settings::wait(py, mode, timeout)?)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let module = this.py().import("onesided._awaiting")?;
        module.call_method1("finished", (this,))?.call_method0("__await__")
    }

    /// As `test`. Unless it is complete, the bell will ring for `key`.
    fn _poll(&mut self, py: Python<'_>, bell: &Bell, key: usize) -> PyResult<bool> {
        let waker = self.waker.insert(bell.waker(key));
        let polled = blocking(py, || match self.raw.poll(&mut Context::from_waker(waker)) {
            Poll::Ready(outcome) => outcome.map(|()| true),
            Poll::Pending => Ok(false),
        });
        self.observe(py, polled)
    }

    /// Waits for each request in turn, and stops at the first failure.
    #[staticmethod]
    #[pyo3(signature = (requests, *, mode = None, timeout = None))]
    fn wait_all(
        py: Python<'_>,
        requests: List<Bound<'_, Self>>,
        mode: Mode,
        timeout: Timeout,
    ) -> PyResult<()> {
        let wait = settings::wait(py, mode, timeout)?;
        requests.iter().try_for_each(|request| request.try_borrow_mut()?.wait_with(py, wait))
    }

    /// Waits until one of the requests is complete, and returns its index; None if there are none.
    #[staticmethod]
    #[pyo3(signature = (requests, *, mode = None, timeout = None))]
    fn wait_any(
        py: Python<'_>,
        requests: List<PyRefMut<'_, Self>>,
        mode: Mode,
        timeout: Timeout,
    ) -> PyResult<Option<usize>> {
        let (List(mut requests), wait) = (requests, settings::wait(py, mode, timeout)?);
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
        if !self.raw.is_done() {
            let ((aim, rank), raw) = (&self.aim, mem::replace(&mut self.raw, raw::Request::DONE));
            aim.adopt(*rank, raw, mem::take(&mut self.arrays));
        }
    }
}
