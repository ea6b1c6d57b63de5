//! One-sided communication (RMA) over UCX, modelled on MPI windows.

mod bootstrap;
mod config;
mod data;
mod error;
mod link;
mod memory;
mod progress;
mod protocol;
#[doc(hidden)]
pub mod raw;
mod route;
mod stats;
mod sync;
mod target;
mod ucx;

pub use config::{Completion, Config, Progress, Route, Settings, WaitMode};
pub use error::{Error, ErrorKind, Result};
