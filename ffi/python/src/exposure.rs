//! A window of the runtime, with the references that keep the memory it uses alive.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use numpy::PyUntypedArray;
use onesided::raw::{self, Assert, Lock, Op};
use onesided::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};
use pyo3::prelude::*;

use crate::array::{self, Access, Array, Elements};
use crate::buffer::InPlace;
use crate::element::Element;
use crate::error::OrRaise;
use crate::unfreed;
use crate::wait::blocking;

pub(crate) struct Exposure {
    pub element: Element,
    /// This rank's memory as the program gave it, except in a shared window. Unlike an array over
    /// it, that does not keep an `mmap` from closing once the window is freed.
    source: Option<Py<PyAny>>,
    /// `None` once freed. Every call holds the lock, so that no thread frees it under another.
    open: RwLock<Option<Open>>,
}

struct Open {
    raw: raw::Window,
    process: u32,
    /// The array over the source, for as long as peers can reach it.
    exposed: Option<Py<PyUntypedArray>>,
    /// The arrays that are attached to a dynamic window, by address.
    attached: Mutex<HashMap<usize, Py<PyUntypedArray>>>,
    /// Has a clone for each [`Lease`].
    leases: Arc<()>,
    /// Arrays of operations that may be in flight, with the target of each. Dropping an array can
    /// run any Python code, so none is dropped under this lock.
    lent: Mutex<Vec<(usize, Py<PyUntypedArray>)>>,
}

impl Open {
    fn keep(self) {
        unfreed::keep(self.process, move || self.is_deserted());
    }

    fn is_deserted(&self) -> bool {
        // SAFETY: no Python object refers to the window any more, and no array to its memory.
        Arc::strong_count(&self.leases) == 1 && unsafe { self.raw.free_if_deserted() }
    }
}

/// The base of an array over a shared window's memory, which is not released while it lives.
#[pyclass(frozen, module = "onesided")]
struct Lease {
    _count: Arc<()>,
}

impl Exposure {
    /// `memory` is the source, and the array over it.
    pub fn new(
        raw: raw::Window,
        element: Element,
        memory: Option<(&Bound<'_, PyAny>, Array<'_>)>,
    ) -> Self {
        let (source, exposed) =
            memory.map(|(source, array)| (source.clone().unbind(), array.unbind())).unzip();
        let (attached, leases, lent) = Default::default();
        let open = Open { raw, process: std::process::id(), exposed, attached, leases, lent };
        Self { element, source, open: RwLock::new(Some(open)) }
    }

    /// This rank's memory.
    pub fn local<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        let Some(source) = &self.source else { return self.segment(py, None) };
        if let Some(Some(Open { exposed: Some(array), .. })) = self.open.try_read().as_deref() {
            return Ok(array.bind(py).clone());
        }
        Ok(InPlace::of(source.bind(py))?.0)
    }

    /// The memory of `rank`, or else of this rank, in a shared window.
    pub fn segment<'py>(&self, py: Python<'py>, rank: Option<usize>) -> PyResult<Array<'py>> {
        self.with_open(py, |Open { raw, leases, .. }| {
            let rank = rank.unwrap_or(raw.world().rank());
            let base = raw.segment_of(rank).or_raise(py)?;
            let bytes = if base.is_some() { raw.extent_of(rank).or_raise(py)?.0 } else { 0 };
            let lease = Bound::new(py, Lease { _count: leases.clone() })?.into_any();
            // SAFETY: the segment has this length, and no rank frees it while a lease lives.
            unsafe { array::view(base.unwrap_or_default(), bytes, lease, self.element) }
        })
    }

    /// Returns the array's address.
    pub fn attach(&self, array: &Array<'_>) -> PyResult<usize> {
        let (py, memory) = (array.py(), Elements::contiguous(array, self.element, Access::Write)?);
        self.with_open(py, |open| {
            // SAFETY: the array is kept until it is detached or the window freed, or else for good.
            unsafe { open.raw.attach(memory.base(), memory.bytes()) }.or_raise(py)?;
            let _same = open.attached.lock().insert(memory.base().addr(), array.clone().unbind());
            Ok(memory.base().addr())
        })
    }

    pub fn detach(&self, array: &Array<'_>) -> PyResult<()> {
        let (py, memory) = (array.py(), Elements::contiguous(array, self.element, Access::Write)?);
        self.with_open(py, |Open { raw, attached, .. }| {
            // Under this lock no peer is in an epoch on this rank, and later accesses are refused.
            blocking(py, || {
                raw.lock(Lock::Exclusive, raw.world().rank(), Assert::empty())?;
                raw.detach(memory.base()).and(raw.unlock(raw.world().rank()))
            })?;
            let _released = attached.lock().remove(&memory.base().addr());
            Ok(())
        })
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
        let Some(Open { raw, leases, .. }) = &*open else { return Ok(()) };
        let mut is_leased = [u8::from(Arc::strong_count(leases) > 1)];
        if self.source.is_none() {
            blocking(py, || raw.world().allreduce(&mut is_leased, raw::Element::U8, Op::Max))?;
        }
        if is_leased == [0] {
            // SAFETY: the write lock keeps other threads out, and no array leases the memory.
            blocking(py, || unsafe { raw.free() })?;
        } else {
            open.take().into_iter().for_each(Open::keep);
        }
        *open = None;
        Ok(())
    }
}

impl Drop for Exposure {
    /// Until the collective `free`, peers may use the memory, and operations their arrays.
    fn drop(&mut self) {
        self.open.get_mut().take().into_iter().for_each(Open::keep);
    }
}
