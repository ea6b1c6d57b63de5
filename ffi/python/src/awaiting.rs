//! The native half of `await`. `onesided/_awaiting.py` has the other.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::wait::blocking;

/// A descriptor that wakes an event loop. Ringing it needs no GIL, so any thread may, under any lock.
#[pyclass(frozen, name = "_Bell", module = "onesided")]
pub(crate) struct Bell(Arc<Ringer>);

struct Ringer(OwnedFd);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        // It fails only if the count is full, and the bell then rings already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        Ok(Self(Arc::new(Ringer(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))))
    }

    fn fileno(&self) -> i32 {
        self.0.0.as_raw_fd()
    }

    fn silence(&self) {
        let _ = rustix::io::read(&self.0.0, &mut [0; 8]);
    }
}

impl Bell {
    /// Polls a future of the runtime, and says whether it is done. If not, this bell will ring.
    pub fn poll(
        &self,
        py: Python<'_>,
        poll: impl Send + FnOnce(&mut Context) -> Poll<onesided::Result<()>>,
    ) -> PyResult<bool> {
        let waker = Waker::from(self.0.clone());
        blocking(py, || match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => outcome.map(|()| true),
            Poll::Pending => Ok(false),
        })
    }
}

/// The `__await__` of an object that has `test()` and `_poll(bell)`.
pub(crate) fn awaitable<'py>(request: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let module = request.py().import("onesided._awaiting")?;
    module.call_method1("finished", (request,))?.call_method0("__await__")
}
