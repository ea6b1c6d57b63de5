//! Passes on to UCX the unmappings that Open MPI's memory hooks hear of.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

use ucx_sys::Unmapped;

use super::library::find;

/// `OPAL_MEMORY_FREE_SUPPORT` and `OPAL_MEMORY_MUNMAP_SUPPORT`.
const HEARS_ALL: c_int = 3;

type Release = unsafe extern "C" fn(*mut c_void, usize, *mut c_void, bool);

/// Comes before UCX is loaded.
pub fn share() {
    // SAFETY: Open MPI reports until it is finalized, after which the shim posts no operation.
    unsafe { ucx_sys::share_memory_hooks(subscribe) }
}

/// These functions are not in `mpi.h`, and other hosts have none like them.
fn subscribe(unmapped: Unmapped) -> bool {
    unsafe extern "C" fn release(base: *mut c_void, len: usize, unmapped: *mut c_void, _: bool) {
        // SAFETY: this is the function that was registered below.
        unsafe { transmute::<*mut c_void, Unmapped>(unmapped)(base, len) }
    }
    // SAFETY: the types are those of opal/memoryhooks/memory.h.
    unsafe {
        let support: Option<unsafe extern "C" fn() -> c_int> =
            transmute(find(c"opal_mem_hooks_support_level"));
        let register: Option<unsafe extern "C" fn(Release, *mut c_void) -> c_int> =
            transmute(find(c"opal_mem_hooks_register_release"));
        support.is_some_and(|support| support() & HEARS_ALL == HEARS_ALL)
            && register.is_some_and(|register| register(release, unmapped as *mut c_void) == 0)
    }
}
