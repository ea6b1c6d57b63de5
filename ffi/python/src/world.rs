//! Start-up, collectives, and the creation of windows.

use std::collections::HashMap;

use onesided::{Config, Error, ErrorKind, raw};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};

use crate::array::{self, Any, Array};
use crate::codes::{Distribution, Op};
use crate::element::Element;
use crate::error::OrRaise;
use crate::exit::{Exit, context_manager};
use crate::list::List;
use crate::map::Map;
use crate::settings::config_from;
use crate::wait::{blocking, signal_hook};
use crate::whole::{self, join};
use crate::window::Window;
use crate::{collective, distributed, unfreed};

/// Joins the job that `mpirun`, `mpiexec`, `srun` or `torchrun` started, or the default group of
/// `torch.distributed`, or else starts a job of one rank. Collective.
///
/// Each keyword is a setting, and wins over its `ONESIDED_*` variable: `init(wait="spin")`.
#[pyfunction]
#[pyo3(signature = (**settings))]
pub(crate) fn init(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<World> {
    let job = py.import("onesided._torchrun")?.call_method0("job")?;
    if let Some((rank, size, allgather)) = job.extract::<Option<(_, _, Any<'_>)>>()? {
        return init_with(rank, size, &allgather, settings);
    }
    start(py, settings, |config| blocking(py, || raw::World::init(config)))
}

/// Takes part even with bad settings, so that start-up fails on all ranks and hangs none.
fn start(
    py: Python<'_>,
    settings: Option<&Bound<'_, PyDict>>,
    init: impl FnOnce(&Config) -> PyResult<raw::World>,
) -> PyResult<World> {
    let world = match config_from(settings) {
        Ok(config) => init(&config)?,
        Err(raised) => {
            let _ = init(&Config::refusing(Error::new(ErrorKind::Setting, &raised)));
            return Err(raised);
        }
    };
    unfreed::drop_deserted();
    let (period, hook) = signal_hook(py)?;
    world.set_idle_hook(period, hook);
    Ok(World(world))
}

/// Starts a runtime among processes that can already talk. Collective.
///
/// `allgather` takes this rank's bytes and returns those of all ranks. With mpi4py:
/// `init_with(comm.rank, comm.size, comm.allgather)`.
#[pyfunction]
#[pyo3(signature = (rank, size, allgather, **settings))]
pub(crate) fn init_with(
    rank: usize,
    size: usize,
    allgather: &Any<'_>,
    settings: Option<&Bound<'_, PyDict>>,
) -> PyResult<World> {
    let py = allgather.py();
    let gather = |mine: &[u8], all: &mut [u8]| {
        let parts: Vec<PyBackedBytes> = allgather.call1((PyBytes::new(py, mine),))?.extract()?;
        if parts.len() != size || parts.iter().any(|part| part.len() != mine.len()) {
            return Err(PyValueError::new_err("allgather must return the bytes of each rank"));
        }
        all.copy_from_slice(&Vec::from_iter(parts.iter().map(|part| &part[..])).concat());
        Ok(())
    };
    start(py, settings, |config| {
        let mut raised = None;
        let world = raw::World::init_with(config, rank, size, &mut |mine, all| {
            gather(mine, all).map_err(|error| raised.insert(error).to_string())
        });
        world.or_raise(py).map_err(|error| raised.unwrap_or(error))
    })
}

/// A group of ranks. As a context manager, the world of the whole job finalizes on a clean exit.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct World(raw::World);

#[pymethods]
impl World {
    /// The caller's rank in the group.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks in the group.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// The group whose rank `i` is `ranks[i]`. Each member calls it, and it waits for nobody.
    ///
    /// Groups of the same members whose collectives may run at once need different tags.
    #[pyo3(signature = (ranks, tag = 0))]
    fn subgroup(&self, py: Python<'_>, ranks: List<usize>, tag: u64) -> PyResult<Self> {
        self.0.subgroup(&ranks, tag).map(Self).or_raise(py)
    }

    /// Returns once every rank has called it.
    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        join(py, || self.0.barrier())
    }

    /// Returns the bytes that each rank gives, in rank order. Collective.
    fn allgather(&self, py: Python<'_>, mine: &[u8]) -> PyResult<Vec<Vec<u8>>> {
        join(py, || self.0.allgather(mine, raw::ElementType::UNTYPED))
    }

    /// Copies the C-contiguous `array` of `root` over every other rank's. Collective: like the
    /// calls below, it fails on all ranks if their calls, dtypes or sizes disagree.
    fn broadcast(&self, array: &Any<'_>, root: usize) -> PyResult<()> {
        collective::broadcast(&self.0, array, root)
    }

    /// Combines the number or array of every rank, element by element, and returns the result.
    fn allreduce<'py>(&self, values: &Any<'py>, op: Op) -> PyResult<Any<'py>> {
        collective::reduce(values, |data, element| self.0.allreduce(data, element, op.into()))
    }

    /// As `allreduce`, but only `root` gets the result, and the others None.
    fn reduce<'py>(&self, values: &Any<'py>, op: Op, root: usize) -> PyResult<Option<Any<'py>>> {
        let result = collective::reduce(values, |data, element| {
            self.0.reduce(data, element, op.into(), root)
        })?;
        Ok((self.0.rank() == root).then_some(result))
    }

    /// As `allreduce`, over the ranks up to and including this one.
    fn scan<'py>(&self, values: &Any<'py>, op: Op) -> PyResult<Any<'py>> {
        collective::reduce(values, |data, element| self.0.scan(data, element, op.into()))
    }

    /// Gives `root` the values of all ranks, stacked along a new first axis, and the others None.
    fn gather<'py>(&self, values: &Any<'py>, root: usize) -> PyResult<Option<Array<'py>>> {
        let is_root = self.0.rank() == root;
        let shape = |mine: &[usize]| [&[if is_root { self.0.size() } else { 0 }], mine].concat();
        let all = collective::exchange(values, shape, |mine, all, of| {
            self.0.gather(mine, all, root, of)
        })?;
        Ok(is_root.then_some(all))
    }

    /// Gives `root` a flat array from each rank, of any length, and the others None.
    fn gatherv<'py>(&self, values: &Any<'py>, root: usize) -> PyResult<Option<Vec<Array<'py>>>> {
        let parts = collective::gatherv(&self.0, values, Some(root))?;
        Ok((self.0.rank() == root).then_some(parts))
    }

    /// As `gatherv`, to every rank.
    fn allgatherv<'py>(&self, values: &Any<'py>) -> PyResult<Vec<Array<'py>>> {
        collective::gatherv(&self.0, values, None)
    }

    /// Cuts `values` into an equal part for each rank, and returns the parts that the ranks have
    /// for this one, in an array of the same shape.
    fn alltoall<'py>(&self, values: &Any<'py>) -> PyResult<Array<'py>> {
        collective::exchange(values, <[_]>::to_vec, |mine, all, of| self.0.alltoall(mine, all, of))
    }

    /// Sends `parts[rank]`, of any length, to each rank, and returns a flat array from each.
    fn alltoallv<'py>(&self, parts: &Any<'py>) -> PyResult<Vec<Array<'py>>> {
        collective::alltoallv(&self.0, parts)
    }

    /// Creates an array of zeros over all ranks. Collective, with the same arguments on each.
    #[pyo3(signature = (shape, dtype, distribution = Distribution::Block))]
    fn array(
        &self,
        shape: &Any<'_>,
        dtype: &Any<'_>,
        distribution: Distribution,
    ) -> PyResult<distributed::Array> {
        distributed::Array::create(&self.0, shape, dtype, distribution)
    }

    /// Creates an empty hash table over all ranks. Collective, with the same dtypes on each. They may
    /// be numbers, strings of a fixed length, or records of those.
    fn map(&self, key: &Any<'_>, value: &Any<'_>) -> PyResult<Map> {
        Map::create(&self.0, key, value)
    }

    /// Creates a window of `len` zeroed elements, the fastest kind. Collective.
    ///
    /// `len` may differ between ranks, and be 0.
    fn allocate(&self, len: usize, dtype: &Any<'_>) -> PyResult<Window> {
        let array = array::allocate(dtype.py(), &self.0, len, Element::given_as(dtype)?)?;
        Window::create(&self.0, &array)
    }

    /// As `allocate`, among ranks of one host, which reach each other's memory by `Epoch.segment`.
    ///
    /// If any rank still has an array over that memory at `free`, it stays reserved until exit.
    fn allocate_shared(&self, len: usize, dtype: &Any<'_>) -> PyResult<Window> {
        Window::create_without_array(&self.0, Some(len), dtype)
    }

    /// Creates a window without memory, to which each rank attaches arrays as it goes. Collective.
    fn dynamic(&self, dtype: &Any<'_>) -> PyResult<Window> {
        Window::create_without_array(&self.0, None, dtype)
    }

    /// Creates a window over a C-contiguous array, buffer or tensor. Collective.
    ///
    /// If it is read-only, the only operation that any rank can do on it is get.
    fn expose(&self, array: &Any<'_>) -> PyResult<Window> {
        Window::create(&self.0, array)
    }

    /// Moves the work of all windows forward, without blocking. True if there was any.
    fn progress(&self) -> bool {
        self.0.progress()
    }

    /// The counters of this rank, as `ONESIDED_STATS` prints them.
    fn stats(&self) -> HashMap<&'static str, u64> {
        self.0.stats().counters().collect()
    }

    /// Shuts the runtime down. Collective over the whole job.
    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        join(py, || self.0.finalize())
    }

    /// Ends the whole job with an exit status.
    fn abort(&self, status: i32, message: &str) {
        self.0.abort(status, message)
    }

    fn _refuse(&self, py: Python<'_>, call: &str, cause: &str) -> PyResult<()> {
        whole::refuse(py, || self.0.refuse(whole::refusal(call, cause)))
    }

    fn __repr__(&self) -> String {
        format!("<onesided.World: rank {} of {}>", self.0.rank(), self.0.size())
    }
}

// After an exception the other ranks may never come. The launcher ends them when we exit.
context_manager!(World, |world, py, exit| exit.if_clean(|| world.finalize(py)));
