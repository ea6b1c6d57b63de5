//! The native half of `await`. `onesided/_awaiting.py` has the other.

use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::wait::blocking;

/// A descriptor that wakes an event loop, and says for which requests. Ringing it needs no GIL.
#[pyclass(frozen, name = "_Bell", module = "onesided")]
pub(crate) struct Bell(Arc<Rings>);

struct Rings {
    descriptor: OwnedFd,
    keys: Mutex<Vec<usize>>,
}

/// Rings for one request. Once the loop has let go of the bell, it does nothing.
struct Ringer {
    rings: Weak<Rings>,
    key: usize,
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let Some(rings) = self.rings.upgrade() else { return };
        let mut keys = rings.keys.lock();
        keys.push(self.key);
        let is_first = keys.len() == 1;
        drop(keys);
        if is_first {
            // It fails only if the count is full, and the bell then rings already.
            let _ = rustix::io::write(&rings.descriptor, &1u64.to_ne_bytes());
        }
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Rings { descriptor, keys: Mutex::default() })))
    }

    fn fileno(&self) -> i32 {
        self.0.descriptor.as_raw_fd()
    }

    /// Silences it, and returns the keys for which it has rung.
    fn answer(&self) -> Vec<usize> {
        let _ = rustix::io::read(&self.0.descriptor, &mut [0; 8]);
        mem::take(&mut self.0.keys.lock())
    }
}

impl Bell {
    pub fn waker(&self, key: usize) -> Waker {
        Arc::new(Ringer { rings: Arc::downgrade(&self.0), key }).into()
    }
}

/// A future of the runtime's, for the one task that awaits it.
#[pyclass(name = "_Pending", module = "onesided")]
pub(crate) struct Pending(Mutex<Pin<Box<dyn Future<Output = onesided::Result<()>> + Send>>>);

impl Pending {
    pub fn new(future: impl Future<Output = onesided::Result<()>> + Send + 'static) -> Self {
        Self(Mutex::new(Box::pin(future)))
    }

    fn poll(&mut self, py: Python<'_>, waker: &Waker) -> PyResult<bool> {
        let future = self.0.get_mut().as_mut();
        blocking(py, || match future.poll(&mut Context::from_waker(waker)) {
            Poll::Ready(outcome) => outcome.map(|()| true),
            Poll::Pending => Ok(false),
        })
    }
}

#[pymethods]
impl Pending {
    fn test(&mut self, py: Python<'_>) -> PyResult<bool> {
        self.poll(py, Waker::noop())
    }

    /// As `test`. Unless it has ended, the bell will ring for `key`.
    fn _poll(&mut self, py: Python<'_>, bell: &Bell, key: usize) -> PyResult<bool> {
        self.poll(py, &bell.waker(key))
    }
}
