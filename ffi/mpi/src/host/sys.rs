//! The host's `mpi.h`, and `handles.h`. Of its functions, only the types are of use.

#![allow(nonstandard_style, dead_code, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/mpi.rs"));

/// Open MPI has only a macro for it, and the standard ABI nothing.
#[cfg(not(mpich))]
pub type MPI_Fint = std::ffi::c_int;
