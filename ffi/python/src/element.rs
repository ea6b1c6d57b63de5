//! The dtypes that the runtime can hold.

use numpy::PyArrayDescr;
use numpy::npyffi::NPY_TYPES;
use numpy::prelude::*;
use onesided::raw::{self, ElementType};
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

/// Each with the letter of its kind in numpy, and its names there and in Rust.
const NUMBERS: [(u8, raw::Element, &str, &str); 15] = {
    use raw::Element::*;
    [
        (b'f', F64, "float64", "f64"),
        (b'f', F32, "float32", "f32"),
        (b'f', F16, "float16", "f16"),
        (b'i', I64, "int64", "i64"),
        (b'i', I32, "int32", "i32"),
        (b'i', I16, "int16", "i16"),
        (b'i', I8, "int8", "i8"),
        (b'u', U64, "uint64", "u64"),
        (b'u', U32, "uint32", "u32"),
        (b'u', U16, "uint16", "u16"),
        (b'u', U8, "uint8", "u8"),
        (b'b', Bool, "bool", "Bool"),
        (b'c', ComplexF32, "complex64", "Complex<f32>"),
        (b'c', ComplexF64, "complex128", "Complex<f64>"),
        // The package `ml_dtypes` adds it to numpy, with no letter of its own.
        (0, Bf16, "bfloat16", "bf16"),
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
            Self::named(&dtype.typeobj().name()?.to_cow()?).filter(|added| added.is_small_float())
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
        let of_8_bits = FLOATS_OF_8_BITS.map(|name| Self { raw: raw::Element::F8, name });
        let numbers = NUMBERS.map(|(_, raw, name, _)| Self { raw, name });
        numbers.into_iter().chain(of_8_bits).find(|element| element.name == name)
    }

    pub fn built_in(kind: u8, size: usize) -> Option<Self> {
        let entry = NUMBERS.iter().find(|entry| entry.0 == kind && entry.1.size() == size);
        entry.map(|&(_, raw, name, _)| Self { raw, name })
    }

    /// The one that a handle names. A type that Python lacks is opened as bytes.
    pub fn of_handle(name: &str) -> Self {
        let name = NUMBERS.iter().find(|entry| entry.3 == name).map_or(name, |entry| entry.2);
        Self::named(name).unwrap_or(Self { raw: raw::Element::U8, name: "uint8" })
    }

    /// A handle calls it as Rust does, so that the languages understand each other.
    pub fn in_handles(self) -> ElementType<'static> {
        let known = NUMBERS.iter().find(|entry| entry.2 == self.name);
        ElementType { name: known.map_or(self.name, |entry| entry.3), size: self.size() }
    }

    pub fn in_collectives(self) -> ElementType<'static> {
        ElementType { name: self.name, size: self.size() }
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
