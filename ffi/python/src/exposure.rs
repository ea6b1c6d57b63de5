//! A window of the runtime, with the references that keep the memory it uses alive.

use std::mem;

use numpy::PyUntypedArray;
use onesided::raw::{self, Element};
use onesided::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::OrRaise;
use crate::wait::blocking;

pub(crate) struct Exposure {
    pub element: Element,
    /// This rank's memory.
    pub array: Py<PyUntypedArray>,
    /// `None` once freed. Every call holds the lock, so that no thread frees it under another.
    open: RwLock<Option<Open>>,
}

struct Open {
    raw: raw::Window,
    /// A second reference, for as long as peers can reach the array.
    _exposed: Py<PyUntypedArray>,
    /// Arrays of operations that may be in flight, with the target of each. Dropping an array can
    /// run any Python code, so none is dropped under this lock.
    lent: Mutex<Vec<(usize, Py<PyUntypedArray>)>>,
}

impl Exposure {
    pub fn new(raw: raw::Window, element: Element, array: &Array<'_>) -> Self {
        let open = Open { raw, _exposed: array.clone().unbind(), lent: Mutex::default() };
        Self { element, array: array.clone().unbind(), open: RwLock::new(Some(open)) }
    }

    fn with_open<T>(&self, py: Python<'_>, call: impl FnOnce(&Open) -> PyResult<T>) -> PyResult<T> {
        match self.open.try_read().as_deref() {
            Some(Some(open)) => call(open),
            _ => Err(Error::new(ErrorKind::Epoch, "the window has been freed")).or_raise(py),
        }
    }

    /// Makes a call that never waits.
    pub fn ask<T>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&raw::Window) -> Result<T>,
    ) -> PyResult<T> {
        self.with_open(py, |open| call(&open.raw).or_raise(py))
    }

    /// Makes a call that may wait.
    pub fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Send + FnOnce(&raw::Window) -> Result<T>,
    ) -> PyResult<T> {
        self.with_open(py, |open| blocking(py, || call(&open.raw)))
    }

    /// Makes a call that completes the earlier operations to one rank or all, and lets go of their
    /// arrays if it succeeds.
    pub fn complete(
        &self,
        py: Python<'_>,
        rank: Option<usize>,
        call: impl Send + FnOnce(&raw::Window) -> Result<()>,
    ) -> PyResult<()> {
        self.with_open(py, |open| {
            let is_covered = |(target, _): &mut (usize, _)| rank.is_none_or(|rank| rank == *target);
            let covered: Vec<_> = open.lent.lock().extract_if(.., is_covered).collect();
            // Should the call panic, the arrays must leak.
            let covered = mem::ManuallyDrop::new(covered);
            let outcome = blocking(py, || call(&open.raw));
            let covered = mem::ManuallyDrop::into_inner(covered);
            if outcome.is_err() {
                open.lent.lock().extend(covered);
            }
            outcome
        })
    }

    /// Keeps the arrays of an operation that has been issued until it is complete.
    pub fn keep(&self, rank: usize, arrays: impl Iterator<Item = Py<PyUntypedArray>>) {
        match self.open.try_read().as_deref() {
            Some(Some(open)) => {
                let mut lent = open.lent.lock();
                lent.extend(arrays.map(|array| (rank, array)));
                let released = (!open.raw.holds_buffers()).then(|| mem::take(&mut *lent));
                drop(lent);
                drop(released);
            }
            Some(None) => {}
            // Another thread is in `free`, which may yet fail.
            None => arrays.for_each(mem::forget),
        }
    }

    /// Does nothing the second time.
    pub fn free(&self, py: Python<'_>) -> PyResult<()> {
        let in_use = || Error::new(ErrorKind::Epoch, "free: another thread is using the window");
        let mut open = self.open.try_write().ok_or_else(in_use).or_raise(py)?;
        if let Some(Open { raw, .. }) = &*open {
            blocking(py, || raw.free())?;
        }
        *open = None;
        Ok(())
    }
}

impl Drop for Exposure {
    /// Until the collective `free`, peers may use the memory, and operations their arrays.
    fn drop(&mut self) {
        mem::forget(self.open.get_mut().take());
    }
}
