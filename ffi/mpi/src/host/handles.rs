//! The host's predefined handles, and handles as numbers.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use super::library;
use super::sys::*;

pub static HANDLES: LazyLock<Handles> = LazyLock::new(|| {
    unsafe extern "C" fn find(name: *const c_char) -> *mut c_void {
        // SAFETY: handles.c passes string literals.
        library::find(unsafe { CStr::from_ptr(name) })
    }
    // SAFETY: it only calls `find`.
    unsafe { onesided_handles(Some(find)) }
});

// SAFETY: a handle is a name, which any thread may pass to the host.
unsafe impl Send for Handles {}
// SAFETY: the same.
unsafe impl Sync for Handles {}

/// The predefined datatypes that this host was built with.
pub fn predefined() -> impl Iterator<Item = Predefined> {
    let exists = |handle: MPI_Datatype| handle.bits() != 0 && handle != HANDLES.datatype_null;
    HANDLES.predefined.into_iter().filter(move |each| exists(each.handle))
}

/// The size and extent of a basic datatype of MPICH's, which its handle holds. Asking the host would
/// be an error for a type that only other members of the family have.
pub fn size_in_handle(handle: MPI_Datatype) -> Option<usize> {
    (cfg!(mpich) && handle.bits() >> 24 == 0x4c).then(|| handle.bits() >> 8 & 0xff)
}

/// The handle of a window as Fortran sees it.
pub fn to_fortran(win: MPI_Win) -> MPI_Fint {
    if cfg!(open_mpi) && win == HANDLES.win_null { 0 } else { win.bits() as MPI_Fint }
}

pub fn from_fortran(win: MPI_Fint) -> MPI_Win {
    if cfg!(open_mpi) && win == 0 { HANDLES.win_null } else { MPI_Win::from_bits(win.bits()) }
}

/// A handle of either host: a pointer in Open MPI, an integer in MPICH.
pub trait Handle: Copy {
    fn bits(self) -> usize;
    fn from_bits(bits: usize) -> Self;
}

impl<T> Handle for *mut T {
    fn bits(self) -> usize {
        self as usize
    }

    fn from_bits(bits: usize) -> Self {
        bits as Self
    }
}

impl Handle for c_int {
    fn bits(self) -> usize {
        self as u32 as usize
    }

    fn from_bits(bits: usize) -> Self {
        bits as Self
    }
}
