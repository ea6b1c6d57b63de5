//! DLPack tensors as numpy arrays. numpy's own `from_dlpack` knows neither bfloat16 nor 8-bit floats.

use std::ffi::{c_int, c_void};
use std::ptr;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::prelude::*;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::array::Array;
use crate::element::{Element, FLOATS_OF_8_BITS};

/// `DLTensor`, with which the unversioned `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null if the tensor is contiguous.
    strides: *const i64,
    byte_offset: usize,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    _context_and_deleter: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

pub(crate) fn on_a_device(device: &str) -> PyErr {
    PyBufferError::new_err(format!(
        "the buffer is on {device}, but onesided moves only host memory; copy it to the CPU first"
    ))
}

fn check_device([kind, number]: [i32; 2]) -> PyResult<()> {
    let name = match kind {
        // The CPU's memory, also where CUDA or ROCm has pinned it.
        1 | 3 | 11 => return Ok(()),
        2 | 13 => "CUDA",
        10 => "ROCm",
        14 => "oneAPI",
        _ => &format!("DLPack type {kind}"),
    };
    Err(on_a_device(&format!("device {number} ({name})")))
}

/// An array over the tensor's memory, whose base is the capsule that keeps it alive.
pub(crate) fn view<'py>(object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    let py = object.py();
    // Asked first, since an export from a device may wait for it.
    let device: (i32, i32) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    check_device(device.into())?;
    // PyTorch exports such a view without its sign.
    if let Some(is_negated) = object.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(PyBufferError::new_err("the tensor is a negated view; use its resolve_neg()"));
    }
    let capsule = export(object)?;
    let (tensor, flags) = if capsule.is_valid_checked(Some(c"dltensor")) {
        (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ptr().cast_const(), 0)
    } else {
        let managed = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        let managed = managed.cast::<Versioned>().as_ptr();
        // SAFETY: every version begins with its number, and the rest is read only in version 1.
        unsafe {
            let [major, _] = (*managed).version;
            if major != 1 {
                return Err(PyBufferError::new_err(format!("DLPack {major} is not supported")));
            }
            (&raw const (*managed).tensor, (*managed).flags)
        }
    };
    // Writes to a copy would be lost.
    let is_writable = flags & (READ_ONLY | IS_COPIED) == 0;
    // SAFETY: by DLPack's rules, the capsule keeps the tensor and its memory until it is destroyed.
    unsafe { (*tensor).as_array(is_writable, capsule) }
}

fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
    let (py, keywords) = (object.py(), PyDict::new(object.py()));
    keywords.set_item(intern!(py, "max_version"), (1, 1))?;
    keywords.set_item(intern!(py, "copy"), false)?;
    let method = object.getattr(intern!(py, "__dlpack__"))?;
    let capsule = match method.call((), Some(&keywords)) {
        // Before DLPack 1.0 there were no such keywords.
        Err(raised) if raised.is_instance_of::<PyTypeError>(py) => method.call0(),
        outcome => outcome,
    };
    Ok(capsule?.cast_into()?)
}

impl Tensor {
    fn element(&self) -> PyResult<Element> {
        let Self { code, bits, lanes, .. } = *self;
        let built_in = |kind| Element::built_in(kind, usize::from(bits / 8));
        let element = match code {
            0 => built_in(b'i'),
            1 => built_in(b'u'),
            2 => built_in(b'f'),
            4 => Element::named("bfloat16"),
            5 => built_in(b'c'),
            6 => built_in(b'b'),
            7..=14 => Element::named(FLOATS_OF_8_BITS[usize::from(code - 7)]),
            _ => None,
        };
        element.filter(|element| lanes == 1 && 8 * element.size() == usize::from(bits)).ok_or_else(
            || {
                PyTypeError::new_err(format!(
                    "a window cannot hold DLPack's type {code} with {lanes} lanes of {bits} bits; \
                 view the tensor as uint8"
                ))
            },
        )
    }

    /// # Safety
    /// The tensor describes memory that is valid for as long as `owner` lives.
    unsafe fn as_array<'py>(
        &self,
        is_writable: bool,
        owner: Bound<'py, PyCapsule>,
    ) -> PyResult<Array<'py>> {
        let (py, element) = (owner.py(), self.element()?);
        check_device(self.device)?;
        let per_axis = |values: *const i64, unit: usize| {
            // SAFETY: each of the two lists has a value for every axis.
            let value = |axis| unsafe { *values.offset(axis as isize) } as isize;
            Vec::from_iter((0..self.axes).map(|axis| value(axis).saturating_mul(unit as isize)))
        };
        let mut shape = per_axis(self.shape, 1);
        let mut strides = (!self.strides.is_null()).then(|| per_axis(self.strides, element.size()));
        let data = match self.data.is_null() {
            false => self.data.wrapping_add(self.byte_offset),
            true if shape.contains(&0) => ptr::dangling_mut::<u128>().cast(),
            true => return Err(PyBufferError::new_err("the tensor has no memory")),
        };
        // SAFETY: the lists have a value for every axis, and the array keeps `owner`, and so the
        // memory, alive. Each call takes over the reference that it is given.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                element.dtype(py)?.into_dtype_ptr(),
                shape.len() as c_int,
                shape.as_mut_ptr(),
                strides.as_mut().map_or(ptr::null_mut(), Vec::as_mut_ptr),
                data.cast(),
                if is_writable { NPY_ARRAY_WRITEABLE } else { 0 },
                ptr::null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) < 0 {
                return Err(PyErr::fetch(py));
            }
            Ok(array.cast_into_unchecked())
        }
    }
}
