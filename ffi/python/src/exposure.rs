//! A window of the runtime, with the references that keep the memory it uses alive.
//!
//! Dropping an array can run any Python code, so none is dropped under a lock.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use numpy::prelude::*;
use onesided::raw::{self, Assert, Close, Lock, Op, Wait};
use onesided::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::array::{self, Access, Array, Elements, Held, Keeper};
use crate::buffer::InPlace;
use crate::closing::Closing;
use crate::element::Element;
use crate::error::OrRaise;
use crate::exit::BRIEFLY;
use crate::operation::Destination;
use crate::request::Aim;
use crate::slot::Slot;
use crate::wait::blocking;
use crate::{unfreed, whole};

pub(crate) struct Exposure {
    pub element: Element,
    /// This rank's memory as the program gave it, except in a shared window. Unlike an array over
    /// it, that does not keep an `mmap` from closing once the window is freed.
    source: Option<Py<PyAny>>,
    open: Slot<Open>,
}

struct Open {
    raw: raw::Window,
    process: u32,
    /// The array over the source, for as long as peers can reach it.
    exposed: Option<Held>,
    /// The arrays that are attached to a dynamic window, by address.
    attached: Mutex<HashMap<usize, Held>>,
    /// Each array over a shared window's memory has a clone, and while one lives that is not released.
    leases: Arc<()>,
    /// Whether any rank had a lease at `free`, so that a repeated call does not ask again.
    is_leased: OnceLock<bool>,
    /// Arrays of operations that may be in flight, with the target of each.
    lent: Mutex<Vec<(usize, Held)>>,
    /// Of the epochs that an exception has left.
    closings: Mutex<Vec<Closing>>,
}

impl Open {
    fn keep(self: Arc<Self>) {
        unfreed::keep(self.process, move || {
            Arc::strong_count(&self.leases) == 1
                && self.closings.lock().iter().all(|closing| closing.outcome().is_some())
                // SAFETY: no thread uses the window any more, and no array its memory.
                && unsafe { self.raw.free_if_deserted() }
        });
    }

    /// Waits for some of the closings. Each tells one caller if it has failed.
    fn settle(&self, py: Python<'_>, wait: Wait, is_due: impl Fn(Close) -> bool) -> PyResult<()> {
        let closings = self.closings.lock().clone();
        for closing in closings.iter().filter(|closing| is_due(closing.close)) {
            blocking(py, || closing.wait(&self.raw, wait))?;
        }
        let mut outcome = Ok(());
        self.closings.lock().retain(|closing| {
            closing
                .outcome()
                .inspect(|&ended| outcome = outcome.clone().and(ended.clone()))
                .is_none()
        });
        outcome.or_raise(py)
    }
}

impl Exposure {
    /// `memory` is the source, and the array over it.
    pub fn new(
        raw: raw::Window,
        element: Element,
        memory: Option<(&Bound<'_, PyAny>, Held)>,
    ) -> Self {
        let (source, exposed) =
            memory.map(|(source, held)| (source.clone().unbind(), held)).unzip();
        let (attached, leases, is_leased, lent, closings) = Default::default();
        let process = std::process::id();
        let open = Open { raw, process, exposed, attached, leases, is_leased, lent, closings };
        let open = Slot::new(open, (ErrorKind::Epoch, "the window has been freed"));
        Self { element, source, open }
    }

    /// This rank's memory.
    pub fn local<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.settle(py, |close| !close.is_passive())?;
        let Some(source) = &self.source else { return self.segment(py, None) };
        let array = match self.open.peek().as_deref() {
            Some(Open { exposed: Some(held), .. }) => held.array.bind(py).clone(),
            _ => InPlace::of(source.bind(py))?.0,
        };
        array::for_program(array, self.element)
    }

    /// The memory of `rank`, or else of this rank, in a shared window.
    pub fn segment<'py>(&self, py: Python<'py>, rank: Option<usize>) -> PyResult<Array<'py>> {
        let Open { raw, leases, is_leased, .. } = &*self.open.get(py)?;
        if is_leased.get().is_some() {
            return Err(Error::new(ErrorKind::Epoch, "the window is being freed")).or_raise(py);
        }
        let rank = rank.unwrap_or(raw.world().rank());
        let base = raw.segment_of(rank).or_raise(py)?;
        let bytes = if base.is_some() { raw.extent_of(rank).or_raise(py)?.0 } else { 0 };
        let lease = Keeper(Box::new(leases.clone()));
        // SAFETY: the segment has this length, and no rank frees it while a lease lives.
        unsafe { array::view(py, base.unwrap_or_default(), bytes, lease, self.element) }
    }

    /// Returns the array's address.
    pub fn attach(&self, array: &Array<'_>) -> PyResult<usize> {
        self.element.check(&array.dtype(), Self::NOUN)?;
        let (py, held) = (array.py(), Held::new(array)?);
        let memory = Elements::contiguous(array, Access::Write)?;
        let open = self.open.get(py)?;
        // SAFETY: the array is kept until it is detached or the window freed, or else for good.
        unsafe { open.raw.attach(memory.base(), memory.bytes) }.or_raise(py)?;
        let _same = open.attached.lock().insert(memory.base().addr(), held);
        Ok(memory.base().addr())
    }

    pub fn detach(&self, array: &Array<'_>) -> PyResult<()> {
        let (py, memory) = (array.py(), Elements::contiguous(array, Access::Write)?);
        let Open { raw, attached, .. } = &*self.open.get(py)?;
        // Under this lock no peer is in an epoch on this rank, and later accesses are refused.
        blocking(py, || {
            raw.lock(Lock::Exclusive, raw.world().rank(), Assert::empty())?;
            raw.detach(memory.base()).and(raw.unlock(raw.world().rank()))
        })?;
        let _released = attached.lock().remove(&memory.base().addr());
        Ok(())
    }

    /// Makes a call that never waits.
    pub fn ask<T>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&raw::Window) -> Result<T>,
    ) -> PyResult<T> {
        call(&self.open.get(py)?.raw).or_raise(py)
    }

    /// Makes a call that completes the earlier operations to one rank or all, and lets go of their
    /// arrays if it succeeds.
    pub fn complete(
        &self,
        py: Python<'_>,
        rank: Option<usize>,
        call: impl Send + FnOnce(&raw::Window) -> Result<()>,
    ) -> PyResult<()> {
        let open = self.open.get(py)?;
        let is_covered = |(target, _): &mut (usize, _)| rank.is_none_or(|rank| rank == *target);
        let covered: Vec<_> = open.lent.lock().extract_if(.., is_covered).collect();
        // Should the call panic, the arrays must leak.
        let covered = mem::ManuallyDrop::new(covered);
        let outcome = blocking(py, || call(&open.raw));
        let mut covered = mem::ManuallyDrop::into_inner(covered);
        if outcome.is_err() {
            open.lent.lock().append(&mut covered);
        }
        // What the arrays' destructors do with the window does not find it in use.
        drop(open);
        outcome
    }

    /// Keeps the arrays of an operation that has been issued until it is complete.
    fn keep(&self, rank: usize, arrays: Vec<Held>) {
        let Some(open) = self.open.peek() else { return };
        open.lent.lock().extend(arrays.into_iter().map(|array| (rank, array)));
        let is_idle = open.process == std::process::id() && !open.raw.holds_buffers();
        let _released = is_idle.then(|| mem::take(&mut *open.lent.lock()));
        drop(open);
    }

    /// Ends an epoch that an exception has left. If that takes long, it goes on after this returns.
    pub fn abandon(&self, py: Python<'_>, close: Close) -> PyResult<()> {
        let open = self.open.get(py)?;
        let closing = Closing::start(close, &open.raw).or_raise(py)?;
        open.closings.lock().push(closing.clone());
        blocking(py, || match closing.wait(&open.raw, BRIEFLY) {
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(()),
            waited => waited,
        })?;
        let settled = open.settle(py, BRIEFLY, |_| false);
        drop(open);
        self.keep(0, Vec::new());
        settled
    }

    /// Waits for the end of those abandoned epochs that are due.
    pub fn settle(&self, py: Python<'_>, is_due: impl Fn(Close) -> bool) -> PyResult<()> {
        self.open.peek().map_or(Ok(()), |open| open.settle(py, Wait::new(), is_due))
    }

    /// Joins the other ranks' `fence` or `free`, so that it fails on all.
    pub fn refuse(&self, py: Python<'_>, call: &str, cause: Error) -> PyResult<()> {
        self.settle(py, |close| !close.is_passive())?;
        let Ok(open) = self.open.get(py) else { return Ok(()) };
        let asks_for_leases = call == "free" && self.must_ask_for_leases(&open);
        whole::refuse(py, || match asks_for_leases {
            true => open.raw.world().refuse(cause),
            false => open.raw.refuse(cause),
        })
    }

    /// Whether a `free` begins by asking the other ranks. One in an open epoch fails by itself.
    fn must_ask_for_leases(&self, open: &Open) -> bool {
        let raw::OpenEpochs { locked, lock_all, start, post, fence_with_operations } =
            open.raw.open_epochs();
        let is_in_epoch = !locked.is_empty() || lock_all || start || post || fence_with_operations;
        self.source.is_none() && open.is_leased.get().is_none() && !is_in_epoch
    }

    /// Does nothing the second time.
    pub fn free(&self, py: Python<'_>) -> PyResult<()> {
        self.settle(py, |_| true)?;
        self.open.end_alone(py, "window", |open| {
            let Open { raw, leases, is_leased, .. } = &**open;
            if self.must_ask_for_leases(open) {
                let mut any = [u8::from(Arc::strong_count(leases) > 1)];
                blocking(py, || raw.world().allreduce(&mut any, raw::Element::U8, Op::Max))?;
                let _ = is_leased.set(any != [0]);
            }
            if is_leased.get() == Some(&true) {
                open.clone().keep();
                return Ok(());
            }
            // SAFETY: no other thread has the window, and no array leases its memory.
            blocking(py, || unsafe { raw.free() })
        })
    }
}

impl Destination for Exposure {
    type Raw = raw::Window;

    const NOUN: &str = "window";
    const HAS_EPOCHS: bool = true;

    fn element(&self) -> Element {
        self.element
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Send + FnOnce(&raw::Window) -> Result<T>,
    ) -> PyResult<T> {
        let open = self.open.get(py)?;
        blocking(py, || call(&open.raw))
    }
}

impl Aim for Exposure {
    fn adopt(&self, rank: usize, _: raw::Request, arrays: Vec<Held>) {
        self.keep(rank, arrays);
    }
}

impl Drop for Exposure {
    /// Until the collective `free`, peers may use the memory, and operations their arrays.
    fn drop(&mut self) {
        self.open.take().into_iter().for_each(Open::keep);
    }
}
