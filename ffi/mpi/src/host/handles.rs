//! The host's predefined handles, as `handles.c` defines them, and handles as numbers.

use std::ffi::c_int;

use super::sys::*;

macro_rules! constants {
    ($($name:ident: $type:ty,)*) => {
        unsafe extern "C" {
            $(#[link_name = concat!("onesided_", stringify!($name))] pub safe static $name: $type;)*
        }
    };
}

constants! {
    COMM_NULL: MPI_Comm,
    COMM_SELF: MPI_Comm,
    COMM_WORLD: MPI_Comm,
    BYTE: MPI_Datatype,
    DATATYPE_NULL: MPI_Datatype,
    INT64_T: MPI_Datatype,
    ERRORS_ABORT: MPI_Errhandler,
    ERRORS_ARE_FATAL: MPI_Errhandler,
    ERRORS_RETURN: MPI_Errhandler,
    ERRHANDLER_NULL: MPI_Errhandler,
    GROUP_EMPTY: MPI_Group,
    GROUP_NULL: MPI_Group,
    INFO_NULL: MPI_Info,
    MAX: MPI_Op,
    REQUEST_NULL: MPI_Request,
    STATUS_IGNORE: *mut MPI_Status,
    WIN_NULL: MPI_Win,
    LONG_DOUBLE_DIGITS: c_int,
    OPS: [MPI_Op; 14],
    PREDEFINED: *const Predefined,
    PREDEFINED_COUNT: usize,
}

#[cfg(sessions)]
constants! {
    SESSION_NULL: MPI_Session,
}

#[cfg(async_hook)]
constants! {
    STREAM_NULL: MPIX_Stream,
}

/// What a predefined datatype holds, whatever its size.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "handles.c makes these values")]
pub enum Family {
    Signed,
    Unsigned,
    Boolean,
    Real,
    LongReal,
    Complex,
    LongComplex,
    IntegerIndex,
    RealIndex,
    RealPair,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Predefined {
    pub handle: MPI_Datatype,
    pub family: Family,
}

/// The predefined datatypes that this host was built with.
pub fn predefined() -> impl Iterator<Item = Predefined> + Clone {
    // SAFETY: handles.c defines the array and its length together.
    let all = unsafe { std::slice::from_raw_parts(PREDEFINED, PREDEFINED_COUNT) };
    all.iter().copied().filter(|each| each.handle != DATATYPE_NULL)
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
