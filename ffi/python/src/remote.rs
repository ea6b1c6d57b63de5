//! Regions that an agent has opened.

use std::sync::Arc;

use onesided::Result;
use onesided::raw::{self, Targets};
use pyo3::prelude::*;

use crate::array::{Any, Held};
use crate::batch::Batch;
use crate::codes::Access;
use crate::element::{Dtype, Element};
use crate::error::OrRaise;
use crate::exit::{Exit, context_manager};
use crate::operation::{Destination, Peer, operations};
use crate::request::Aim;
use crate::settings::{self, Mode, Timeout};
use crate::wait::blocking;

struct Opened {
    raw: raw::Remote,
    element: Element,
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
        blocking(py, || call(&self.raw))
    }
}

impl Aim for Opened {
    fn adopt(&self, _: usize, request: raw::Request, arrays: Vec<Held>) {
        request.detach(Box::new(arrays));
    }
}

/// A region that was opened by its handle. As a context manager, it closes on exit.
///
/// Its operations take what those of an `Epoch` take, less the rank. A request is complete when its
/// operation has taken effect at the owner. Until then, leave `data` unchanged and `result` unread.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Remote(Arc<Opened>);

impl Remote {
    pub fn new(raw: raw::Remote, element: Element) -> Self {
        Self(Arc::new(Opened { raw, element }))
    }

    fn peer<'a>(&'a self, py: Python<'a>, rank: usize) -> PyResult<Peer<'a, Opened>> {
        Ok(Peer { py, destination: &self.0, rank })
    }
}

operations!(Remote);

#[pymethods]
impl Remote {
    fn __len__(&self) -> usize {
        self.0.raw.len() / self.0.element.size()
    }

    /// The type of its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Dtype<'py>> {
        self.0.element.dtype(py)
    }

    /// What its owner allows.
    #[getter]
    fn access(&self) -> Access {
        let is_writable = self.0.raw.access() == raw::Access::ReadWrite;
        if is_writable { Access::ReadWrite } else { Access::Read }
    }

    /// The route of its puts and gets: "mapped", "framed" or "rdma".
    #[getter]
    fn route(&self) -> String {
        self.0.raw.route().to_string()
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
            self.0.raw.prepare(0, local, remote, lengths, unit, local_len).or_raise(py)
        })
    }

    /// Adds 1 to the region's `counter`, one of 16, after the operations so far. An owner that sees
    /// the count sees what they wrote, and may overwrite what they read.
    fn notify(&self, py: Python<'_>, counter: usize) -> PyResult<()> {
        blocking(py, || self.0.raw.notify(counter))
    }

    /// Waits until all operations and notifications so far have taken effect, and fails if some never
    /// will.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush(&self, py: Python<'_>, mode: Mode, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, mode, timeout)?;
        blocking(py, || self.0.raw.flush(wait))
    }

    /// Takes no more operations, and waits for those so far. After a timeout or Ctrl-C it may be
    /// called again. If only gets with a live request are left at the timeout, they are cancelled.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, None, timeout)?;
        blocking(py, || self.0.raw.close(wait))
    }
}

context_manager!(Remote, |it, py, exit| exit.end(py, |wait| blocking(py, || it.0.raw.close(wait))));
