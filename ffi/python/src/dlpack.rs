//! DLPack, for all our dtypes. numpy's own knows neither bfloat16 nor 8-bit floats.

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLManagedTensor, DLManagedTensorVersioned,
};
use dlpark::python::{ImportedDlpack, dlpack_device, from_dlpack};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::array::Array;
use crate::element::{Element, FLOATS_OF_8_BITS};

pub(crate) fn on_a_device(device: &str) -> PyErr {
    PyBufferError::new_err(format!(
        "the buffer is on {device}, but onesided moves only host memory; copy it to the CPU first"
    ))
}

fn check_device(DLDevice { device_type, device_id }: DLDevice) -> PyResult<()> {
    let name = match device_type.0 {
        // The CPU's memory, also where CUDA or ROCm has pinned it.
        1 | 3 | 11 => return Ok(()),
        2 | 13 => "CUDA",
        10 => "ROCm",
        14 => "oneAPI",
        kind => &format!("DLPack type {kind}"),
    };
    Err(on_a_device(&format!("device {device_id} ({name})")))
}

fn element_of(DLDataType { code, bits, lanes }: DLDataType) -> Option<Element> {
    let built_in = |kind| Element::built_in(kind, usize::from(bits / 8));
    let element = match code.0 {
        0 => built_in(b'i'),
        1 => built_in(b'u'),
        2 => built_in(b'f'),
        4 => Element::named("bfloat16"),
        5 => built_in(b'c'),
        6 => built_in(b'b'),
        code @ 7..=14 => Element::named(FLOATS_OF_8_BITS[usize::from(code - 7)]),
        _ => None,
    };
    element.filter(|element| lanes == 1 && 8 * element.size() == usize::from(bits))
}

/// The base of an array over a tensor's memory, which it keeps alive.
#[pyclass(frozen, module = "onesided")]
struct Imported {
    #[pyo3(get, name = "__array_interface__")]
    interface: Py<PyDict>,
    _tensor: ImportedDlpack,
}

/// An array over the tensor's memory.
pub(crate) fn view<'py>(object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    let py = object.py();
    // Asked first, since an export from a device may wait for it.
    check_device(dlpack_device(object.as_borrowed())?)?;
    let imported = match from_dlpack(object.as_borrowed(), None, None) {
        // Before DLPack 1.0, `__dlpack__` took no version.
        Err(raised) if raised.is_instance_of::<PyTypeError>(py) => {
            from_dlpack(object.call_method0("__dlpack__")?.as_borrowed(), None, None)
        }
        outcome => outcome,
    }?;
    let tensor = imported.validate().map_err(|error| PyBufferError::new_err(error.to_string()))?;
    check_device(tensor.device())?;
    let element = element_of(tensor.dtype()).ok_or_else(|| {
        let dtype = tensor.dtype();
        PyTypeError::new_err(format!("a window cannot hold {dtype:?}; view the tensor as uint8"))
    })?;
    let address = match tensor.data_ptr().addr() {
        0 if tensor.num_elements() == 0 => align_of::<u128>(),
        0 => return Err(PyBufferError::new_err("the tensor has no memory")),
        data => data.wrapping_add(tensor.byte_offset() as usize),
    };
    let in_bytes = |stride: &i64| stride.saturating_mul(element.size() as i64);
    let strides = tensor.strides().map(|strides| PyTuple::new(py, strides.iter().map(in_bytes)));
    // Writes to a copy would be lost.
    let is_read_only = imported.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);

    let interface = PyDict::new(py);
    interface.set_item("data", (address, is_read_only))?;
    interface.set_item("shape", PyTuple::new(py, tensor.shape())?)?;
    interface.set_item("strides", strides.transpose()?)?;
    interface.set_item("typestr", format!("|V{}", element.size()))?;
    let base = Imported { interface: interface.unbind(), _tensor: imported };
    let untyped = py.import("numpy")?.call_method1("asarray", (base,))?;
    Ok(untyped.call_method1("view", (element.dtype(py)?,))?.cast_into()?)
}

/// Gives a new capsule of unsigned integers the dtype called `name`, if that is just as wide.
#[pyfunction(name = "_retype")]
pub(crate) fn retype(capsule: &Bound<'_, PyCapsule>, name: &str) -> PyResult<()> {
    // SAFETY: by DLPack's rules, a capsule of either name has such a tensor until it is consumed.
    let dtype = unsafe {
        &mut match capsule.pointer_checked(Some(c"dltensor")) {
            Ok(legacy) => &mut legacy.cast::<DLManagedTensor>().as_mut().dl_tensor,
            Err(_) => {
                let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
                &mut versioned.cast::<DLManagedTensorVersioned>().as_mut().dl_tensor
            }
        }
        .dtype
    };
    let mut candidates =
        (0..=u8::MAX).map(|code| DLDataType { code: DLDataTypeCode(code), ..*dtype });
    *dtype = candidates
        .find(|&candidate| element_of(candidate).is_some_and(|element| element.name == name))
        .ok_or_else(|| PyBufferError::new_err(format!("DLPack has no {name}")))?;
    Ok(())
}
