//! Asks the dynamic loader what is in the process.

use std::ffi::{CStr, CString, c_int, c_void};

use libc::dl_phdr_info;

type Visit<'a> = &'a mut dyn FnMut(&CStr, &dl_phdr_info);

/// Visits each loaded file, with its path, in the order of loading.
pub fn each_library(mut visit: Visit) {
    unsafe extern "C" fn step(library: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded library, and passes the closure from below on.
        unsafe { (*visit.cast::<Visit>())(CStr::from_ptr((*library).dlpi_name), &*library) };
        0
    }
    // SAFETY: the closure outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// The loaded file that holds an address.
pub fn file_of(address: usize) -> Option<CString> {
    // SAFETY: `Dl_info` is plain data, and on success names a file.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname).into())
    }
}
