//! Regions that an agent has opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use onesided::raw::{self, Targets, Wait};
use onesided::{ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::array::Held;
use crate::batch::Batch;
use crate::codes::Access;
use crate::element::{Dtype, Element};
use crate::error::{OrRaise, failure};
use crate::exit::Exit;
use crate::kept;
use crate::operation::{Destination, Peer, operations};
use crate::request::Aim;
use crate::settings::{self, Timeout};
use crate::wait::blocking;

type Any<'py> = Bound<'py, PyAny>;

pub(crate) struct Opened {
    /// `None` once closed.
    raw: Mutex<Option<raw::Remote>>,
    element: Element,
    process: u32,
    /// Whether there is work of whose end only a flush can tell.
    is_unwatched: AtomicBool,
}

impl Opened {
    pub fn new(raw: raw::Remote, element: Element) -> Self {
        Self {
            raw: Mutex::new(Some(raw)),
            element,
            process: std::process::id(),
            is_unwatched: AtomicBool::new(false),
        }
    }

    fn raw(&self, py: Python<'_>) -> PyResult<raw::Remote> {
        let raw = self.raw.lock().clone();
        raw.ok_or_else(|| failure(py, ErrorKind::Argument, "the region has been closed"))
    }

    /// The inner error is that of operations which have ended.
    fn flush(&self, py: Python<'_>, wait: Wait) -> PyResult<Result<()>> {
        let (raw, was_unwatched) = (self.raw(py)?, self.is_unwatched.swap(false, Relaxed));
        let flushed = blocking(py, || match raw.flush(wait) {
            Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Interrupted) => {
                self.is_unwatched.fetch_or(was_unwatched, Relaxed);
                Err(error)
            }
            ended => Ok(ended),
        });
        kept::release();
        flushed
    }

    pub fn close(&self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let needs_flush = self.raw.lock().is_some() && self.is_unwatched.load(Relaxed);
        let flushed = if needs_flush { self.flush(py, wait)? } else { Ok(()) };
        let _closed = self.raw.lock().take();
        flushed.or_raise(py)
    }
}

impl Destination for Opened {
    type Raw = raw::Remote;

    const NOUN: &str = "region";
    const HAS_EPOCHS: bool = false;

    fn element(&self) -> Element {
        self.element
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Send + FnOnce(&raw::Remote) -> Result<T>,
    ) -> PyResult<T> {
        let raw = self.raw(py)?;
        blocking(py, || call(&raw))
    }
}

impl Aim for Opened {
    fn adopt(&self, _: usize, mut request: raw::Request, arrays: Vec<Held>) {
        self.is_unwatched.store(true, Relaxed);
        kept::keep(self.process, move || {
            let (_kept, _) = (&arrays, request.is_finished());
            request.is_done()
        });
    }
}

/// A region that was opened by its handle. As a context manager, it closes on exit.
///
/// Its operations take what those of an `Epoch` take, less the rank. A request is complete when its
/// operation has taken effect at the owner. Until then, leave `data` unchanged and `result` unread.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Remote(pub Arc<Opened>);

impl Remote {
    fn peer(&self, _: Python<'_>, rank: usize) -> PyResult<Peer<'_, Opened>> {
        Ok(Peer { destination: &self.0, rank })
    }
}

operations!(Remote);

#[pymethods]
impl Remote {
    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.0.raw(py)?.len() / self.0.element.size())
    }

    /// The type of its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Dtype<'py>> {
        self.0.element.dtype(py)
    }

    /// What its owner allows.
    #[getter]
    fn access(&self, py: Python<'_>) -> PyResult<Access> {
        let is_writable = self.0.raw(py)?.access() == raw::Access::ReadWrite;
        Ok(if is_writable { Access::ReadWrite } else { Access::Read })
    }

    /// The route of its puts and gets: "mapped", "framed" or "rdma".
    #[getter]
    fn route(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.0.raw(py)?.route().to_string())
    }

    /// Checks a batch, as `Window.prepare` does. It serves any region that is long enough.
    #[pyo3(signature = (local, remote, lengths, local_len, *, post_size = None))]
    fn prepare(
        &self,
        local: &Any<'_>,
        remote: &Any<'_>,
        lengths: &Any<'_>,
        local_len: usize,
        post_size: Option<usize>,
    ) -> PyResult<Batch> {
        let (py, unit) = (local.py(), self.0.element.size());
        Batch::of_columns([local, remote, lengths], post_size, |[local, remote, lengths]| {
            let local_len = local_len.saturating_mul(unit);
            self.0.raw(py)?.prepare(0, local, remote, lengths, unit, local_len).or_raise(py)
        })
    }

    /// Adds 1 to the region's `counter`, one of 16, after the operations so far. An owner that sees
    /// the count sees what they wrote, and may overwrite what they read.
    fn notify(&self, py: Python<'_>, counter: usize) -> PyResult<()> {
        let raw = self.0.raw(py)?;
        blocking(py, || raw.notify(counter))?;
        self.0.is_unwatched.store(true, Relaxed);
        Ok(())
    }

    /// Waits until all operations and notifications so far have taken effect, and fails if some never
    /// will.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush(&self, py: Python<'_>, mode: Option<&str>, timeout: Option<Timeout>) -> PyResult<()> {
        self.0.flush(py, settings::wait(py, mode, timeout)?)?.or_raise(py)
    }

    /// Lets go of the region, after a flush if there are notifications or dropped requests. Other
    /// requests go on. After a timeout or Ctrl-C it may be called again.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Option<Timeout>) -> PyResult<()> {
        self.0.close(py, settings::wait(py, None, timeout)?)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_type, exit, _traceback, /))]
    fn __exit__(&self, _type: &Any<'_>, exit: Exit, _traceback: &Any<'_>) -> PyResult<()> {
        exit.end(|wait| self.0.close(_type.py(), wait))
    }
}
