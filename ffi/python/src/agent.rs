//! Agents, and the regions that they expose.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use numpy::PyUntypedArray;
use numpy::prelude::*;
use onesided::ErrorKind;
use onesided::raw::{self, Wait};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};

use crate::array::{self, Any, Array, Elements, Held, Keeper};
use crate::awaiting::Pending;
use crate::buffer::InPlace;
use crate::codes::Access;
use crate::element::Element;
use crate::error::OrRaise;
use crate::exit::{Exit, context_manager};
use crate::list::List;
use crate::peer::Peer;
use crate::remote::Remote;
use crate::settings::{self, Mode, Timeout, config_from};
use crate::slot::Slot;
use crate::transfer::Blocks;
use crate::wait::{blocking, signal_hook};

/// Exposes memory and opens that of other processes, with no launcher and no collective call. A
/// thread serves its peers, which may join, leave and die at any time.
///
/// Each keyword is a setting, and wins over its `ONESIDED_*` variable: `Agent(listen="eth0")`.
/// As a context manager, it closes on exit.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Agent {
    raw: raw::Agent,
    /// A region stays exposed though the program keeps only its handle.
    regions: Mutex<Vec<Arc<Slot<Region>>>>,
}

impl Agent {
    fn list(&self, region: Region, source: &Any<'_>) -> Exposed {
        let (handle, address) = (region.raw.handle().to_vec(), region.raw.base().addr());
        let region =
            Arc::new(Slot::new(region, (ErrorKind::Revoked, "the region has been revoked")));
        let mut regions = self.regions.lock();
        if regions.len() == regions.capacity() {
            regions.retain(|region| region.peek().is_some());
        }
        regions.push(region.clone());
        Exposed { region, source: source.clone().unbind(), handle, address }
    }

    fn close_with(&self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let mut has_ended = true;
        let closed = blocking(py, || {
            self.raw.close(wait).inspect_err(|error| has_ended = !error.is_resumable())
        });
        if has_ended {
            self.release_regions();
        }
        closed
    }

    fn release_regions(&self) {
        let regions = mem::take(&mut *self.regions.lock());
        regions.iter().for_each(|region| drop(region.take()));
    }
}

#[pymethods]
impl Agent {
    #[new]
    #[pyo3(signature = (**settings))]
    fn new(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let config = config_from(settings)?;
        let raw = blocking(py, || raw::Agent::start(&config))?;
        let (period, hook) = signal_hook(py)?;
        raw.set_idle_hook(period, hook);
        Ok(Self { raw, regions: Mutex::default() })
    }

    /// Exposes `len` zeroed elements that the runtime allocates, as `Exposed.local`. Prefer this kind:
    /// peers on this host reach it by plain copies.
    fn allocate(&self, len: usize, dtype: &Any<'_>, access: Access) -> PyResult<Exposed> {
        let (py, element) = (dtype.py(), Element::given_as(dtype)?);
        let bytes = len.saturating_mul(element.size());
        let raw = self.raw.allocate(bytes, access.into(), element.in_handles()).or_raise(py)?;
        let keeper = Keeper(Box::new(raw.keeper()));
        // SAFETY: the keeper holds so many bytes in place, also once the region has gone.
        let array = unsafe { array::view(py, raw.base(), bytes, keeper, element) }?;
        Ok(self.list(Region { raw, array: array.clone().unbind() }, &array))
    }

    /// Exposes a C-contiguous array, buffer or CPU tensor in place, until it is revoked or the agent
    /// is closed. One that is read-only takes only `Access.READ`.
    fn expose(&self, array: &Any<'_>, access: Access) -> PyResult<Exposed> {
        let (py, view) = (array.py(), InPlace::of(array)?.0);
        let (element, held) = (Element::of(&view.dtype())?, Held::new(&view)?);
        let needs = if access == Access::Read { array::Access::Read } else { array::Access::Write };
        let (memory, of) = (Elements::contiguous(&view, needs)?, element.in_handles());
        // SAFETY: the keeper holds the memory in place.
        let raw = unsafe {
            self.raw.expose(memory.base(), memory.bytes, access.into(), of, Box::new(held))
        };
        Ok(self.list(Region { raw: raw.or_raise(py)?, array: view.unbind() }, array))
    }

    /// Opens the region of a handle, and waits for its owner's agent to answer. The error says if the
    /// handle is truncated, corrupt, foreign or stale.
    ///
    /// `dtype` is the owner's by default. It may differ only if one of the two is `uint8`.
    #[pyo3(signature = (handle, dtype = None, *, timeout = None))]
    fn open(
        &self,
        py: Python<'_>,
        handle: PyBackedBytes,
        dtype: Option<&Any<'_>>,
        timeout: Timeout,
    ) -> PyResult<Remote> {
        let element = match dtype {
            Some(dtype) => Element::given_as(dtype)?,
            None => Element::of_handle(&raw::Agent::element_of(&handle).or_raise(py)?),
        };
        let wait = settings::wait(py, None, timeout)?;
        Ok(Remote::new(
            blocking(py, || self.raw.open(&handle, element.in_handles(), wait))?,
            element,
        ))
    }

    /// The bytes by which others connect to it: with `regions`, or else all that it exposes now. They
    /// hold the secrets of those regions, and one that lets their holder notify it.
    #[pyo3(signature = (regions = None))]
    fn metadata(
        &self,
        py: Python<'_>,
        regions: Option<List<PyRef<'_, Exposed>>>,
    ) -> PyResult<Vec<u8>> {
        let held =
            regions.map(|all| all.iter().map(|it| it.region.get(py)).collect::<PyResult<Vec<_>>>());
        let held = held.transpose()?;
        let chosen = held.as_ref().map(|all| Vec::from_iter(all.iter().map(|region| &region.raw)));
        self.raw.metadata(chosen.as_deref()).or_raise(py)
    }

    /// Connects to the agent that the metadata describes, and opens the regions that it has not
    /// revoked since. It waits for that agent to answer.
    #[pyo3(signature = (metadata, *, timeout = None))]
    fn connect(&self, py: Python<'_>, metadata: PyBackedBytes, timeout: Timeout) -> PyResult<Peer> {
        let wait = settings::wait(py, None, timeout)?;
        blocking(py, || self.raw.connect(&metadata, wait)).map(Peer)
    }

    /// Checks a list of blocks in the regions that it exposes, for the local side of transfers.
    ///
    /// Each address starts a run of `counts` blocks, 1 by default, of `lengths` bytes. They lie
    /// `strides` bytes apart, by default without a gap. Each of the three is one integer for all runs,
    /// or has one for each.
    #[pyo3(signature = (addresses, lengths, *, counts = None, strides = None))]
    fn blocks(
        &self,
        addresses: &Any<'_>,
        lengths: &Any<'_>,
        counts: Option<&Any<'_>>,
        strides: Option<&Any<'_>>,
    ) -> PyResult<Blocks> {
        Blocks::of_columns((addresses, lengths, counts, strides), |runs| self.raw.blocks(runs))
    }

    /// Takes the notifications that have come, the oldest first, each as its sender's name and its
    /// payload. It does not block.
    fn notifications(&self, py: Python<'_>) -> PyResult<Vec<(String, Vec<u8>)>> {
        self.raw.notifications(usize::MAX).map(as_pairs).or_raise(py)
    }

    /// As `notifications`, but waits until there is one.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn wait_notifications(
        &self,
        py: Python<'_>,
        mode: Mode,
        timeout: Timeout,
    ) -> PyResult<Vec<(String, Vec<u8>)>> {
        let wait = settings::wait(py, mode, timeout)?;
        blocking(py, || self.raw.wait_notifications(usize::MAX, wait)).map(as_pairs)
    }

    /// `wait_notifications` for asyncio. A task that is cancelled in it loses none.
    fn next_notifications<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        this.py().import("onesided._awaiting")?.call_method1("notifications", (this,))
    }

    fn _notified(&self) -> Pending {
        let agent = self.raw.clone();
        Pending::new(async move { agent.notified().await })
    }

    /// The IP address on which it listens, once it has a region or metadata.
    #[getter]
    fn listen_address(&self) -> String {
        self.raw.listen_address().to_string()
    }

    /// Its counters, as `ONESIDED_STATS` prints them.
    fn stats(&self, py: Python<'_>) -> PyResult<HashMap<&'static str, u64>> {
        Ok(self.raw.stats().or_raise(py)?.counters().collect())
    }

    /// Closes the regions that it has opened, and revokes those that it exposes. Once this returns,
    /// its writes have arrived, and it touches no memory. After a timeout or Ctrl-C it may be called
    /// again.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Timeout) -> PyResult<()> {
        self.close_with(py, settings::wait(py, None, timeout)?)
    }
}

fn as_pairs(notifications: Vec<raw::Notification>) -> Vec<(String, Vec<u8>)> {
    notifications.into_iter().map(|it| (it.sender, it.payload)).collect()
}

context_manager!(Agent, |agent, py, exit| {
    let ended = exit.end(py, |wait| agent.close_with(py, wait));
    if exit != Exit::Clean {
        py.detach(|| agent.raw.abort());
        agent.release_regions();
    }
    ended
});

struct Region {
    raw: raw::Exposed,
    /// Over the memory that peers reach, whatever has become of its source.
    array: Py<PyUntypedArray>,
}

/// A region that an agent exposes. As a context manager, it is revoked on exit.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Exposed {
    region: Arc<Slot<Region>>,
    /// The memory as the program gave it. Unlike an array over it, that lets an `mmap` close.
    source: Py<PyAny>,
    handle: Vec<u8>,
    /// Where it starts in this process, which is how a list of blocks names it.
    #[pyo3(get)]
    address: usize,
}

impl Exposed {
    fn revoke_with(&self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let Some(region) = self.region.peek() else { return Ok(()) };
        blocking(py, || region.raw.revoke(wait)).map(|()| drop(self.region.take()))
    }
}

#[pymethods]
impl Exposed {
    /// The bytes that open it, for whoever has them. Send them by any means.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.handle)
    }

    /// Its memory, before a revocation or after.
    #[getter]
    fn local<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        let array = match self.region.peek() {
            Some(region) => region.array.bind(py).clone(),
            None => InPlace::of(self.source.bind(py))?.0,
        };
        let element = Element::of(&array.dtype())?;
        array::for_program(array, element)
    }

    /// How often peers have notified `counter`, one of 16.
    fn notifications(&self, py: Python<'_>, counter: usize) -> PyResult<u64> {
        self.region.get(py)?.raw.notifications(counter).or_raise(py)
    }

    /// Waits until a notification counter has reached `at_least`, and returns its value.
    #[pyo3(signature = (counter, at_least, *, mode = None, timeout = None))]
    fn wait_notifications(
        &self,
        py: Python<'_>,
        counter: usize,
        at_least: u64,
        mode: Mode,
        timeout: Timeout,
    ) -> PyResult<u64> {
        let (region, wait) = (self.region.get(py)?, settings::wait(py, mode, timeout)?);
        blocking(py, || region.raw.wait_notifications(counter, at_least, wait))
    }

    /// Takes the region from all peers. Once this returns, none of them changes the memory, and their
    /// operations fail with the kind "revoked". It waits for peers on the `rdma` route and for those
    /// in the middle of a write through a mapping, and may be called again.
    #[pyo3(signature = (*, timeout = None))]
    fn revoke(&self, py: Python<'_>, timeout: Timeout) -> PyResult<()> {
        self.revoke_with(py, settings::wait(py, None, timeout)?)
    }
}

context_manager!(Exposed, |exposed, py, exit| exit.end(py, |wait| exposed.revoke_with(py, wait)));
