//! Refuses to run in any MPI but the one whose `mpi.h` the shim was compiled with.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use crate::failure::stop;

#[cfg(open_mpi)]
const BUILT_FOR: (&str, c_int) = ("Open MPI", super::sys::OMPI_MAJOR_VERSION);
#[cfg(mpich)]
const BUILT_FOR: (&str, c_int) = ("MPICH", super::sys::MPICH_NUMVERSION / 10_000_000);

/// More than any MPI's `MPI_MAX_LIBRARY_VERSION_STRING`.
const VERSION_BYTES: usize = 64 * 1024;

/// Stops the program if it has loaded another MPI.
///
/// The shim brings its own MPI library along, so the program's may be any loaded object.
pub fn verify() {
    let (name, major) = BUILT_FOR;
    let mut versions = loaded_objects().into_iter().filter_map(|path| version_of(&path));
    if let Some(other) =
        versions.find(|text| !text.starts_with(name) || first_number(text) != Some(major))
    {
        stop(format_args!(
            "this shim was built for {name} {major}, but the program runs on \"{other}\"; \
             build one for it with `make shim MPICC=<its mpicc>`"
        ));
    }
}

fn first_number(text: &str) -> Option<c_int> {
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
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

/// The name and version of the MPI that a loaded object is, or depends on.
fn version_of(path: &CStr) -> Option<String> {
    type GetVersion = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;
    let mut text = vec![0u8; VERSION_BYTES];
    // SAFETY: the object is loaded already, and the call has this type in every MPI and may
    // precede MPI_Init.
    unsafe {
        let object = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if object.is_null() {
            return None;
        }
        let symbol = libc::dlsym(object, c"PMPI_Get_library_version".as_ptr());
        libc::dlclose(object);
        std::mem::transmute::<*mut c_void, Option<GetVersion>>(symbol)?(
            text.as_mut_ptr().cast(),
            &mut 0,
        );
    }
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
    let words: Vec<_> = text.split([',', '\n']).next()?.split_whitespace().collect();
    Some(words.join(" "))
}
