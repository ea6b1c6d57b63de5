//! How a `with` block was left.

use std::time::Duration;

use onesided::raw::Wait;
use pyo3::exceptions::{PyException, PySystemExit};
use pyo3::prelude::*;

use crate::error::Error;

/// How long the way out after an error waits for a peer.
pub(crate) const BRIEFLY: Wait = Wait::new().timeout(Duration::from_secs(1));

/// The second argument of `__exit__`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    /// By its end, or by a `sys.exit` that reports success.
    Clean,
    /// By an `Exception`, which the program may yet catch.
    Failed,
    /// By what is meant to end the program, such as Ctrl-C.
    Leaving,
}

impl FromPyObject<'_, '_> for Exit {
    type Error = PyErr;

    fn extract(raised: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let is_exit = raised.is_instance_of::<PySystemExit>();
        Ok(if raised.is_none() || (is_exit && !raised.getattr("code")?.is_truthy()?) {
            Self::Clean
        } else if raised.is_instance_of::<PyException>() {
            Self::Failed
        } else {
            Self::Leaving
        })
    }
}

impl Exit {
    /// Makes a collective call, unless the block failed: the other ranks may then never come.
    pub fn if_clean(self, call: impl FnOnce() -> PyResult<()>) -> PyResult<()> {
        if self == Self::Clean { call() } else { Ok(()) }
    }

    /// Ends something. If the block failed, that neither waits long for a peer nor hides the
    /// block's exception.
    pub fn end(self, py: Python<'_>, end: impl FnOnce(Wait) -> PyResult<()>) -> PyResult<()> {
        if self == Self::Clean {
            return end(Wait::new());
        }
        end(BRIEFLY)
            .or_else(|raised| if raised.is_instance_of::<Error>(py) { Ok(()) } else { Err(raised) })
    }
}

/// Makes a class a context manager that enters as itself, and leaves by the closure.
macro_rules! context_manager {
    ($class:ident, $leave:expr) => {
        #[pymethods]
        impl $class {
            fn __enter__(this: Py<Self>) -> Py<Self> {
                this
            }

            #[pyo3(signature = (_type, exit, _traceback, /))]
            fn __exit__(&self, _type: &Any<'_>, exit: Exit, _traceback: &Any<'_>) -> PyResult<()> {
                let leave: fn(&Self, Python<'_>, Exit) -> PyResult<()> = $leave;
                leave(self, _type.py(), exit)
            }
        }
    };
}
pub(crate) use context_manager;
