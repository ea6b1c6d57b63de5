//! Asks an MPI library what it is. The shim compiles this file too, so that both agree.

use std::ffi::{CStr, c_int};

use libloading::os::unix::Library;

/// More than any MPI's `MPI_MAX_LIBRARY_VERSION_STRING`.
const VERSION_BYTES: usize = 64 * 1024;

/// The MPIs that some shim fits.
pub const KNOWN: &str = "Open MPI 4 and 5, MPICH 3 to 5, Intel MPI, MVAPICH, Cray MPICH, \
                         and the standard ABI of MPI 5";

pub struct Mpi {
    /// The name of the shim that fits it, such as `openmpi-5`, if one can.
    pub shim: Option<String>,
    /// In its own words.
    pub description: String,
}

/// The MPI that a loaded library is, or depends on.
pub fn of(library: &Library) -> Option<Mpi> {
    type GetVersion<T> = unsafe extern "C" fn(*mut T, *mut c_int) -> c_int;
    let (mut text, mut abi) = (vec![0u8; VERSION_BYTES], -1);
    // SAFETY: the calls have these types in every MPI, and may precede MPI_Init.
    unsafe {
        let get_text = library.get::<GetVersion<u8>>(b"PMPI_Get_library_version").ok()?;
        get_text(text.as_mut_ptr(), &mut 0);
        if let Ok(get_abi) = library.get::<GetVersion<c_int>>(b"PMPI_Abi_get_version") {
            get_abi(&mut abi, &mut 0);
        }
    }
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
    let words: Vec<_> = text.split([',', '\n']).next()?.split_whitespace().collect();
    let description = words.join(" ");
    if abi > 0 {
        let description = format!("{description}, by the standard ABI");
        return Some(Mpi { shim: (abi == 1).then(|| "abi-1".into()), description });
    }
    let major = description.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    let shim = match (&words[..], major) {
        (["Open", "MPI", ..], Some(major @ ("4" | "5"))) => Some(format!("openmpi-{major}")),
        (["MPICH", ..], Some("3" | "4" | "5"))
        | (["Intel(R)", "MPI", ..] | ["MVAPICH" | "MVAPICH2", ..], _)
        | (["MPI", "VERSION", ":", "CRAY", "MPICH", ..], _) => Some("mpich".into()),
        _ => None,
    };
    Some(Mpi { shim, description })
}
