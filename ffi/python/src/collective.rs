//! Collectives on numpy arrays.

use numpy::PyArray1;
use numpy::prelude::*;
use onesided::raw::{self, Op};
use onesided::{Error, ErrorKind};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Access, Array, Elements};
use crate::buffer::InPlace;
use crate::element::Element;
use crate::values::Values;
use crate::wait::blocking;

type Any<'py> = Bound<'py, PyAny>;

/// Takes part even with bad arguments, so that the call fails on all ranks and hangs none.
pub(crate) fn or_refuse<A>(
    py: Python<'_>,
    world: &raw::World,
    arguments: PyResult<A>,
) -> PyResult<A> {
    arguments.inspect_err(|raised| {
        let cause = Error::new(ErrorKind::Argument, raised);
        // It can only fail, and `raised` says why best.
        let _ = blocking(py, || Err::<(), _>(world.refuse(cause)));
    })
}

/// Runs a reduction on a copy of `values`, and returns the copy.
pub(crate) fn reduce<'py>(
    world: &raw::World,
    values: &Any<'py>,
    op: Op,
    call: impl Send + FnOnce(&raw::World, &mut [u8], raw::Element, Op) -> onesided::Result<()>,
) -> PyResult<Any<'py>> {
    let py = values.py();
    let values = or_refuse(py, world, Values::of(values, true))?;
    let (mut bytes, element) = (values.write()?, values.element.raw);
    let data = bytes.as_slice_mut()?;
    blocking(py, || call(world, data, element, op))?;
    values.into_result()
}

pub(crate) fn broadcast(world: &raw::World, array: &Any<'_>, root: usize) -> PyResult<()> {
    let arguments = || {
        let values = Values::new(InPlace::of(array)?.0)?;
        Elements::contiguous(&values.array, values.element, Access::Write)?;
        Ok((values.write()?, values))
    };
    let (mut bytes, values) = or_refuse(array.py(), world, arguments())?;
    let (data, of) = (bytes.as_slice_mut()?, values.element_type());
    blocking(array.py(), || world.broadcast(data, root, of))
}

pub(crate) fn gather<'py>(
    world: &raw::World,
    values: &Any<'py>,
    root: usize,
) -> PyResult<Option<Array<'py>>> {
    let (py, is_root) = (values.py(), world.rank() == root);
    let arguments = Values::of(values, false).and_then(|mine| {
        let shape = [&[if is_root { world.size() } else { 0 }], mine.array.shape()].concat();
        Ok((mine.read()?, Values::zeros(py, &shape, mine.element)?))
    });
    let (mine, all) = or_refuse(py, world, arguments)?;
    let mut room = all.write()?;
    let (mine, room, of) = (mine.as_slice()?, room.as_slice_mut()?, all.element_type());
    blocking(py, || world.gather(mine, room, root, of))?;
    Ok(is_root.then_some(all.array))
}

pub(crate) fn gatherv<'py>(
    world: &raw::World,
    values: &Any<'py>,
    root: Option<usize>,
) -> PyResult<Vec<Any<'py>>> {
    let py = values.py();
    let arguments = Values::of(values, false).and_then(|values| Ok((values.read()?, values)));
    let (bytes, values) = or_refuse(py, world, arguments)?;
    let (mine, of) = (bytes.as_slice()?, values.element_type());
    arrays(py, blocking(py, || world.gatherv(mine, root, of))?, values.element)
}

pub(crate) fn alltoall<'py>(world: &raw::World, values: &Any<'py>) -> PyResult<Array<'py>> {
    let py = values.py();
    let arguments = Values::of(values, false)
        .and_then(|mine| Ok((mine.read()?, Values::zeros(py, mine.array.shape(), mine.element)?)));
    let (mine, result) = or_refuse(py, world, arguments)?;
    let mut room = result.write()?;
    let (mine, room, of) = (mine.as_slice()?, room.as_slice_mut()?, result.element_type());
    blocking(py, || world.alltoall(mine, room, of))?;
    Ok(result.array)
}

pub(crate) fn alltoallv<'py>(world: &raw::World, parts: &Any<'py>) -> PyResult<Vec<Any<'py>>> {
    let py = parts.py();
    let arguments = || {
        let parts = parts.try_iter()?.map(|part| Values::of(&part?, false));
        let mut parts = parts.collect::<PyResult<Vec<_>>>()?;
        let bytes = parts.iter().map(Values::read).collect::<PyResult<Vec<_>>>()?;
        let last = parts.pop().ok_or_else(|| PyValueError::new_err("give a part for each rank"))?;
        if parts.iter().any(|part| part.element != last.element) {
            return Err(PyTypeError::new_err("the parts differ in dtype"));
        }
        Ok((bytes, last))
    };
    let (bytes, last) = or_refuse(py, world, arguments())?;
    let parts = bytes.iter().map(|part| part.as_slice()).collect::<Result<Vec<_>, _>>()?;
    let of = last.element_type();
    arrays(py, blocking(py, || world.alltoallv(&parts, of))?, last.element)
}

fn arrays(py: Python<'_>, parts: Vec<Vec<u8>>, element: Element) -> PyResult<Vec<Any<'_>>> {
    // numpy's own memory is aligned for any dtype, which a `Vec<u8>` need not be.
    let typed =
        |part: &Vec<u8>| PyArray1::from_slice(py, part).call_method1("view", (element.dtype(py)?,));
    parts.iter().map(typed).collect()
}
