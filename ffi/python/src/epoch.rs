//! Epochs as context managers, and the operations that they offer.

// Each block is one call of the runtime, on buffers that `Peer` keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use onesided::ErrorKind;
use onesided::raw::{Assert, Targets};
use pyo3::prelude::*;

use crate::array::Access::{Read, Write};
use crate::array::Array;
use crate::batch::Batch;
use crate::buffer::InPlace;
use crate::codes::{Lock, Op};
use crate::error::failure;
use crate::exposure::Exposure;
use crate::layout::At;
use crate::operation::Peer;
use crate::request::Request;
use crate::wait::{self, is_clean_exit, is_leaving};

pub(crate) enum Kind {
    Lock(Lock, usize),
    LockAll,
    Fence,
    Start(Vec<usize>),
    Post(Vec<usize>),
}

/// A span of time in which a window may be accessed: the body of a `with` statement.
///
/// Operations return at once, and are complete after a flush, their request, or the end of the
/// epoch. Until then, leave `data` unchanged and `result` unread. Both have the window's dtype,
/// and any shape and strides; in row-major order, their elements meet contiguous ones at the
/// target, or those of a `Layout`.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Epoch {
    window: Arc<Exposure>,
    kind: Kind,
    is_open: AtomicBool,
}

impl Epoch {
    pub(crate) fn new(window: Arc<Exposure>, kind: Kind) -> Self {
        Self { window, kind, is_open: AtomicBool::new(false) }
    }

    fn window(&self, py: Python<'_>) -> PyResult<&Arc<Exposure>> {
        if !self.is_open.load(Relaxed) {
            return Err(failure(py, ErrorKind::Epoch, "the epoch is not open; enter it by `with`"));
        }
        Ok(&self.window)
    }

    fn peer(&self, py: Python<'_>, rank: usize) -> PyResult<Peer<'_>> {
        Ok(Peer { window: self.window(py)?, rank })
    }

    fn flush_with(
        &self,
        py: Python<'_>,
        rank: Option<usize>,
        local: bool,
        mode: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let wait = wait::options(py, mode, timeout)?;
        self.window(py)?.complete(py, rank, |raw| raw.flush_with(rank, local, wait))
    }
}

#[pymethods]
impl Epoch {
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let (epoch, none) = (this.get(), Assert::empty());
        epoch.window.call(this.py(), |raw| match &epoch.kind {
            Kind::Lock(kind, rank) => raw.lock((*kind).into(), *rank, none),
            Kind::LockAll => raw.lock_all(none),
            Kind::Fence => raw.fence(Assert::NO_PRECEDE),
            Kind::Start(ranks) => raw.start(ranks, none),
            Kind::Post(ranks) => raw.post(ranks, none),
        })?;
        epoch.is_open.store(true, Relaxed);
        Ok(this)
    }

    #[pyo3(signature = (_type, raised, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        _type: &Bound<'_, PyAny>,
        raised: Option<&Bound<'_, PyAny>>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if is_leaving(raised) && !is_clean_exit(raised)? { Ok(()) } else { self.close(py) }
    }

    /// Ends the epoch, if it is still open. The `with` statement does that, unless Ctrl-C or a
    /// timeout cuts it short: the epoch then stays open for this call.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.is_open.load(Relaxed) {
            return Ok(());
        }
        let window = &self.window;
        match self.kind {
            Kind::Lock(_, rank) => window.complete(py, Some(rank), |raw| raw.unlock(rank)),
            Kind::LockAll => window.complete(py, None, |raw| raw.unlock_all()),
            Kind::Fence => window.complete(py, None, |raw| raw.fence(Assert::NO_SUCCEED)),
            Kind::Start(_) => window.complete(py, None, |raw| raw.complete()),
            Kind::Post(_) => window.call(py, |raw| raw.wait()),
        }?;
        self.is_open.store(false, Relaxed);
        Ok(())
    }

    /// Starts copying `data` to `offset` in the memory of `rank`.
    fn put(&self, data: InPlace<'_>, rank: usize, offset: At) -> PyResult<()> {
        let peer = self.peer(data.py(), rank)?;
        peer.transfer(&data, Read, offset, |raw, from, to| unsafe { raw.put(from, to) })
    }

    /// As `put`, with a request.
    fn rput(&self, data: InPlace<'_>, rank: usize, offset: At) -> PyResult<Request> {
        let peer = self.peer(data.py(), rank)?;
        peer.transfer(&data, Read, offset, |raw, from, to| unsafe { raw.rput(from, to) })
    }

    /// As `put`, and adds 1 to a notification counter of `rank` once the data is visible there.
    fn put_notify(
        &self,
        data: InPlace<'_>,
        rank: usize,
        offset: At,
        counter: usize,
    ) -> PyResult<()> {
        let peer = self.peer(data.py(), rank)?;
        peer.transfer(&data, Read, offset, |raw, from, to| unsafe {
            raw.put_notify(from, to, counter)
        })
    }

    /// Starts filling `result` from `offset` in the memory of `rank`.
    fn get(&self, result: InPlace<'_>, rank: usize, offset: At) -> PyResult<()> {
        let peer = self.peer(result.py(), rank)?;
        peer.transfer(&result, Write, offset, |raw, into, from| unsafe { raw.get(into, from) })
    }

    /// As `get`, and adds 1 to a notification counter of `rank` once it may overwrite the data.
    fn get_notify(
        &self,
        result: InPlace<'_>,
        rank: usize,
        offset: At,
        counter: usize,
    ) -> PyResult<()> {
        self.peer(result.py(), rank)?.transfer(&result, Write, offset, |raw, into, from| unsafe {
            raw.get_notify(into, from, counter)
        })
    }

    /// The memory of `rank` in a shared window, to read and write directly.
    fn segment<'py>(&self, py: Python<'py>, rank: usize) -> PyResult<Array<'py>> {
        let window = self.window(py)?;
        window.call(py, |raw| raw.enter_segment(rank).map(drop))?;
        window.segment(py, Some(rank))
    }

    /// As `get`, with a request.
    fn rget(&self, result: InPlace<'_>, rank: usize, offset: At) -> PyResult<Request> {
        let peer = self.peer(result.py(), rank)?;
        peer.transfer(&result, Write, offset, |raw, into, from| unsafe { raw.rget(into, from) })
    }

    /// Starts combining `data` into the memory of `rank`, each element atomically.
    fn accumulate(&self, data: InPlace<'_>, rank: usize, offset: At, op: Op) -> PyResult<()> {
        self.peer(data.py(), rank)?.transfer(&data, Read, offset, |raw, from, to| unsafe {
            raw.accumulate(from, to, self.window.element.raw, op.into())
        })
    }

    /// As `accumulate`, with a request.
    fn raccumulate(&self, data: InPlace<'_>, rank: usize, offset: At, op: Op) -> PyResult<Request> {
        self.peer(data.py(), rank)?.transfer(&data, Read, offset, |raw, from, to| unsafe {
            raw.raccumulate(from, to, self.window.element.raw, op.into())
        })
    }

    /// As `accumulate`, and fills `result` with the earlier values.
    fn get_accumulate(
        &self,
        data: InPlace<'_>,
        result: InPlace<'_>,
        rank: usize,
        offset: At,
        op: Op,
    ) -> PyResult<()> {
        self.peer(data.py(), rank)?.exchange(&data, &result, offset, |raw, from, into, at| unsafe {
            raw.get_accumulate(from, into, at, self.window.element.raw, op.into())
        })
    }

    /// As `get_accumulate`, with a request.
    fn rget_accumulate(
        &self,
        data: InPlace<'_>,
        result: InPlace<'_>,
        rank: usize,
        offset: At,
        op: Op,
    ) -> PyResult<Request> {
        self.peer(data.py(), rank)?.exchange(&data, &result, offset, |raw, from, into, at| unsafe {
            raw.rget_accumulate(from, into, at, self.window.element.raw, op.into())
        })
    }

    /// Atomically combines `value` into one element, and waits to return the earlier value.
    fn fetch_and_op<'py>(
        &self,
        value: &Bound<'py, PyAny>,
        rank: usize,
        offset: usize,
        op: Op,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.peer(value.py(), rank)?.atomic([value, value], |raw, [value, _, result]| unsafe {
            raw.fetch_and_op(value, result, rank, offset, self.window.element.raw, op.into())
        })
    }

    /// `fetch_and_op` with `Op.SUM`.
    fn fetch_add<'py>(
        &self,
        value: &Bound<'py, PyAny>,
        rank: usize,
        offset: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.fetch_and_op(value, rank, offset, Op::Sum)
    }

    /// Atomically stores `new` if one element equals `expected`, and waits to return the earlier
    /// value.
    fn compare_and_swap<'py>(
        &self,
        expected: &Bound<'py, PyAny>,
        new: &Bound<'py, PyAny>,
        rank: usize,
        offset: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.peer(new.py(), rank)?.atomic([new, expected], |raw, [new, expected, result]| unsafe {
            raw.compare_and_swap(new, expected, result, rank, offset, self.window.element.raw)
        })
    }

    /// `put` for each entry of the batch. `data` must be C-contiguous.
    fn put_batch(&self, batch: &Batch, data: InPlace<'_>) -> PyResult<()> {
        self.peer(data.py(), batch.0.rank())?.batch(batch, &data, Read, |raw, from| unsafe {
            raw.put_batch(&batch.0, from).map(drop)
        })
    }

    /// As `put_batch`, with one request for all entries.
    fn rput_batch(&self, batch: &Batch, data: InPlace<'_>) -> PyResult<Request> {
        self.peer(data.py(), batch.0.rank())?
            .batch(batch, &data, Read, |raw, from| unsafe { raw.put_batch(&batch.0, from) })
    }

    /// `get` for each entry of the batch. `result` must be C-contiguous.
    fn get_batch(&self, batch: &Batch, result: InPlace<'_>) -> PyResult<()> {
        self.peer(result.py(), batch.0.rank())?.batch(batch, &result, Write, |raw, into| unsafe {
            raw.get_batch(&batch.0, into).map(drop)
        })
    }

    /// As `get_batch`, with one request for all entries.
    fn rget_batch(&self, batch: &Batch, result: InPlace<'_>) -> PyResult<Request> {
        self.peer(result.py(), batch.0.rank())?
            .batch(batch, &result, Write, |raw, into| unsafe { raw.get_batch(&batch.0, into) })
    }

    /// `accumulate` for each entry of the batch. `data` must be C-contiguous.
    fn accumulate_batch(&self, batch: &Batch, data: InPlace<'_>, op: Op) -> PyResult<()> {
        self.peer(data.py(), batch.0.rank())?.batch(batch, &data, Read, |raw, from| unsafe {
            raw.accumulate_batch(&batch.0, from, self.window.element.raw, op.into()).map(drop)
        })
    }

    /// As `accumulate_batch`, with one request for all entries.
    fn raccumulate_batch(&self, batch: &Batch, data: InPlace<'_>, op: Op) -> PyResult<Request> {
        self.peer(data.py(), batch.0.rank())?.batch(batch, &data, Read, |raw, from| unsafe {
            raw.accumulate_batch(&batch.0, from, self.window.element.raw, op.into())
        })
    }

    /// Waits until the operations to `rank` are complete here and visible there. Needs a lock.
    #[pyo3(signature = (rank, *, mode = None, timeout = None))]
    fn flush(
        &self,
        py: Python<'_>,
        rank: usize,
        mode: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.flush_with(py, Some(rank), false, mode, timeout)
    }

    /// `flush` for every rank.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush_all(&self, py: Python<'_>, mode: Option<&str>, timeout: Option<f64>) -> PyResult<()> {
        self.flush_with(py, None, false, mode, timeout)
    }

    /// Waits until the operations to `rank` are complete here. Needs a lock.
    #[pyo3(signature = (rank, *, mode = None, timeout = None))]
    fn flush_local(
        &self,
        py: Python<'_>,
        rank: usize,
        mode: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.flush_with(py, Some(rank), true, mode, timeout)
    }

    /// `flush_local` for every rank.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush_local_all(
        &self,
        py: Python<'_>,
        mode: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.flush_with(py, None, true, mode, timeout)
    }

    /// Orders this rank's reads and writes of `Window.local` with the operations of other ranks.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.window(py)?.ask(py, |raw| raw.sync())
    }
}
