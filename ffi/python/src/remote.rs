//! Regions that an agent has opened, and the operations on them.

// Each block is one call of the runtime, on arrays that its request keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]
// `Call::get` has one lifetime, where a closure around it serves any.
#![allow(clippy::redundant_closure)]

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use numpy::PyUntypedArray;
use numpy::prelude::*;
use onesided::raw::{self, Buffer, Call, Target, Targets, Wait};
use onesided::{ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::agent::on_exit;
use crate::array::Access::{Read, Write};
use crate::array::{self, Array, Elements};
use crate::batch::Batch;
use crate::buffer::InPlace;
use crate::codes::{Access, Op};
use crate::element::{Dtype, Element};
use crate::error::{OrRaise, failure};
use crate::layout::At;
use crate::request::{Aim, Request};
use crate::wait::{self, blocking};

type Any<'py> = Bound<'py, PyAny>;
type Parked = (raw::Request, Vec<Py<PyUntypedArray>>);

/// The requests that were dropped unfinished, and at how many to look at them again. Dropping an
/// array can run any Python code, so none is dropped under this lock.
static PARKED: Mutex<(Vec<Parked>, usize)> = Mutex::new((Vec::new(), 0));

fn reap() {
    let mut parked = mem::take(&mut PARKED.lock().0);
    parked.retain_mut(|(request, _)| {
        let _ = request.is_finished();
        !request.is_done()
    });
    let (kept, reap_at) = &mut *PARKED.lock();
    kept.append(&mut parked);
    *reap_at = 2 * kept.len();
}

pub(crate) struct Opened {
    /// `None` once closed.
    raw: Mutex<Option<raw::Remote>>,
    element: Element,
    /// Whether there is work of whose end only a flush can tell.
    is_unwatched: AtomicBool,
}

impl Opened {
    pub fn new(raw: raw::Remote, element: Element) -> Self {
        Self { raw: Mutex::new(Some(raw)), element, is_unwatched: AtomicBool::new(false) }
    }

    fn raw(&self, py: Python<'_>) -> PyResult<raw::Remote> {
        let raw = self.raw.lock().clone();
        raw.ok_or_else(|| failure(py, ErrorKind::Argument, "the region has been closed"))
    }

    /// Keeps the arrays of a dropped request until it has finished.
    pub fn park(&self, request: raw::Request, arrays: Vec<Py<PyUntypedArray>>) {
        self.is_unwatched.store(true, Relaxed);
        let mut lot = PARKED.lock();
        lot.0.push((request, arrays));
        if lot.0.len() >= lot.1 {
            drop(lot);
            reap();
        }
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
        reap();
        flushed
    }

    pub fn close(&self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let needs_flush = self.raw.lock().is_some() && self.is_unwatched.load(Relaxed);
        let flushed = if needs_flush { self.flush(py, wait)? } else { Ok(()) };
        let _closed = self.raw.lock().take();
        flushed.or_raise(py)
    }
}

/// A region that was opened by its handle. As a context manager, it closes on exit.
///
/// Its operations take what those of an `Epoch` take, less the rank. A request is complete when its
/// operation has taken effect at the owner. Until then, leave `data` unchanged and `result` unread.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Remote(pub Arc<Opened>);

impl Remote {
    fn issue(
        &self,
        arrays: &[&Array<'_>],
        call: impl Send + FnOnce(&raw::Remote) -> Result<raw::Request>,
    ) -> PyResult<Request> {
        let py = arrays[0].py();
        let raw = self.0.raw(py)?;
        Ok(Request::new(blocking(py, || call(&raw))?, Aim::Remote(self.0.clone()), arrays))
    }

    /// Its type of element, if that is the array's too.
    fn element_of(&self, array: &Array<'_>) -> PyResult<Element> {
        let (dtype, element) = (array.dtype(), self.0.element);
        Element::of(&dtype).ok().filter(|given| *given == element).ok_or_else(|| {
            let holds = element.name;
            PyTypeError::new_err(format!(
                "the array has dtype {dtype}, but the region holds {holds}"
            ))
        })
    }

    /// An operation between one array and as many elements at `offset`.
    fn transfer(
        &self,
        array: &Array<'_>,
        access: array::Access,
        offset: At,
        call: impl Send + for<'a> FnOnce(Buffer<'a>, Target<'a>) -> Call<'a>,
    ) -> PyResult<Request> {
        let elements = Elements::of(array, self.element_of(array)?, access)?;
        offset.check(self.0.element)?;
        self.issue(&[array], |raw| unsafe {
            raw.request(call(elements.buffer()?, offset.target(0, elements.bytes())?))
        })
    }

    fn write_batch(&self, batch: &Batch, data: &Array<'_>, op: Option<Op>) -> PyResult<Request> {
        let elements = batch.elements(self.element_of(data)?, data, Read)?;
        let reduction = op.map(|op| (self.0.element.raw, op.into()));
        self.issue(&[data], |raw| unsafe {
            match reduction {
                Some((element, op)) => raw.accumulate_batch(&batch.0, elements.base(), element, op),
                None => raw.put_batch(&batch.0, elements.base()),
            }
        })
    }
}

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

    /// Starts filling `result` from `offset`.
    fn rget(&self, result: InPlace<'_>, offset: At) -> PyResult<Request> {
        self.transfer(&result, Write, offset, |into, from| Call::get(into, from))
    }

    /// Starts copying `data` to `offset`.
    fn rput(&self, data: InPlace<'_>, offset: At) -> PyResult<Request> {
        self.transfer(&data, Read, offset, |from, to| Call::put(from, to))
    }

    /// Starts combining `data` into the region, each element atomically.
    fn raccumulate(&self, data: InPlace<'_>, offset: At, op: Op) -> PyResult<Request> {
        let element = self.0.element.raw;
        self.transfer(&data, Read, offset, |from, to| {
            Call::accumulate(from, to, element, op.into())
        })
    }

    /// As `raccumulate`, and fills `result` with the earlier values.
    fn rget_accumulate(
        &self,
        data: InPlace<'_>,
        result: InPlace<'_>,
        offset: At,
        op: Op,
    ) -> PyResult<Request> {
        let element = self.element_of(&data).and(self.element_of(&result))?;
        let (from, into) =
            (Elements::of(&data, element, Read)?, Elements::of(&result, element, Write)?);
        offset.check(element)?;
        self.issue(&[&data, &result], |raw| unsafe {
            let at = offset.target(0, into.bytes())?;
            raw.request(Call::get_accumulate(
                from.buffer()?,
                into.buffer()?,
                at,
                element.raw,
                op.into(),
            ))
        })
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

    /// Starts a get for each entry, into a C-contiguous array.
    fn rget_batch(&self, batch: &Batch, result: InPlace<'_>) -> PyResult<Request> {
        let elements = batch.elements(self.element_of(&result)?, &result, Write)?;
        self.issue(&[&result], |raw| unsafe { raw.get_batch(&batch.0, elements.base()) })
    }

    /// Starts a put for each entry.
    fn rput_batch(&self, batch: &Batch, data: InPlace<'_>) -> PyResult<Request> {
        self.write_batch(batch, &data, None)
    }

    /// Starts an accumulate for each entry, in order.
    fn raccumulate_batch(&self, batch: &Batch, data: InPlace<'_>, op: Op) -> PyResult<Request> {
        self.write_batch(batch, &data, Some(op))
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
    fn flush(&self, py: Python<'_>, mode: Option<&str>, timeout: Option<f64>) -> PyResult<()> {
        self.0.flush(py, wait::options(py, mode, timeout)?)?.or_raise(py)
    }

    /// Lets go of the region, after a flush if there are notifications or dropped requests. Other
    /// requests go on. After a timeout or Ctrl-C it may be called again.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.0.close(py, wait::options(py, None, timeout)?)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_type, raised, _traceback, /))]
    fn __exit__(
        &self,
        _type: &Any<'_>,
        raised: Option<&Any<'_>>,
        _traceback: &Any<'_>,
    ) -> PyResult<()> {
        on_exit(raised, |wait| self.0.close(_type.py(), wait))
    }
}
