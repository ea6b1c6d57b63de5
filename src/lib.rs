//! One-sided communication (RMA) over UCX, modelled on MPI windows.

mod bootstrap;
mod config;
mod data;
mod error;
mod ucx;

pub use config::{Completion, Config, Progress, Route, Settings, WaitMode};
pub use error::{Error, ErrorKind, Result};
