//! Agents, and the regions that they expose.

use std::mem;
use std::sync::{Arc, Weak};

use numpy::prelude::*;
use onesided::ErrorKind;
use onesided::raw::{self, ElementType, Wait};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};

use crate::array::{self, Array, Elements, Held};
use crate::buffer::InPlace;
use crate::codes::Access;
use crate::element::Element;
use crate::error::{OrRaise, failure};
use crate::exit::{BRIEFLY, Exit};
use crate::remote::{Opened, Remote};
use crate::settings::{self, Timeout, config_from};
use crate::wait::{blocking, signal_hook};

type Any<'py> = Bound<'py, PyAny>;

/// Exposes memory and opens that of other processes, with no launcher and no collective call. A
/// thread serves its peers, which may join, leave and die at any time.
///
/// Each keyword is a setting, and wins over its `ONESIDED_*` variable: `Agent(listen="eth0")`.
/// As a context manager, it closes on exit.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Agent {
    /// `None` once closed.
    raw: Mutex<Option<raw::Agent>>,
    /// A region stays exposed though the program keeps only its handle.
    regions: Mutex<Vec<Arc<Region>>>,
    remotes: Mutex<Vec<Weak<Opened>>>,
}

impl Agent {
    fn raw(&self, py: Python<'_>) -> PyResult<raw::Agent> {
        let raw = self.raw.lock().clone();
        raw.ok_or_else(|| failure(py, ErrorKind::Argument, "the agent has been closed"))
    }

    fn list(&self, live: Live, source: Py<PyAny>) -> Exposed {
        let handle = live.raw.handle().to_vec();
        let region = Arc::new(Region(Mutex::new(Some(Arc::new(live)))));
        let mut regions = self.regions.lock();
        if regions.len() == regions.capacity() {
            regions.retain(|region| region.0.lock().is_some());
        }
        regions.push(region.clone());
        Exposed { region, source, handle }
    }

    fn close_with(&self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let _raw = self.raw.lock().take();
        let remotes = Vec::from_iter(self.remotes.lock().iter().filter_map(Weak::upgrade));
        let regions = self.regions.lock().clone();
        let closed = remotes.iter().map(|remote| remote.close(py, wait));
        let revoked = regions.iter().map(|region| region.revoke(py, wait));
        // All are tried, whatever becomes of the first.
        Vec::from_iter(closed.chain(revoked)).into_iter().collect()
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
        Ok(Self {
            raw: Mutex::new(Some(raw)),
            regions: Mutex::default(),
            remotes: Mutex::default(),
        })
    }

    /// Exposes `len` zeroed elements that the runtime allocates, as `Exposed.local`. Prefer this kind:
    /// peers on this host reach it by plain copies.
    fn allocate(&self, len: usize, dtype: &Any<'_>, access: Access) -> PyResult<Exposed> {
        let (py, element) = (dtype.py(), Element::given_as(dtype)?);
        let bytes = len.saturating_mul(element.size());
        let raw = self.raw(py)?.allocate(bytes, access.into(), type_of(element)).or_raise(py)?;
        let keeper = Arc::new(raw.keeper());
        let (is_seen, base) =
            (Arc::downgrade(&keeper), Bound::new(py, Keeper { _memory: keeper })?);
        // SAFETY: the keeper holds so many bytes in place.
        let array = unsafe { array::view(raw.base(), bytes, base.into_any(), element) }?;
        Ok(self.list(Live { raw, pinned: None, is_seen }, array.into_any().unbind()))
    }

    /// Exposes a C-contiguous array, buffer or CPU tensor in place, until it is revoked or the agent
    /// is closed. One that is read-only takes only `Access.READ`.
    fn expose(&self, array: &Any<'_>, access: Access) -> PyResult<Exposed> {
        let (py, view) = (array.py(), InPlace::of(array)?.0);
        let (element, held) = (Element::of(&view.dtype())?, Held::new(&view)?);
        let needs = if access == Access::Read { array::Access::Read } else { array::Access::Write };
        let (memory, agent) = (Elements::contiguous(&view, needs)?, self.raw(py)?);
        // SAFETY: the view is kept until a revocation has succeeded, or else for good.
        let raw =
            unsafe { agent.expose(memory.base(), memory.bytes(), access.into(), type_of(element), Box::new(())) };
        let live = Live { raw: raw.or_raise(py)?, pinned: Some(held), is_seen: Weak::new() };
        Ok(self.list(live, array.clone().unbind()))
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
        timeout: Option<Timeout>,
    ) -> PyResult<Remote> {
        let element = match dtype {
            Some(dtype) => Element::given_as(dtype)?,
            None => element_called(&raw::Agent::element_of(&handle).or_raise(py)?),
        };
        let (agent, wait) = (self.raw(py)?, settings::wait(py, None, timeout)?);
        let raw = blocking(py, || agent.open(&handle, type_of(element), wait))?;
        let opened = Arc::new(Opened::new(raw, element));
        let mut remotes = self.remotes.lock();
        if remotes.len() == remotes.capacity() {
            remotes.retain(|remote| remote.strong_count() > 0);
        }
        remotes.push(Arc::downgrade(&opened));
        Ok(Remote(opened))
    }

    /// Revokes the regions that it exposes, and closes those that it has opened. After a timeout or
    /// Ctrl-C it may be called again.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Option<Timeout>) -> PyResult<()> {
        self.close_with(py, settings::wait(py, None, timeout)?)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_type, exit, _traceback, /))]
    fn __exit__(&self, _type: &Any<'_>, exit: Exit, _traceback: &Any<'_>) -> PyResult<()> {
        exit.end(|wait| self.close_with(_type.py(), wait))
    }
}

/// The dtypes that a handle calls as Rust does, so that the languages understand each other.
const RUST_NAMES: [(&str, &str); 15] = [
    ("uint8", "u8"),
    ("uint16", "u16"),
    ("uint32", "u32"),
    ("uint64", "u64"),
    ("int8", "i8"),
    ("int16", "i16"),
    ("int32", "i32"),
    ("int64", "i64"),
    ("float16", "f16"),
    ("bfloat16", "bf16"),
    ("float32", "f32"),
    ("float64", "f64"),
    ("complex64", "Complex<f32>"),
    ("complex128", "Complex<f64>"),
    ("bool", "Bool"),
];

fn type_of(element: Element) -> ElementType<'static> {
    let known = RUST_NAMES.iter().find(|(name, _)| *name == element.name);
    ElementType { name: known.map_or(element.name, |(_, rust)| rust), size: element.size() }
}

/// A type that Python lacks is opened as bytes.
fn element_called(name: &str) -> Element {
    let known = RUST_NAMES.iter().find(|(_, rust)| *rust == name);
    let element = Element::named(known.map_or(name, |(name, _)| name));
    element.unwrap_or(Element { raw: raw::Element::U8, name: "uint8" })
}

type Memory = Option<Arc<dyn Send + Sync>>;

/// The base of the arrays over allocated memory, which so outlasts its region.
#[pyclass(frozen, module = "onesided")]
struct Keeper {
    _memory: Arc<Memory>,
}

/// Is empty once it has been revoked.
struct Region(Mutex<Option<Arc<Live>>>);

struct Live {
    raw: raw::Exposed,
    /// An array over the program's own memory, which keeps that in place.
    pinned: Option<Held>,
    /// Whether some array still shows allocated memory.
    is_seen: Weak<Memory>,
}

impl Live {
    fn revoke(&self, wait: Wait) -> onesided::Result<()> {
        if self.is_seen.strong_count() > 0 {
            self.raw.revoke(wait)
        } else {
            self.raw.revoke(wait)
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if self.revoke(BRIEFLY).is_err() {
            mem::forget(self.pinned.take());
        }
    }
}

impl Region {
    fn live(&self, py: Python<'_>) -> PyResult<Arc<Live>> {
        let live = self.0.lock().clone();
        live.ok_or_else(|| failure(py, ErrorKind::Revoked, "the region has been revoked"))
    }

    fn revoke(&self, py: Python<'_>, wait: Wait) -> PyResult<()> {
        let Ok(live) = self.live(py) else { return Ok(()) };
        blocking(py, || live.revoke(wait))?;
        let _released = self.0.lock().take();
        Ok(())
    }
}

/// A region that an agent exposes. As a context manager, it is revoked on exit.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Exposed {
    region: Arc<Region>,
    /// The memory as the program gave it. Unlike an array over it, that lets an `mmap` close.
    source: Py<PyAny>,
    handle: Vec<u8>,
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
        let live = self.region.0.lock().clone();
        let array = match live.as_ref().and_then(|live| live.pinned.as_ref()) {
            Some(held) => held.array.bind(py).clone(),
            None => InPlace::of(self.source.bind(py))?.0,
        };
        let element = Element::of(&array.dtype())?;
        array::for_program(array, element)
    }

    /// How often peers have notified `counter`, one of 16.
    fn notifications(&self, py: Python<'_>, counter: usize) -> PyResult<u64> {
        self.region.live(py)?.raw.notifications(counter).or_raise(py)
    }

    /// Waits until a notification counter has reached `at_least`, and returns its value.
    #[pyo3(signature = (counter, at_least, *, mode = None, timeout = None))]
    fn wait_notifications(
        &self,
        py: Python<'_>,
        counter: usize,
        at_least: u64,
        mode: Option<&str>,
        timeout: Option<Timeout>,
    ) -> PyResult<u64> {
        let (live, wait) = (self.region.live(py)?, settings::wait(py, mode, timeout)?);
        blocking(py, || live.raw.wait_notifications(counter, at_least, wait))
    }

    /// Takes the region from all peers. Once this returns, none of them changes the memory, and their
    /// operations fail with the kind "revoked". It waits only for peers on the `rdma` route, and may
    /// be called again. Allocated memory must not be written meanwhile.
    #[pyo3(signature = (*, timeout = None))]
    fn revoke(&self, py: Python<'_>, timeout: Option<Timeout>) -> PyResult<()> {
        self.region.revoke(py, settings::wait(py, None, timeout)?)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_type, exit, _traceback, /))]
    fn __exit__(&self, _type: &Any<'_>, exit: Exit, _traceback: &Any<'_>) -> PyResult<()> {
        exit.end(|wait| self.region.revoke(_type.py(), wait))
    }
}
