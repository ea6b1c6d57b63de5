//! Calls that may wait: they release the GIL, and let Python's signal handlers run meanwhile.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::OrRaise;

/// Taking the GIL can cost a whole switch interval, so short waits never look for signals.
const SIGNAL_PERIOD: Duration = Duration::from_millis(25);

/// A thread's place in a call that may wait.
#[derive(Default)]
enum Waiting {
    /// In none, so that the interpreter looks for signals itself.
    #[default]
    No,
    Begun,
    /// When the call began to idle, or last looked for signals.
    Since(Instant),
    /// What a signal handler raised.
    Interrupted(PyErr),
}

thread_local!(static WAITING: Cell<Waiting> = Cell::default());

pub(crate) fn blocking<T: Send>(
    py: Python<'_>,
    call: impl Send + FnOnce() -> onesided::Result<T>,
) -> PyResult<T> {
    WAITING.set(Waiting::Begun);
    let outcome = py.detach(call);
    match (WAITING.take(), outcome) {
        (Waiting::Interrupted(raised), Err(_)) => Err(raised),
        (Waiting::Interrupted(raised), Ok(value)) => {
            // The call was not in a wait that it could leave, and its effect must be recorded.
            raise_later(raised);
            Ok(value)
        }
        (_, outcome) => outcome.or_raise(py),
    }
}

/// Has the interpreter raise an exception between two bytecodes, as it would a signal handler's.
fn raise_later(raised: PyErr) {
    extern "C" fn raise(raised: *mut c_void) -> c_int {
        // SAFETY: the box from below, which the interpreter passes once.
        Python::attach(|py| unsafe { Box::from_raw(raised.cast::<PyErr>()) }.restore(py));
        -1
    }
    // SAFETY: the function takes this argument.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(raised)).cast()) };
}

type Hook = Box<dyn Fn() -> bool + Send + Sync>;

/// An idle hook, with its period. It makes a wait on the main thread, where Python handles signals,
/// end with what a handler raises.
pub(crate) fn signal_hook(py: Python<'_>) -> PyResult<(Duration, Hook)> {
    let main_thread = py.import("threading")?.call_method0("main_thread")?;
    let main_thread: libc::pthread_t = main_thread.getattr("ident")?.extract()?;
    // SAFETY: `pthread_self` has no preconditions.
    let keep_waiting = move || unsafe { libc::pthread_self() } != main_thread || run_handlers();
    Ok((SIGNAL_PERIOD, Box::new(keep_waiting)))
}

/// False if a handler raised an exception.
fn run_handlers() -> bool {
    let next = match WAITING.take() {
        Waiting::Begun => Waiting::Since(Instant::now()),
        Waiting::Since(looked) if looked.elapsed() >= SIGNAL_PERIOD => {
            match Python::try_attach(|py| py.check_signals()) {
                Some(Err(raised)) => Waiting::Interrupted(raised),
                _ => Waiting::Since(Instant::now()),
            }
        }
        unchanged => unchanged,
    };
    let keep_waiting = !matches!(next, Waiting::Interrupted(_));
    WAITING.set(next);
    keep_waiting
}
