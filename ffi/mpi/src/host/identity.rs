//! Refuses to run in any MPI but the one whose `mpi.h` the shim was compiled with.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::LazyLock;

use crate::failure::stop;

#[path = "../../../../src/bin/onesided/run/identity.rs"]
mod library;

#[cfg(open_mpi)]
const BUILT_FOR: (&str, c_int) = ("openmpi", super::sys::OMPI_MAJOR_VERSION);
#[cfg(mpich)]
const BUILT_FOR: (&str, c_int) = ("mpich", super::sys::MPICH_NUMVERSION / 10_000_000);
#[cfg(standard_abi)]
const BUILT_FOR: (&str, c_int) = ("abi", super::sys::MPI_ABI_VERSION);

/// The shim brings its own MPI library along, so the program's may be any loaded object.
static LOADED: LazyLock<Vec<library::Mpi>> =
    LazyLock::new(|| loaded_objects().iter().filter_map(|path| mpi_of(path)).collect());

/// Stops the program if it has loaded another MPI.
pub fn verify() {
    let name = format!("{}-{}", BUILT_FOR.0, BUILT_FOR.1);
    if let Some(other) = LOADED.iter().find(|mpi| mpi.shim.as_ref() != Some(&name)) {
        stop(format_args!(
            "this shim was built for {name}, but the program runs on \"{}\"; \
             choose another with `onesided run --shim {}`, or build one with \
             `make shim MPICC=<its mpicc>`",
            other.description,
            other.shim.as_deref().unwrap_or("NAME")
        ));
    }
}

/// Under the standard ABI, only the library can tell.
pub fn is_open_mpi() -> bool {
    cfg!(open_mpi) || LOADED.iter().any(|mpi| mpi.description.starts_with("Open MPI"))
}

fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn note(
        object: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the vector below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `note` takes its last argument for this vector.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

fn mpi_of(path: &CStr) -> Option<library::Mpi> {
    // SAFETY: the object is loaded already, and its handle is used only while it is open.
    unsafe {
        let object = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if object.is_null() {
            return None;
        }
        let mpi = library::of(object);
        libc::dlclose(object);
        mpi
    }
}
