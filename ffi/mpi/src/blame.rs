//! The way of a failure to an error handler.

use std::cell::RefCell;
use std::ffi::c_int;
use std::fmt::Arguments;

use crate::failure::{Detail, Failure, say, stop};
use crate::host::sys::*;
use crate::host::{HANDLES, ask, has_world, host, rank_in};

thread_local! {
    /// The class and the full text of this thread's latest failure.
    pub static LATEST: RefCell<(c_int, String)> = const { RefCell::new((MPI_SUCCESS, String::new())) };
}

/// An object whose error handler hears of a failure.
pub trait Blame {
    /// Whether the handler is `MPI_ERRORS_ARE_FATAL`.
    fn has_default_handler(&self) -> bool;

    /// A fatal handler prints `text`.
    fn call_handler(&self, code: c_int, text: &str);
}

pub struct OnCommunicator(pub MPI_Comm);

/// The call has no object, so MPI's default handler applies.
pub struct Nobody;

impl Blame for OnCommunicator {
    fn has_default_handler(&self) -> bool {
        match self.0 == HANDLES.comm_null {
            true => Nobody.has_default_handler(),
            false => handler_of(self.0) == Some(HANDLES.errors_are_fatal),
        }
    }

    fn call_handler(&self, code: c_int, text: &str) {
        if self.0 == HANDLES.comm_null {
            Nobody.call_handler(code, text);
        } else if handler_of(self.0).is_some_and(is_fatal) {
            abort(code, text);
        } else {
            // SAFETY: the communicator is live.
            unsafe { host!(PMPI_Comm_call_errhandler(self.0, code)) };
        }
    }
}

/// MPI 4 moved such errors from `MPI_COMM_WORLD` to `MPI_COMM_SELF`; hosts honour either.
impl Blame for Nobody {
    fn has_default_handler(&self) -> bool {
        let is_default = |comm| OnCommunicator(comm).has_default_handler();
        !has_world() || (is_default(HANDLES.comm_self) && is_default(HANDLES.comm_world))
    }

    fn call_handler(&self, code: c_int, text: &str) {
        if !has_world() {
            abort(code, text);
        }
        let is_fatal = handler_of(HANDLES.comm_self).is_some_and(is_fatal);
        OnCommunicator(if is_fatal { HANDLES.comm_world } else { HANDLES.comm_self })
            .call_handler(code, text);
    }
}

impl Failure {
    /// Calls the error handler, and gives the code that `call` returns if the handler does.
    #[cold]
    #[inline(never)]
    pub fn raise(self, call: &str, blame: impl Blame) -> c_int {
        let Detail { code, cause } = *self.0;
        let Some(cause) = cause else { return code };
        let text = format!("{call}: {cause}");
        _ = LATEST.try_with(|latest| latest.replace((code, text.clone())));
        blame.call_handler(code, &text);
        code
    }
}

pub fn is_fatal(handler: MPI_Errhandler) -> bool {
    handler == HANDLES.errors_are_fatal || handler == HANDLES.errors_abort
}

/// The handle is only good for comparing.
fn handler_of(comm: MPI_Comm) -> Option<MPI_Errhandler> {
    // SAFETY: the communicator is live, and the reference to its handler is ours to free.
    unsafe {
        let handler = ask(|out| host!(PMPI_Comm_get_errhandler(comm, out))).ok()?;
        host!(PMPI_Errhandler_free(&mut { handler }));
        Some(handler)
    }
}

/// Ends the job, as `MPI_ERRORS_ARE_FATAL` asks.
pub fn abort(code: c_int, text: &str) -> ! {
    if !has_world() {
        stop(format_args!("{text}"));
    }
    report(format_args!("{text}"));
    // SAFETY: MPI is running. An exit status keeps eight bits, which must not read as success.
    unsafe { host!(PMPI_Abort(HANDLES.comm_world, if code as u8 == 0 { 1 } else { code })) };
    std::process::abort()
}

/// Prints a line, with this process's rank if it has one.
pub fn report(text: Arguments) {
    match has_world().then(|| rank_in(HANDLES.comm_world)) {
        Some(Ok(rank)) => say(format_args!("rank {rank}: {text}")),
        _ => say(text),
    }
}
