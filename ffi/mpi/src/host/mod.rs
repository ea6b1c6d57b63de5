//! The MPI library under the shim.

mod calls;
mod handles;
pub mod library;
pub mod progress;
pub mod sys;
pub mod unmappings;
pub mod watched;

pub use calls::{ask, check, has_world, info_value, never_copy, rank_in};
pub use handles::{HANDLES, Handle, from_fortran, predefined, size_in_handle, to_fortran};
pub(crate) use library::host;
