//! Collectives on numpy arrays.

use std::mem::ManuallyDrop;

use numpy::PyArray1;
use numpy::prelude::*;
use onesided::ErrorKind;
use onesided::raw::{self, ElementType};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Access, Any, Array, Elements, Held, for_program};
use crate::buffer::InPlace;
use crate::element::Element;
use crate::values::Values;
use crate::whole::join;

/// Creates a window over `memory`, and gives that back unless the creation fails.
pub(crate) fn create_over<T: Send>(
    py: Python<'_>,
    memory: Held,
    create: impl Send + FnOnce() -> onesided::Result<T>,
) -> PyResult<(T, Held)> {
    // If this rank alone gives up waiting, the others have a window that includes its memory.
    let (memory, mut is_exposed) = (ManuallyDrop::new(memory), true);
    let created = join(py, || {
        create().inspect_err(|error| {
            is_exposed = error.is_cut_short()
                || matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Protocol);
        })
    });
    match created {
        Err(raised) if is_exposed => Err(raised),
        created => {
            let memory = ManuallyDrop::into_inner(memory);
            created.map(|created| (created, memory))
        }
    }
}

/// Runs a reduction on a copy of `values`, and returns the copy.
pub(crate) fn reduce<'py>(
    values: &Any<'py>,
    call: impl Send + FnOnce(&mut [u8], raw::Element) -> onesided::Result<()>,
) -> PyResult<Any<'py>> {
    let (py, values) = (values.py(), Values::of(values, true)?);
    let (mut bytes, element) = (values.write()?, values.element.raw);
    let data = bytes.as_slice_mut()?;
    join(py, || call(data, element))?;
    values.into_result()
}

pub(crate) fn broadcast(world: &raw::World, array: &Any<'_>, root: usize) -> PyResult<()> {
    let values = Values::new(InPlace::of(array)?.0)?;
    Elements::contiguous(&values.array, Access::Write)?;
    let mut bytes = values.write()?;
    let (data, of) = (bytes.as_slice_mut()?, values.element.in_collectives());
    join(array.py(), || world.broadcast(data, root, of))
}

/// Runs a call that reads `values`, and fills a new array whose shape follows from theirs.
pub(crate) fn exchange<'py>(
    values: &Any<'py>,
    shape: impl FnOnce(&[usize]) -> Vec<usize>,
    call: impl Send + FnOnce(&[u8], &mut [u8], ElementType) -> onesided::Result<()>,
) -> PyResult<Array<'py>> {
    let (py, values) = (values.py(), Values::of(values, false)?);
    let result = Values::zeros(py, &shape(values.array.shape()), values.element)?;
    let (mine, mut room) = (values.read()?, result.write()?);
    let (mine, room, of) =
        (mine.as_slice()?, room.as_slice_mut()?, values.element.in_collectives());
    join(py, || call(mine, room, of))?;
    result.into_array()
}

pub(crate) fn gatherv<'py>(
    world: &raw::World,
    values: &Any<'py>,
    root: Option<usize>,
) -> PyResult<Vec<Array<'py>>> {
    let (py, values) = (values.py(), Values::of(values, false)?);
    let bytes = values.read()?;
    let (mine, of) = (bytes.as_slice()?, values.element.in_collectives());
    arrays(py, join(py, || world.gatherv(mine, root, of))?, values.element)
}

pub(crate) fn alltoallv<'py>(world: &raw::World, parts: &Any<'py>) -> PyResult<Vec<Array<'py>>> {
    let py = parts.py();
    // One too many is enough for the runtime to refuse them.
    let parts = parts.try_iter()?.take(world.size() + 1).map(|part| Values::of(&part?, false));
    let parts = parts.collect::<PyResult<Vec<_>>>()?;
    let first = parts.first().ok_or_else(|| PyValueError::new_err("give a part for each rank"))?;
    if parts.iter().any(|part| part.element != first.element) {
        return Err(PyTypeError::new_err("the parts differ in dtype"));
    }
    let bytes = parts.iter().map(Values::read).collect::<PyResult<Vec<_>>>()?;
    let slices = bytes.iter().map(|part| part.as_slice()).collect::<Result<Vec<_>, _>>()?;
    let of = first.element.in_collectives();
    arrays(py, join(py, || world.alltoallv(&slices, of))?, first.element)
}

fn arrays(py: Python<'_>, parts: Vec<Vec<u8>>, element: Element) -> PyResult<Vec<Array<'_>>> {
    // numpy's own memory is aligned for any dtype, which a `Vec<u8>` need not be.
    let typed = |part: &Vec<u8>| {
        let typed = PyArray1::from_slice(py, part).call_method1("view", (element.dtype(py)?,))?;
        for_program(typed.cast_into()?, element)
    };
    parts.iter().map(typed).collect()
}
