//! One-sided communication (RMA) over UCX, modelled on MPI windows.

mod error;

pub use error::{Error, ErrorKind, Result};
