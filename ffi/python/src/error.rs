//! The runtime's errors as Python exceptions.

use std::fmt::Display;

use onesided::ErrorKind;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    onesided,
    Error,
    PyException,
    "A failure of the runtime. `kind` is its cause, such as \"range\" or \"timeout\", and `rank` \
     the rank that died or was waited for, if any."
);

fn exception(py: Python<'_>, error: &onesided::Error) -> PyErr {
    let kind = match error.kind() {
        ErrorKind::WindowKind => "window_kind".to_owned(),
        ErrorKind::PeerFailed => "peer_failed".to_owned(),
        one_word => format!("{one_word:?}").to_lowercase(),
    };
    let exception = Error::new_err(error.to_string());
    let value = exception.value(py);
    let described = value.setattr("kind", kind).and_then(|()| value.setattr("rank", error.rank()));
    described.err().unwrap_or(exception)
}

pub(crate) fn failure(py: Python<'_>, kind: ErrorKind, message: impl Display) -> PyErr {
    exception(py, &onesided::Error::new(kind, message))
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for onesided::Result<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}
