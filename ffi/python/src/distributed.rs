//! Arrays with one index space over all ranks.

use std::ops::Range;

use numpy::PyUntypedArray;
use onesided::raw::{self, Backing};
use onesided::{ErrorKind, Result};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};

use crate::array::{self, Access, Any, Elements, Held};
use crate::batch::Column;
use crate::buffer::InPlace;
use crate::codes::{Distribution, Op};
use crate::collective::create_over;
use crate::element::{Dtype, Element};
use crate::error::OrRaise;
use crate::exit::{Exit, context_manager};
use crate::list::List;
use crate::slot::Slot;
use crate::values::Values;
use crate::wait::blocking;
use crate::{unfreed, whole};

/// Elements along one or more axes, dealt to the ranks of a group, which reach all of them with no
/// epoch. Subscripts read and write as numpy's do, though a read gives a copy. In the methods, a tile
/// is a slice for each axis, and an index counts in row-major order.
///
/// A write returns once it has copied its data. It is visible after `flush`, and every rank's are
/// after `sync`. One bad index refuses the whole call. As a context manager, the array is freed on
/// a clean exit.
#[pyclass(frozen, generic, module = "onesided")]
pub(crate) struct Array {
    element: Element,
    process: u32,
    shape: Vec<usize>,
    /// Along each axis, the indices that this rank owns: a range, and the step in it.
    owned: Vec<(Range<usize>, usize)>,
    local: Py<PyUntypedArray>,
    /// With a reference that keeps `local` alive for the peers.
    open: Slot<(raw::Array, Held)>,
}

impl Array {
    pub(crate) fn create(
        world: &raw::World,
        shape: &Any<'_>,
        dtype: &Any<'_>,
        distribution: Distribution,
    ) -> PyResult<Self> {
        let py = shape.py();
        let shape = shape.extract().map(|len| List(vec![len])).or_else(|_| shape.extract())?.0;
        let partition = raw::Partition::new(&shape, distribution.into(), world.size());
        let owned = partition.or_raise(py)?.owned_by(world.rank());
        let counts = Vec::from_iter(owned.iter().map(|(range, step)| range.len().div_ceil(*step)));
        let element = Element::given_as(dtype)?;
        let len = counts.iter().fold(1, |len: usize, &count| len.saturating_mul(count));
        let flat = array::allocate(py, world, len, element)?;
        let local = flat.call_method1("reshape", (counts,))?.cast_into::<PyUntypedArray>()?;
        let memory = Elements::of(&local, Access::Write)?;
        let open = create_over(py, Held::new(&local)?, || {
            let of = element.in_collectives();
            raw::Array::create_in(world, &shape, distribution.into(), of, |len, options| {
                let borrowed = |len| Backing::Borrowed { base: memory.base(), len };
                let backing = len.map_or_else(Backing::Refuse, borrowed);
                // SAFETY: `local` is this rank's part, and lives until a `free` succeeds.
                unsafe { raw::Window::create(world, backing, options) }
            })
        })?;
        let open = Slot::new(open, (ErrorKind::Epoch, "the array has been freed"));
        Ok(Self { element, process: std::process::id(), shape, owned, local: local.unbind(), open })
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Send + FnOnce(&raw::Array) -> Result<T>,
    ) -> PyResult<T> {
        let (raw, _) = &*self.open.get(py)?;
        blocking(py, || call(raw))
    }

    /// The ranges of a tile, and their lengths. Unlike numpy, it cuts no slice down to size.
    fn tile(&self, tile: &Any<'_>) -> PyResult<(Vec<Range<usize>>, Vec<usize>)> {
        let sides = tile.cast::<PyTuple>().map_or(vec![tile.clone()], |all| all.iter().collect());
        let mut ranges = Vec::from_iter(self.shape.iter().map(|&len| 0..len));
        ranges.resize(ranges.len().max(sides.len()), 0..0);
        for (side, range) in sides.iter().zip(&mut ranges) {
            let side = side.cast::<PySlice>()?;
            let part = |name| side.getattr(name)?.extract::<Option<usize>>();
            let (Ok(start), Ok(stop), Ok(None | Some(1))) =
                (part("start"), part("stop"), part("step"))
            else {
                let message = format!("{side} is no side of a tile: it counts up by 1, from 0 on");
                return Err(PyValueError::new_err(message));
            };
            *range = start.unwrap_or(range.start)..stop.unwrap_or(range.end);
        }
        self.call(tile.py(), |raw| raw.partition().measure(&ranges))?;
        let shape = ranges.iter().map(Range::len).collect();
        Ok((ranges, shape))
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        start: impl Send + FnOnce(&raw::Array, &mut [u8]) -> Result<raw::Fetch>,
    ) -> PyResult<array::Array<'py>> {
        let values = Values::zeros(py, shape, self.element)?;
        let mut bytes = values.write()?;
        let result = bytes.as_slice_mut()?;
        self.call(py, |raw| start(raw, result)?.finish(result))?;
        values.into_array()
    }

    fn write(
        &self,
        values: &Any<'_>,
        shape: &[usize],
        call: impl Send + FnOnce(&raw::Array, &[u8]) -> Result<()>,
    ) -> PyResult<()> {
        let spread = Values::spread(values, shape, self.element)?;
        let bytes = spread.read()?;
        let data = bytes.as_slice()?;
        self.call(values.py(), |raw| call(raw, data))
    }
}

#[pymethods]
impl Array {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Dtype<'py>> {
        self.element.dtype(py)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, on all ranks together.
    #[getter]
    fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// This rank's part. Put a `sync` between its use and the operations that it would race with.
    /// After `free` it is an ordinary array, with the last values.
    #[getter]
    fn local(&self) -> &Py<PyUntypedArray> {
        &self.local
    }

    /// The slices of the whole array that `local` holds.
    #[getter]
    fn local_slices<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let slice = |(range, step): &(Range<usize>, usize)| {
            PySlice::new(py, range.start as isize, range.end as isize, *step as isize)
        };
        PyTuple::new(py, self.owned.iter().map(slice))
    }

    /// The rank that owns the element at `index`, and the element's offset in that rank's part.
    fn locate(&self, py: Python<'_>, index: usize) -> PyResult<(usize, usize)> {
        self.call(py, |raw| raw.partition().locate(&[index]))
    }

    /// Reads a tile, whoever owns it, and waits for it.
    fn get<'py>(&self, tile: &Any<'py>) -> PyResult<array::Array<'py>> {
        let (ranges, shape) = self.tile(tile)?;
        self.read(tile.py(), &shape, |raw, result| raw.get(&ranges, result))
    }

    /// Writes `values`, broadcast as numpy would, over a tile.
    fn put(&self, tile: &Any<'_>, values: &Any<'_>) -> PyResult<()> {
        let (ranges, shape) = self.tile(tile)?;
        self.write(values, &shape, |raw, data| raw.put(&ranges, data))
    }

    /// As `put`, but combines each element atomically with the one that is there.
    fn accumulate(&self, tile: &Any<'_>, values: &Any<'_>, op: Op) -> PyResult<()> {
        let (ranges, shape) = self.tile(tile)?;
        self.write(values, &shape, |raw, data| {
            raw.accumulate(&ranges, data, self.element.raw, op.into())
        })
    }

    /// Reads the element at each of `indices`, and waits for them.
    fn gather<'py>(&self, indices: &Any<'py>) -> PyResult<array::Array<'py>> {
        let (py, column) = (indices.py(), Column::of(indices, "indices")?);
        let (_held, indices) = (column.hold()?, column.as_slice());
        self.read(py, &[indices.len()], |raw, result| raw.gather(indices, result))
    }

    /// Combines each of `values`, or the one value, into the element at its index, atomically and
    /// in order.
    fn scatter(&self, indices: &Any<'_>, values: &Any<'_>, op: Op) -> PyResult<()> {
        let column = Column::of(indices, "indices")?;
        let (_held, indices) = (column.hold()?, column.as_slice());
        self.write(values, &[indices.len()], |raw, data| {
            raw.scatter(indices, data, self.element.raw, op.into())
        })
    }

    /// Waits until this rank's writes are visible to all.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, raw::Array::flush)
    }

    /// Waits until every rank has called it, and all their writes are visible. Collective.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        whole::accept();
        self.call(py, raw::Array::sync)
    }

    /// Frees the array. Collective. Without it, this rank's part lives until exit.
    fn free(&self, py: Python<'_>) -> PyResult<()> {
        whole::accept();
        // SAFETY: no other thread has the array, and its memory is Python's.
        self.open.end_alone(py, "array", |open| blocking(py, || unsafe { open.0.free() }))
    }

    fn _refuse(&self, py: Python<'_>, call: &str, cause: &str) -> PyResult<()> {
        let Ok(open) = self.open.get(py) else { return Ok(()) };
        whole::refuse(py, || open.0.window().world().refuse(whole::refusal(call, cause)))
    }

    fn __len__(&self) -> usize {
        self.shape[0]
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, subscript: &Any<'py>) -> PyResult<Any<'py>> {
        this.py().import("onesided._indexing")?.call_method1("read", (this, subscript))
    }

    fn __setitem__(this: &Bound<'_, Self>, subscript: &Any<'_>, values: &Any<'_>) -> PyResult<()> {
        let indexing = this.py().import("onesided._indexing")?;
        indexing.call_method1("write", (this, subscript, InPlace::or_itself(values)?)).map(drop)
    }

    /// Reads the whole array.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Any<'py>>,
        copy: Option<bool>,
    ) -> PyResult<Any<'py>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err("a distributed array can only be copied"));
        }
        py.import("numpy")?.call_method1("asarray", (self.get(&PyTuple::empty(py))?, dtype))
    }

    fn __repr__(&self) -> String {
        format!("<onesided.Array of {:?} {}>", self.shape, self.element.name)
    }
}

context_manager!(Array, |array, py, exit| exit.if_clean(|| array.free(py)));

impl Drop for Array {
    /// Until the collective `free`, peers may use this rank's part.
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            // SAFETY: this closure has the only handle.
            unfreed::keep(self.process, move || unsafe { open.0.window().free_if_deserted() });
        }
    }
}
