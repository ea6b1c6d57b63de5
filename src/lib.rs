//! One-sided communication (RMA) over UCX, modelled on MPI windows.

mod data;
mod error;

pub use error::{Error, ErrorKind, Result};
