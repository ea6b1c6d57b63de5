//! The native half of calls that happen wholly or not at all. `onesided/_whole.py` has the other.

use std::cell::Cell;

use onesided::{Error, ErrorKind};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::wait::blocking;

thread_local!(static HAS_JOINED: Cell<bool> = const { Cell::new(false) });

/// Says that a collective call has accepted its arguments. From here on, the runtime keeps the
/// ranks in step.
pub(crate) fn accept() {
    HAS_JOINED.set(true);
}

/// Makes the runtime's part of a collective call.
pub(crate) fn join<T: Send>(
    py: Python<'_>,
    call: impl Send + FnOnce() -> onesided::Result<T>,
) -> PyResult<T> {
    accept();
    blocking(py, call)
}

/// What the other ranks are told when this one cannot make `call`.
pub(crate) fn refusal(call: &str, cause: &str) -> Error {
    Error::new(ErrorKind::Argument, format!("{call}: {cause}"))
}

/// Makes a call that joins with a refusal. That can only fail, and the caller's own exception says
/// why best.
pub(crate) fn refuse(py: Python<'_>, call: impl Send + FnOnce() -> Error) -> PyResult<()> {
    blocking(py, || Ok(call())).map(drop)
}

/// A native function, called as `call[arguments, keywords]`.
#[pyclass(frozen, mapping, name = "_Call", module = "onesided")]
pub(crate) struct WholeCall {
    function: Py<PyAny>,
    /// For a collective call: takes its arguments, and the reason why they were not accepted.
    refuse: Option<Py<PyAny>>,
}

#[pymethods]
impl WholeCall {
    #[new]
    fn new(function: Py<PyAny>, refuse: Option<Py<PyAny>>) -> Self {
        Self { function, refuse }
    }

    fn __getitem__(&self, given: (Bound<'_, PyTuple>, Bound<'_, PyDict>)) -> PyResult<Py<PyAny>> {
        let (py, (arguments, keywords)) = (given.0.py(), given);
        // Converting an argument can run any code, another collective call included.
        let outer = HAS_JOINED.replace(false);
        let outcome = self.function.call(py, &arguments, Some(&keywords));
        if let (false, Err(raised), Some(refuse)) =
            (HAS_JOINED.replace(outer), &outcome, &self.refuse)
            && raised.is_instance_of::<PyException>(py)
        {
            refuse.call1(py, (arguments, raised.to_string()))?;
        }
        outcome
    }
}
