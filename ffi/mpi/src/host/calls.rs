//! Small questions to the host.

use std::ffi::{CStr, CString, c_int, c_void};

use super::handles::HANDLES;
use super::library::host;
use super::sys::*;
use crate::failure::{Failure, Result};

/// Turns the code that a host call returned into a result.
#[inline(always)]
pub fn check(code: c_int) -> Result {
    if code == MPI_SUCCESS { Ok(()) } else { Err(Failure::already_raised(code)) }
}

/// Makes a host call whose last argument receives its answer.
#[inline(always)]
pub fn ask<T: Copy>(call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
    let mut answer = std::mem::MaybeUninit::zeroed();
    check(call(answer.as_mut_ptr()))?;
    // SAFETY: MPI answers with numbers and handles, for which any bits are valid.
    Ok(unsafe { answer.assume_init() })
}

/// Whether `MPI_COMM_WORLD` exists, which it does not in a program that uses sessions alone.
pub fn has_world() -> bool {
    // SAFETY: both calls are allowed at any time.
    let (begun, ended) = unsafe {
        (ask(|flag| host!(PMPI_Initialized(flag))), ask(|flag| host!(PMPI_Finalized(flag))))
    };
    matches!((begun, ended), (Ok(1..), Ok(0)))
}

/// This process's rank in a communicator.
pub fn rank_in(comm: MPI_Comm) -> Result<usize> {
    // SAFETY: the host checks the handle.
    Ok(ask(|out| unsafe { host!(PMPI_Comm_rank(comm, out)) })? as usize)
}

/// The value of a key in an info object, which may be `MPI_INFO_NULL`.
pub fn info_value(info: MPI_Info, key: &CStr) -> Result<Option<CString>> {
    if info == HANDLES.info_null {
        return Ok(None);
    }
    let mut value = [0; MPI_MAX_INFO_VAL as usize + 1];
    // SAFETY: the buffer has room for that many characters and the NUL that the host adds.
    unsafe {
        let found = ask(|flag| {
            host!(PMPI_Info_get(info, key.as_ptr(), MPI_MAX_INFO_VAL, value.as_mut_ptr(), flag))
        })?;
        Ok((found != 0).then(|| CStr::from_ptr(value.as_ptr()).into()))
    }
}

/// The copy callback of an attribute that a duplicate of its object does not inherit.
pub unsafe extern "C" fn never_copy<Object>(
    _: Object,
    _keyval: c_int,
    _state: *mut c_void,
    _value: *mut c_void,
    _copy: *mut c_void,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: the host passes a flag.
    unsafe { copied.write(0) };
    MPI_SUCCESS
}
