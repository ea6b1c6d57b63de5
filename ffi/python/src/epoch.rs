//! Epochs as context managers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use onesided::ErrorKind;
use onesided::raw::{self, Assert, Close, Wait};
use pyo3::prelude::*;

use crate::array::{Any, Array};
use crate::codes::Lock;
use crate::error::failure;
use crate::exit::Exit;
use crate::exposure::Exposure;
use crate::operation::{Destination, Peer, operations};
use crate::settings::{self, Mode, Timeout};
use crate::whole;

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
    /// Whether an exception has left it, so that it may still be closing.
    is_abandoned: AtomicBool,
}

impl Epoch {
    pub(crate) fn new(window: Arc<Exposure>, kind: Kind) -> Self {
        Self { window, kind, is_open: AtomicBool::new(false), is_abandoned: AtomicBool::new(false) }
    }

    fn closer(&self) -> Close {
        match self.kind {
            Kind::Lock(_, rank) => Close::Unlock(rank),
            Kind::LockAll => Close::UnlockAll,
            Kind::Fence => Close::Fence,
            Kind::Start(_) => Close::Complete,
            Kind::Post(_) => Close::Wait,
        }
    }

    fn window(&self, py: Python) -> PyResult<&Arc<Exposure>> {
        if !self.is_open.load(Relaxed) {
            return Err(failure(py, ErrorKind::Epoch, "the epoch is not open; enter it by `with`"));
        }
        Ok(&self.window)
    }

    fn peer<'a>(&'a self, py: Python<'a>, rank: usize) -> PyResult<Peer<'a, Exposure>> {
        Ok(Peer { py, destination: self.window(py)?, rank })
    }

    fn flush_with(&self, py: Python, rank: Option<usize>, local: bool, wait: Wait) -> PyResult<()> {
        self.window(py)?.complete(py, rank, |raw| raw.flush_with(rank, local, wait))
    }
}

operations!(Epoch, rank);

#[pymethods]
impl Epoch {
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let (epoch, none) = (this.get(), Assert::empty());
        epoch
            .window
            .settle(this.py(), |close| !(close.is_passive() && epoch.closer().is_passive()))?;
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

    #[pyo3(signature = (_type, exit, _traceback, /))]
    fn __exit__(&self, _type: &Any<'_>, exit: Exit, _traceback: &Any<'_>) -> PyResult<()> {
        let (py, close) = (_type.py(), self.closer());
        match exit {
            Exit::Clean => self.close(py),
            // To close it would tell the other ranks that this one's work is done.
            Exit::Leaving if !close.is_passive() => Ok(()),
            _ if !self.is_open.swap(false, Relaxed) => Ok(()),
            _ => {
                self.is_abandoned.store(true, Relaxed);
                let abandoned = self.window.abandon(py, close);
                if exit == Exit::Failed { abandoned } else { Ok(()) }
            }
        }
    }

    /// Ends the epoch, or waits for its end. The `with` statement does that, unless Ctrl-C, a timeout
    /// or a stalled peer cuts it short.
    fn close(&self, py: Python) -> PyResult<()> {
        whole::accept();
        let (window, close) = (&self.window, self.closer());
        if !self.is_open.load(Relaxed) {
            return window.settle(py, |other| self.is_abandoned.load(Relaxed) && other == close);
        }
        let call = |raw: &raw::Window| close.call(raw, &Wait::new());
        match close {
            Close::Wait => window.call(py, call),
            Close::Unlock(rank) => window.complete(py, Some(rank), call),
            _ => window.complete(py, None, call),
        }?;
        self.is_open.store(false, Relaxed);
        Ok(())
    }

    fn _refuse(&self, py: Python, call: &str, cause: &str) -> PyResult<()> {
        if self.closer() == Close::Fence && self.is_open.load(Relaxed) {
            self.window.refuse(py, call, whole::refusal(call, cause))?;
        }
        Ok(())
    }

    /// The memory of `rank` in a shared window, to read and write directly.
    fn segment<'py>(&self, py: Python<'py>, rank: usize) -> PyResult<Array<'py>> {
        let window = self.window(py)?;
        window.call(py, |raw| raw.enter_segment(rank).map(drop))?;
        window.segment(py, Some(rank))
    }

    /// Waits until the operations to `rank` are complete here and visible there. Needs a lock.
    #[pyo3(signature = (rank, *, mode = None, timeout = None))]
    fn flush(&self, py: Python, rank: usize, mode: Mode, timeout: Timeout) -> PyResult<()> {
        self.flush_with(py, Some(rank), false, settings::wait(py, mode, timeout)?)
    }

    /// `flush` for every rank.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush_all(&self, py: Python, mode: Mode, timeout: Timeout) -> PyResult<()> {
        self.flush_with(py, None, false, settings::wait(py, mode, timeout)?)
    }

    /// Waits until the operations to `rank` are complete here. Needs a lock.
    #[pyo3(signature = (rank, *, mode = None, timeout = None))]
    fn flush_local(&self, py: Python, rank: usize, mode: Mode, timeout: Timeout) -> PyResult<()> {
        self.flush_with(py, Some(rank), true, settings::wait(py, mode, timeout)?)
    }

    /// `flush_local` for every rank.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush_local_all(&self, py: Python, mode: Mode, timeout: Timeout) -> PyResult<()> {
        self.flush_with(py, None, true, settings::wait(py, mode, timeout)?)
    }

    /// Orders this rank's reads and writes of `Window.local` with the operations of other ranks.
    fn sync(&self, py: Python) -> PyResult<()> {
        self.window(py)?.ask(py, |raw| raw.sync())
    }
}
