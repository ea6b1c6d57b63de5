//! Windows.

use std::sync::Arc;

use numpy::prelude::*;
use onesided::raw::{self, Backing, Options, Targets};
use onesided::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::array::{Access, Any, Array, Elements, Held};
use crate::batch::Batch;
use crate::buffer::InPlace;
use crate::codes::Lock;
use crate::collective::create_over;
use crate::element::Element;
use crate::epoch::{Epoch, Kind};
use crate::exit::{Exit, context_manager};
use crate::exposure::Exposure;
use crate::list::List;
use crate::operation::Destination;
use crate::settings::{self, Mode, Timeout};
use crate::values::Values;
use crate::whole::{self, join};

/// An array on each rank that the others can read and write. Offsets count its elements.
///
/// As a context manager, it is freed on a clean exit.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Window(Arc<Exposure>);

impl Window {
    pub(crate) fn create(world: &raw::World, source: &Any<'_>) -> PyResult<Self> {
        let (py, array) = (source.py(), InPlace::of(source)?);
        let (element, held) = (Element::of(&array.dtype())?, Held::new(&array)?);
        let memory = Elements::contiguous(&array, Access::Read)?;
        let (raw, held) = create_over(py, held, || {
            let backing = Backing::Borrowed { base: memory.base(), len: memory.bytes };
            let options = Options {
                unit: element.size(),
                element: Some(element.name),
                read_only: !memory.is_writable,
                ..Options::default()
            };
            // SAFETY: the array lives until the window is freed or refused by all, or else for good.
            unsafe { raw::Window::create(world, backing, options) }.map_err(|error| {
                // In Python, dtypes that differ are a bad argument.
                let is_type = error.kind() == ErrorKind::Type;
                if is_type { Error::new(ErrorKind::Argument, error) } else { error }
            })
        })?;
        Ok(Self(Arc::new(Exposure::new(raw, element, Some((source, held))))))
    }

    /// A shared window of `len` elements, or else a dynamic one.
    pub(crate) fn create_without_array(
        world: &raw::World,
        len: Option<usize>,
        dtype: &Any<'_>,
    ) -> PyResult<Self> {
        let (py, element) = (dtype.py(), Element::given_as(dtype)?);
        let nothing = Values::zeros(py, &[0], element)?.array;
        let memory = len.is_none().then_some((nothing.as_any(), Held::new(&nothing)?));
        let raw = join(py, || {
            let (backing, unit) = len.map_or((Backing::Dynamic, 1), |len| {
                (Backing::Shared(len.saturating_mul(element.size())), element.size())
            });
            let options = Options { unit, element: Some(element.name), ..Options::default() };
            // SAFETY: neither kind borrows memory.
            unsafe { raw::Window::create(world, backing, options) }
        })?;
        Ok(Self(Arc::new(Exposure::new(raw, element, memory))))
    }
}

#[pymethods]
impl Window {
    /// This rank's memory. After `free` it is an ordinary array, with the last values; a shared
    /// window then has none.
    #[getter]
    fn local<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.0.local(py)
    }

    /// Exposes a writable, C-contiguous array in a dynamic window, and returns its address. The
    /// offset of its element `i` is `address + i * array.itemsize`.
    fn attach(&self, array: InPlace<'_>) -> PyResult<usize> {
        self.0.attach(&array)
    }

    /// Ends the exposure of an attached array, outside any epoch. It waits for the peers that hold
    /// a lock on this rank.
    fn detach(&self, array: InPlace<'_>) -> PyResult<()> {
        self.0.detach(&array)
    }

    /// The number of elements that `rank` exposes.
    fn len_of(&self, py: Python<'_>, rank: usize) -> PyResult<usize> {
        let (bytes, _) = self.0.ask(py, |raw| raw.extent_of(rank))?;
        Ok(bytes / self.0.element.size())
    }

    /// Names the window in this rank's errors, watchdog reports and profile.
    fn set_name(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.0.ask(py, |raw| {
            raw.set_name(name);
            Ok(())
        })
    }

    /// How operations reach `rank`: "mapped", "rdma" or "framed".
    fn route_to(&self, py: Python<'_>, rank: usize) -> PyResult<String> {
        Ok(self.0.ask(py, |raw| raw.route_to(rank))?.to_string())
    }

    /// An epoch of access to `rank`, which takes no part.
    fn lock(&self, kind: Lock, rank: usize) -> Epoch {
        Epoch::new(self.0.clone(), Kind::Lock(kind, rank))
    }

    /// An epoch of shared access to every rank. Not collective.
    fn lock_all(&self) -> Epoch {
        Epoch::new(self.0.clone(), Kind::LockAll)
    }

    /// An epoch that all ranks enter and leave together. After it, all its operations are visible.
    fn fence(&self) -> Epoch {
        Epoch::new(self.0.clone(), Kind::Fence)
    }

    /// An epoch of access to `ranks`, each of which enters `post`.
    fn start(&self, ranks: List<usize>) -> Epoch {
        Epoch::new(self.0.clone(), Kind::Start(ranks.0))
    }

    /// An epoch in which `ranks` may access this rank. It ends once they have all left `start`.
    fn post(&self, ranks: List<usize>) -> Epoch {
        Epoch::new(self.0.clone(), Kind::Post(ranks.0))
    }

    /// Checks a batch, whose entry `i` moves `lengths[i]` elements between offset `local[i]` of a
    /// buffer of `local_len` elements and offset `remote[i]` in the memory of `rank`.
    ///
    /// Contiguous arrays of 64-bit integers are read in place; other integer arrays and lists are
    /// converted first. One integer in place of `lengths` serves all entries. `post_size` is how many
    /// entries are handed to the network together.
    #[pyo3(signature = (rank, local, remote, lengths, local_len, *, post_size = None))]
    fn prepare(
        &self,
        rank: usize,
        local: &Any<'_>,
        remote: &Any<'_>,
        lengths: &Any<'_>,
        local_len: usize,
        post_size: Option<usize>,
    ) -> PyResult<Batch> {
        let (py, unit) = (local.py(), self.0.element.size());
        Batch::of_columns([local, remote, lengths], post_size, |[local, remote, lengths]| {
            self.0.ask(py, |raw| {
                raw.prepare(rank, local, remote, lengths, unit, local_len.saturating_mul(unit))
            })
        })
    }

    /// The value of one of this rank's notification counters.
    fn notifications(&self, py: Python<'_>, counter: usize) -> PyResult<u64> {
        self.0.ask(py, |raw| raw.notifications(counter))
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
        let wait = settings::wait(py, mode, timeout)?;
        self.0.call(py, |raw| raw.wait_notifications(counter, at_least, wait))
    }

    /// Frees the window. Collective, outside any epoch. Without it, the array lives until exit.
    fn free(&self, py: Python<'_>) -> PyResult<()> {
        whole::accept();
        self.0.free(py)
    }

    fn _refuse(&self, py: Python<'_>, call: &str, cause: &str) -> PyResult<()> {
        self.0.refuse(py, call, whole::refusal(call, cause))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let (len, dtype) = (self.0.ask(py, |raw| Ok(raw.len())).unwrap_or(0), self.0.element);
        format!("<onesided.Window of {} {}>", len / dtype.size(), dtype.name)
    }
}

context_manager!(Window, |window, py, exit| exit.if_clean(|| window.free(py)));
