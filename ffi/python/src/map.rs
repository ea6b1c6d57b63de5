//! A hash table over all ranks. `onesided/_columns.py` converts its keys and values.

use std::sync::Arc;

use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr};
use onesided::raw::{self, ElementType, Write};
use onesided::{ErrorKind, Result};
use parking_lot::RwLock;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::{Any, Array, Held};
use crate::codes::Op;
use crate::element::Element;
use crate::error::{OrRaise, failure};
use crate::exit::{Exit, context_manager};
use crate::slot::Slot;
use crate::wait::blocking;
use crate::{unfreed, whole};

/// A hash table over the ranks of a group, which grows by itself. Each call takes an array of keys,
/// of any shape, and keys are equal if their bytes are.
///
/// Writes become visible in the next `sync`, and those of one rank apply in order. A lookup needs no
/// call from the owners. As a context manager, the map is freed on a clean exit.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Map {
    key: Py<PyArrayDescr>,
    value: Py<PyArrayDescr>,
    process: u32,
    /// Its lock is only ever tried, so a fork cannot leave a thread waiting for it.
    open: Slot<RwLock<raw::Map>>,
}

fn columns(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("onesided._columns")
}

/// A C-contiguous array, which stays in place while this lives.
struct Column<'py> {
    array: Array<'py>,
    bytes: Bound<'py, PyArray1<u8>>,
    _held: Held,
}

impl<'py> Column<'py> {
    fn new(array: Any<'py>) -> PyResult<Self> {
        let bytes = columns(array.py())?.call_method1("bytes_of", (&array,))?.cast_into()?;
        let array = array.cast_into()?;
        Ok(Self { _held: Held::new(&array)?, array, bytes })
    }

    fn zeros(shape: &[usize], dtype: &Any<'py>) -> PyResult<Self> {
        Self::new(dtype.py().import("numpy")?.call_method1("zeros", (shape, dtype))?)
    }
}

struct Answers<'a> {
    values: &'a mut [u8],
    found: &'a mut [u8],
    size: usize,
}

impl raw::Answers for Answers<'_> {
    #[inline(always)]
    fn found(&mut self, position: usize, value: &[u8]) {
        self.values[position * value.len()..][..value.len()].copy_from_slice(value);
        self.found[position] = 1;
    }

    fn repeat(&mut self, position: usize, earlier: usize) {
        let size = self.size;
        self.values.copy_within(earlier * size..(earlier + 1) * size, position * size);
        self.found[position] = self.found[earlier];
    }
}

fn in_use(py: Python<'_>) -> PyErr {
    failure(py, ErrorKind::Epoch, "another thread is using the map, and only reads may overlap")
}

impl Map {
    pub(crate) fn create(world: &raw::World, key: &Any<'_>, value: &Any<'_>) -> PyResult<Self> {
        let py = key.py();
        let dtype = |given| -> PyResult<Bound<PyArrayDescr>> {
            Ok(columns(py)?.call_method1("dtype_of", (given,))?.cast_into()?)
        };
        let (key, value) = (dtype(key)?, dtype(value)?);
        let [keys, values] = [&key, &value].map(|dtype| (dtype.to_string(), dtype.itemsize()));
        let [keys, values] = [&keys, &values].map(|(name, size)| ElementType { name, size: *size });
        let map =
            whole::join(py, || raw::Map::create(world, keys, values, (keys.size, values.size)))?;
        let open = Slot::new(RwLock::new(map), (ErrorKind::Epoch, "the map has been freed"));
        Ok(Self { key: key.unbind(), value: value.unbind(), process: std::process::id(), open })
    }

    fn read<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Send + FnOnce(&raw::Map) -> Result<T>,
    ) -> PyResult<T> {
        let open = self.open.get(py)?;
        let map = &*open.try_read().ok_or_else(|| in_use(py))?;
        blocking(py, || call(map))
    }

    fn change(
        open: &Arc<RwLock<raw::Map>>,
        py: Python<'_>,
        call: impl Send + FnOnce(&mut raw::Map) -> Result<()>,
    ) -> PyResult<()> {
        let map = &mut *open.try_write().ok_or_else(|| in_use(py))?;
        blocking(py, || call(map))
    }

    fn keys<'py>(&self, keys: &Any<'py>) -> PyResult<Column<'py>> {
        Column::new(columns(keys.py())?.call_method1("exactly", (keys, &self.key, "key"))?)
    }

    fn write(&self, write: Write, keys: &Any<'_>, values: Option<&Any<'_>>) -> PyResult<()> {
        let (py, keys) = (keys.py(), self.keys(keys)?);
        let shape = PyTuple::new(py, keys.array.shape())?;
        let values = match values {
            Some(values) => {
                Column::new(columns(py)?.call_method1("values_of", (values, shape, &self.value))?)?
            }
            None => Column::zeros(&[0], self.value.bind(py))?,
        };
        let bytes = (keys.bytes.try_readonly()?, values.bytes.try_readonly()?);
        let (keys, values) = (bytes.0.as_slice()?, bytes.1.as_slice()?);
        Self::change(&self.open.get(py)?, py, |map| map.write(write, keys, values))
    }
}

#[pymethods]
impl Map {
    /// Gives each of `keys` its value, or the one value. Where ranks race for a key, one wins.
    fn insert(&self, keys: &Any<'_>, values: &Any<'_>) -> PyResult<()> {
        self.write(Write::Insert, keys, Some(values))
    }

    /// Combines each of `values`, or the one value, into the value of its key, or inserts it if
    /// there is none.
    fn update(&self, keys: &Any<'_>, values: &Any<'_>, op: Op) -> PyResult<()> {
        let dtype = self.value.bind(keys.py());
        let no_number =
            |_| PyTypeError::new_err(format!("values of dtype {dtype} cannot be combined"));
        let element = Element::of(dtype).map_err(no_number)?;
        self.write(Write::Update(element.raw, op.into()), keys, Some(values))
    }

    /// Removes those of `keys` that are there.
    fn remove(&self, keys: &Any<'_>) -> PyResult<()> {
        self.write(Write::Remove, keys, None)
    }

    /// Returns the value of each of `keys`, which is zero for one that is absent, and whether each
    /// was found.
    fn get<'py>(&self, keys: &Any<'py>) -> PyResult<(Array<'py>, Array<'py>)> {
        let (py, keys) = (keys.py(), self.keys(keys)?);
        let (shape, size) = (keys.array.shape(), self.value.bind(py).itemsize());
        let values = Column::zeros(shape, self.value.bind(py))?;
        let found = Column::zeros(shape, numpy::dtype::<bool>(py).as_any())?;
        let mut bytes = (
            keys.bytes.try_readonly()?,
            values.bytes.try_readwrite()?,
            found.bytes.try_readwrite()?,
        );
        let wanted = bytes.0.as_slice()?;
        let mut answers =
            Answers { values: bytes.1.as_slice_mut()?, found: bytes.2.as_slice_mut()?, size };
        self.read(py, |map| map.get(wanted, &mut answers))?;
        Ok((values.array, found.array))
    }

    /// Returns copies of this rank's keys and of their values, in no particular order.
    fn local<'py>(&self, py: Python<'py>) -> PyResult<(Array<'py>, Array<'py>)> {
        let open = self.open.get(py)?;
        let map = open.try_read().ok_or_else(|| in_use(py))?;
        map.check_open("local").or_raise(py)?;
        let column = |dtype: &Py<PyArrayDescr>| Column::zeros(&[map.local_len()], dtype.bind(py));
        let (keys, values) = (column(&self.key)?, column(&self.value)?);
        let mut bytes = (keys.bytes.try_readwrite()?, values.bytes.try_readwrite()?);
        let mut rooms = [bytes.0.as_slice_mut()?, bytes.1.as_slice_mut()?];
        for entry in map.local() {
            for (room, part) in rooms.iter_mut().zip(<[_; 2]>::from(entry)) {
                room.split_off_mut(..part.len()).expect("it has room").copy_from_slice(part);
            }
        }
        Ok((keys.array, values.array))
    }

    /// Waits until every rank has called it, and all their writes are visible. Collective. After a
    /// timeout or Ctrl-C, it is the only call that the map takes. If either comes while a map that
    /// grows or shrinks is making its new window, the map is lost, and refuses this call too.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        Self::change(&self.open.get(py)?, py, raw::Map::sync)
    }

    /// Frees the map. Collective. Without it, this rank's part lives until exit.
    fn free(&self, py: Python<'_>) -> PyResult<()> {
        self.open.end_alone(py, "map", |open| Self::change(open, py, raw::Map::free))
    }

    /// The number of entries on all ranks together.
    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        self.read(py, |map| map.check_open("len").map(|()| map.len()))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<onesided.Map from {} to {}>", self.key.bind(py), self.value.bind(py))
    }
}

context_manager!(Map, |map, py, exit| exit.if_clean(|| map.free(py)));

impl Drop for Map {
    /// Until the collective `free`, peers may read this rank's part.
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            unfreed::keep(self.process, move || {
                open.try_write().is_some_and(|mut map| map.free_if_deserted())
            });
        }
    }
}
