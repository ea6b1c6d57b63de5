//! A value that calls share until one of them ends it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use onesided::ErrorKind;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::failure;

/// Its lock is held only to count a reference, and so never while Python code runs or forks.
pub(crate) struct Slot<T> {
    value: Mutex<Option<Arc<T>>>,
    is_ending: AtomicBool,
    /// The error of a call that comes too late.
    gone: (ErrorKind, &'static str),
}

impl<T> Slot<T> {
    pub fn new(value: T, gone: (ErrorKind, &'static str)) -> Self {
        Self { value: Mutex::new(Some(Arc::new(value))), is_ending: AtomicBool::new(false), gone }
    }

    /// The value, even while another thread tries to end it.
    pub fn peek(&self) -> Option<Arc<T>> {
        self.value.lock().clone()
    }

    pub fn get(&self, py: Python<'_>) -> PyResult<Arc<T>> {
        let value = self.peek().filter(|_| !self.is_ending.load(Relaxed));
        value.ok_or_else(|| failure(py, self.gone.0, self.gone.1))
    }

    pub fn take(&self) -> Option<Arc<T>> {
        self.value.lock().take()
    }

    /// Runs `end` while no other call has the value, and empties the slot if it succeeds. An empty
    /// slot stays as it is.
    pub fn end_alone(
        &self,
        py: Python<'_>,
        what: &str,
        end: impl FnOnce(&Arc<T>) -> PyResult<()>,
    ) -> PyResult<()> {
        let Some(value) = self.peek() else { return Ok(()) };
        // The slot has one reference, and this call another.
        if Arc::strong_count(&value) > 2 {
            let message = format!("free: another thread is using the {what}");
            return Err(failure(py, ErrorKind::Epoch, message));
        }
        self.is_ending.store(true, Relaxed);
        let ended = end(&value).map(|()| drop(self.take()));
        self.is_ending.store(false, Relaxed);
        ended
    }
}
