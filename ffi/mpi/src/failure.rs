//! Failures, their MPI error classes, and their way to an error handler.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::fmt::Arguments;

use onesided_c::*;

use crate::entry::export;
use crate::host::handles::*;
use crate::host::sys::*;
use crate::host::{ask, displaced, has_world};
use crate::window::table;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Boxed, so that a result on the fast path is one register.
#[derive(Clone)]
pub struct Failure(Box<Detail>);

#[derive(Clone)]
struct Detail {
    code: c_int,
    /// None if a handler has seen the failure already.
    cause: Option<String>,
}

/// Whose error handler hears of a failure.
#[derive(Clone, Copy)]
pub enum Blame {
    Window(MPI_Win),
    Communicator(MPI_Comm),
    /// The call has no object, so MPI's default handler applies.
    Nobody,
}

impl Blame {
    /// Whether the handler is `MPI_ERRORS_ARE_FATAL`.
    pub fn has_default_handler(self) -> bool {
        let is_default = |comm| handler_of(comm) == Some(ERRORS_ARE_FATAL);
        match self {
            Self::Window(win) => table::find(win)
                .map_or_else(|| Self::Nobody.has_default_handler(), |it| it.has_default_handler()),
            Self::Communicator(comm) if comm != COMM_NULL => is_default(comm),
            _ => !has_world() || (is_default(COMM_SELF) && is_default(COMM_WORLD)),
        }
    }
}

/// Builds a [`Failure`] from the end of an `MPI_ERR_*` name and a format string.
macro_rules! failure {
    ($class:ident, $($cause:tt)+) => {
        $crate::failure::Failure::new($crate::failure::class::$class, format_args!($($cause)+))
    };
}

/// Returns a [`failure!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err($crate::failure::failure!($($failure)+));
        }
    };
}
pub(crate) use {ensure, failure};

pub mod class {
    pub use crate::host::sys::{
        MPI_ERR_ARG as ARG, MPI_ERR_ASSERT as ASSERT, MPI_ERR_BUFFER as BUFFER,
        MPI_ERR_COMM as COMM, MPI_ERR_COUNT as COUNT, MPI_ERR_DISP as DISP, MPI_ERR_GROUP as GROUP,
        MPI_ERR_INFO_VALUE as INFO_VALUE, MPI_ERR_KEYVAL as KEYVAL, MPI_ERR_LOCKTYPE as LOCKTYPE,
        MPI_ERR_NO_MEM as NO_MEM, MPI_ERR_OP as OP, MPI_ERR_OTHER as OTHER, MPI_ERR_RANK as RANK,
        MPI_ERR_REQUEST as REQUEST, MPI_ERR_RMA_ATTACH as RMA_ATTACH,
        MPI_ERR_RMA_FLAVOR as RMA_FLAVOR, MPI_ERR_SIZE as SIZE, MPI_ERR_TRUNCATE as TRUNCATE,
        MPI_ERR_TYPE as TYPE, MPI_ERR_WIN as WIN,
    };
}

thread_local! {
    /// The class and the full text of this thread's latest failure.
    static LATEST: RefCell<(c_int, String)> = const { RefCell::new((MPI_SUCCESS, String::new())) };
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(code: c_int, cause: Arguments) -> Self {
        Self(Box::new(Detail { code, cause: Some(cause.to_string()) }))
    }

    #[cold]
    #[inline(never)]
    pub fn already_raised(code: c_int) -> Self {
        Self(Box::new(Detail { code, cause: None }))
    }

    #[cold]
    #[inline(never)]
    fn from_status(status: onesided_status) -> Self {
        let class = match status {
            ONESIDED_ERR_RANK => MPI_ERR_RANK,
            ONESIDED_ERR_RANGE => MPI_ERR_RMA_RANGE,
            ONESIDED_ERR_EPOCH => MPI_ERR_RMA_SYNC,
            ONESIDED_ERR_TYPE | ONESIDED_ERR_LAYOUT => MPI_ERR_TYPE,
            ONESIDED_ERR_OP => MPI_ERR_OP,
            ONESIDED_ERR_ATTACH => MPI_ERR_RMA_ATTACH,
            ONESIDED_ERR_WINDOW_KIND => MPI_ERR_RMA_FLAVOR,
            ONESIDED_ERR_ARGUMENT => MPI_ERR_ARG,
            ONESIDED_ERR_RESOURCE => MPI_ERR_NO_MEM,
            ONESIDED_ERR_PROTOCOL | ONESIDED_ERR_INTERNAL => MPI_ERR_INTERN,
            _ => MPI_ERR_OTHER,
        };
        // SAFETY: the message is a C string until this thread's next failure.
        let cause = unsafe { CStr::from_ptr(onesided_error_message()) }.to_string_lossy();
        Self::new(class, format_args!("{cause}"))
    }

    pub fn cause(&self) -> &str {
        self.0.cause.as_deref().unwrap_or("the host MPI refused an argument")
    }

    /// Sorts out a call that did not fit its epoch, and so had no effect, from any other failure.
    pub fn about_epochs(self) -> Result<Self> {
        if self.0.code == MPI_ERR_RMA_SYNC { Ok(self) } else { Err(self) }
    }

    /// Changes the class `from` into `to`, for a call in which it means something narrower.
    pub fn reclassed(mut self, from: c_int, to: c_int) -> Self {
        if self.0.code == from {
            self.0.code = to;
        }
        self
    }

    /// Calls the error handler, and gives the code that `call` returns if the handler does.
    #[cold]
    #[inline(never)]
    pub fn raise(self, call: &str, blame: Blame) -> c_int {
        let Detail { code, cause } = *self.0;
        let Some(cause) = cause else { return code };
        let text = format!("{call}: {cause}");
        _ = LATEST.try_with(|latest| latest.replace((code, text.clone())));
        match blame {
            Blame::Window(win) => match table::find(win) {
                Some(window) => window.call_handler(win, code, &text),
                None => raise_by_default(code, &text),
            },
            Blame::Communicator(comm) if comm != COMM_NULL => raise_on(comm, code, &text),
            _ => raise_by_default(code, &text),
        }
        code
    }
}

/// Turns the status of a `libonesided` call into a result.
#[inline(always)]
pub fn status(status: onesided_status) -> Result {
    if status == ONESIDED_OK { Ok(()) } else { Err(Failure::from_status(status)) }
}

/// Makes a call of the runtime that `libonesided` has no function for, with the same failures.
pub fn checked<T>(call: impl FnOnce() -> onesided::Result<T>) -> Result<T> {
    let mut value = None;
    status(status_of(|| call().map(|returned| value = Some(returned))))?;
    Ok(value.expect("a call that succeeded has returned"))
}

/// Takes the handle that a `libonesided` call stores through its last argument.
pub fn made<T>(call: impl FnOnce(Option<&mut *mut T>) -> onesided_status) -> Result<Box<T>> {
    let mut handle = std::ptr::null_mut();
    status(call(Some(&mut handle)))?;
    // SAFETY: a handle is a box, as the signatures of the `*_free` functions state.
    Ok(unsafe { Box::from_raw(handle) })
}

pub fn is_fatal(handler: MPI_Errhandler) -> bool {
    handler == ERRORS_ARE_FATAL || handler == ERRORS_ABORT
}

/// The handle is only good for comparing.
fn handler_of(comm: MPI_Comm) -> Option<MPI_Errhandler> {
    // SAFETY: the communicator is live, and the reference to its handler is ours to free.
    unsafe {
        let handler = ask(|out| PMPI_Comm_get_errhandler(comm, out)).ok()?;
        displaced!(PMPI_Errhandler_free(&mut { handler }));
        Some(handler)
    }
}

fn has_fatal_handler(comm: MPI_Comm) -> bool {
    handler_of(comm).is_some_and(is_fatal)
}

fn raise_on(comm: MPI_Comm, code: c_int, text: &str) {
    if has_fatal_handler(comm) {
        abort(code, text);
    }
    // SAFETY: the communicator is live.
    unsafe { PMPI_Comm_call_errhandler(comm, code) };
}

/// MPI 4 moved such errors from `MPI_COMM_WORLD` to `MPI_COMM_SELF`; hosts honour either.
fn raise_by_default(code: c_int, text: &str) {
    if !has_world() {
        abort(code, text);
    }
    raise_on(if has_fatal_handler(COMM_SELF) { COMM_WORLD } else { COMM_SELF }, code, text);
}

/// Ends the job, as `MPI_ERRORS_ARE_FATAL` asks.
pub fn abort(code: c_int, text: &str) -> ! {
    if !has_world() {
        stop(format_args!("{text}"));
    }
    report(format_args!("{text}"));
    // SAFETY: MPI is running. An exit status keeps eight bits, which must not read as success.
    unsafe { PMPI_Abort(COMM_WORLD, if code as u8 == 0 { 1 } else { code }) };
    std::process::abort()
}

/// Prints a line, with this process's rank if it has one.
pub fn report(text: Arguments) {
    // SAFETY: the communicator exists.
    match has_world().then(|| ask(|out| unsafe { PMPI_Comm_rank(COMM_WORLD, out) })) {
        Some(Ok(rank)) => say(format_args!("rank {rank}: {text}")),
        _ => say(text),
    }
}

/// Ends the process where MPI cannot be asked to.
pub fn stop(reason: Arguments) -> ! {
    say(reason);
    std::process::exit(1)
}

/// One write, so that the lines of different ranks stay whole.
fn say(text: Arguments) {
    use std::io::Write;
    _ = std::io::stderr().write_all(format!("onesided: {text}\n").as_bytes());
}

/// Appends as much of `text` as fits to a C string of `*len` bytes in a buffer of `capacity`.
///
/// # Safety
/// The buffer has that capacity.
pub unsafe fn append(buffer: *mut c_char, len: &mut c_int, capacity: c_int, text: &[u8]) {
    let added = text.len().min((capacity - 1 - *len).max(0) as usize);
    // SAFETY: `added` leaves room for the NUL.
    unsafe {
        let end = buffer.add(*len as usize);
        end.copy_from_nonoverlapping(text.as_ptr().cast(), added);
        end.add(added).write(0);
    }
    *len += added as c_int;
}

export! {
    // The shim returns plain classes, which programs compare with; this gives them the cause too.
    fn MPI_Error_string(code: c_int, string: *mut c_char, len: *mut c_int) -> c_int {
        let outcome = displaced!(PMPI_Error_string(code, string, len));
        _ = LATEST.try_with(|latest| {
            let (class, text) = &*latest.borrow();
            if outcome == MPI_SUCCESS && code != MPI_SUCCESS && code == *class {
                let note = format!(" (onesided's latest: {text})");
                append(string, &mut *len, MPI_MAX_ERROR_STRING, note.as_bytes());
            }
        });
        outcome
    }
}
