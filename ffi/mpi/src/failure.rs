//! Failures, and their MPI error classes.

use std::ffi::c_int;
use std::fmt::Arguments;

use onesided::{Error, ErrorKind};

use crate::host::sys::*;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Boxed, so that a result on the fast path is one register.
#[derive(Clone)]
pub struct Failure(pub Box<Detail>);

#[derive(Clone)]
pub struct Detail {
    pub code: c_int,
    /// None if a handler has seen the failure already.
    pub cause: Option<String>,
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

    /// As the cause for which this rank refuses a collective call, which the others are told.
    pub fn for_peers(&self) -> Error {
        let cause = self.0.cause.as_deref().unwrap_or("the host MPI refused an argument");
        Error::new(ErrorKind::Argument, cause)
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
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Rank => MPI_ERR_RANK,
            ErrorKind::Range => MPI_ERR_RMA_RANGE,
            ErrorKind::Epoch => MPI_ERR_RMA_SYNC,
            ErrorKind::Type | ErrorKind::Layout => MPI_ERR_TYPE,
            ErrorKind::Op => MPI_ERR_OP,
            ErrorKind::Attach => MPI_ERR_RMA_ATTACH,
            ErrorKind::WindowKind => MPI_ERR_RMA_FLAVOR,
            ErrorKind::Argument => MPI_ERR_ARG,
            ErrorKind::Resource => MPI_ERR_NO_MEM,
            ErrorKind::Protocol => MPI_ERR_INTERN,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, format_args!("{error}"))
    }
}

/// Ends the process where MPI cannot be asked to.
pub fn stop(reason: Arguments) -> ! {
    say(reason);
    std::process::exit(1)
}

/// One write, so that the lines of different ranks stay whole.
pub fn say(text: Arguments) {
    use std::io::Write;
    _ = std::io::stderr().write_all(format!("onesided: {text}\n").as_bytes());
}
