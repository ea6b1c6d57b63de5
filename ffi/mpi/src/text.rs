//! Text for the program's buffers.

use std::ffi::{c_char, c_int};

use crate::blame::LATEST;
use crate::entry::export;
use crate::host::host;
use crate::host::sys::*;

/// Appends as much of `text` as fits to a C string of `*len` bytes in a buffer of `capacity`.
///
/// # Safety
/// The buffer has that capacity.
pub unsafe fn append(buffer: *mut c_char, len: &mut c_int, capacity: c_int, text: &[u8]) {
    let added = text.len().min((capacity - 1 - *len).max(0) as usize);
    // SAFETY: `added` leaves room for the NUL.
    unsafe {
        let end = buffer.add(*len as usize);
        end.copy_from_nonoverlapping(text.as_ptr().cast(), added);
        end.add(added).write(0);
    }
    *len += added as c_int;
}

export! {
    // The shim returns plain classes, which programs compare with; this gives them the cause too.
    fn MPI_Error_string(code: c_int, string: *mut c_char, len: *mut c_int) -> c_int {
        let outcome = host!(PMPI_Error_string(code, string, len));
        _ = LATEST.try_with(|latest| {
            let (class, text) = &*latest.borrow();
            if outcome == MPI_SUCCESS && code != MPI_SUCCESS && code == *class {
                let note = format!(" (onesided's latest: {text})");
                append(string, &mut *len, MPI_MAX_ERROR_STRING, note.as_bytes());
            }
        });
        outcome
    }
}
