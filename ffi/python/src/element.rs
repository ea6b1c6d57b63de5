//! The dtypes that the runtime can hold.

use numpy::PyArrayDescr;
use numpy::npyffi::NPY_TYPES;
use numpy::prelude::*;
use onesided::raw;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

pub(crate) type Dtype<'py> = Bound<'py, PyArrayDescr>;

/// A dtype. The formats of 8-bit floats differ only in name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Element {
    pub raw: raw::Element,
    pub name: &'static str,
}

/// numpy's own, each with the letter of its kind.
const BUILT_IN: [(u8, raw::Element, &str); 14] = {
    use raw::Element::*;
    [
        (b'f', F64, "float64"),
        (b'f', F32, "float32"),
        (b'f', F16, "float16"),
        (b'i', I64, "int64"),
        (b'i', I32, "int32"),
        (b'i', I16, "int16"),
        (b'i', I8, "int8"),
        (b'u', U64, "uint64"),
        (b'u', U32, "uint32"),
        (b'u', U16, "uint16"),
        (b'u', U8, "uint8"),
        (b'b', Bool, "bool"),
        (b'c', ComplexF32, "complex64"),
        (b'c', ComplexF64, "complex128"),
    ]
};

/// In the order of their codes in DLPack.
pub(crate) const FLOATS_OF_8_BITS: [&str; 8] = [
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
];

impl Element {
    /// That of a numpy dtype.
    pub fn of(dtype: &Dtype<'_>) -> PyResult<Self> {
        let element = if dtype.is_native_byteorder() == Some(false) {
            None
        } else if (0..=NPY_TYPES::NPY_HALF as i32).contains(&dtype.num()) {
            Self::built_in(dtype.kind(), dtype.itemsize())
        } else {
            Self::added(&dtype.typeobj().name()?.to_cow()?)
        };
        element.ok_or_else(|| {
            PyTypeError::new_err(format!(
                "a window cannot hold dtype {dtype}; use bool, an integer type, a float of 8 to 64 \
                 bits, complex64 or complex128, in native byte order"
            ))
        })
    }

    /// Fails unless an array for the window or region, which is the `holder`, has this dtype.
    pub fn check(self, dtype: &Dtype<'_>, holder: &str) -> PyResult<()> {
        if Self::of(dtype).ok() == Some(self) {
            return Ok(());
        }
        let message = format!("the array has dtype {dtype}, but the {holder} holds {}", self.name);
        Err(PyTypeError::new_err(message))
    }

    /// What a `dtype` argument names, in the terms of numpy or of PyTorch.
    pub fn given_as(dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = dtype.py();
        if dtype.is_none() {
            return Err(PyTypeError::new_err("None is no dtype"));
        }
        if dtype.is_instance_of::<PyString>() || dtype.get_type().module()? == "torch" {
            let name = dtype.to_string();
            if let Some(element) = Self::named(name.trim_start_matches("torch.")) {
                return Ok(element);
            }
        }
        Self::of(&PyArrayDescr::new(py, dtype)?)
    }

    pub fn named(name: &str) -> Option<Self> {
        let built_in = BUILT_IN.iter().find(|entry| entry.2 == name);
        built_in.map(|&(_, raw, name)| Self { raw, name }).or_else(|| Self::added(name))
    }

    pub fn built_in(kind: u8, size: usize) -> Option<Self> {
        let entry = BUILT_IN.iter().find(|entry| entry.0 == kind && entry.1.size() == size);
        entry.map(|&(_, raw, name)| Self { raw, name })
    }

    /// One of those that the package `ml_dtypes` adds to numpy.
    fn added(name: &str) -> Option<Self> {
        if name == "bfloat16" {
            return Some(Self { raw: raw::Element::Bf16, name: "bfloat16" });
        }
        let name = FLOATS_OF_8_BITS.into_iter().find(|&known| known == name)?;
        Some(Self { raw: raw::Element::F8, name })
    }

    pub fn size(self) -> usize {
        self.raw.size()
    }

    /// Whether it comes from `ml_dtypes`.
    pub fn is_small_float(self) -> bool {
        matches!(self.raw, raw::Element::Bf16 | raw::Element::F8)
    }

    pub fn dtype(self, py: Python<'_>) -> PyResult<Dtype<'_>> {
        match self.is_small_float() {
            true => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(self.name)?),
            false => PyArrayDescr::new(py, self.name),
        }
    }
}
