//! The MPI library under the shim.

pub mod handles;
pub mod identity;
pub mod progress;
pub mod unmappings;

/// The host's `mpi.h`.
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, dead_code, clippy::all)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/mpi.rs"));

    /// Open MPI has only a macro for it, and the standard ABI nothing.
    #[cfg(not(mpich))]
    pub type MPI_Fint = std::ffi::c_int;
}

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::failure::{Failure, Result, stop};

/// Turns the code that a host call returned into a result.
#[inline(always)]
pub fn check(code: c_int) -> Result {
    if code == sys::MPI_SUCCESS { Ok(()) } else { Err(Failure::already_raised(code)) }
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
    let (begun, ended) =
        unsafe { (ask(|flag| sys::PMPI_Initialized(flag)), ask(|flag| sys::PMPI_Finalized(flag))) };
    matches!((begun, ended), (Ok(1..), Ok(0)))
}

/// The value of a key in an info object, which may be `MPI_INFO_NULL`.
pub fn info_value(info: sys::MPI_Info, key: &CStr) -> Result<Option<CString>> {
    if info == handles::INFO_NULL {
        return Ok(None);
    }
    let mut value = [0; sys::MPI_MAX_INFO_VAL as usize + 1];
    // SAFETY: the buffer has room for that many characters and the NUL that the host adds.
    unsafe {
        let found = ask(|flag| {
            sys::PMPI_Info_get(info, key.as_ptr(), sys::MPI_MAX_INFO_VAL, value.as_mut_ptr(), flag)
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
    sys::MPI_SUCCESS
}

/// The host's definition of a function that the shim defines too.
pub struct Displaced {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Displaced {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline(always)]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.look_up() } else { address }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let name = CStr::from_bytes_with_nul(self.name.as_bytes()).expect("the name ends in a NUL");
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        if address.is_null() {
            stop(format_args!(
                "no library after the shim defines {name:?}; link the shim before MPI"
            ));
        }
        self.address.store(address, Relaxed);
        address
    }
}

/// Calls the host's own version of a function that the shim takes over. Unsafe, as that call is.
macro_rules! displaced {
    (@infer $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {{
        static HOST: $crate::host::Displaced =
            $crate::host::Displaced::new(concat!(stringify!($name), "\0"));
        let declared: unsafe extern "C" fn($(displaced!(@infer $argument)),*) -> _ =
            $crate::host::sys::$name;
        $crate::host::typed_like(declared, HOST.address())($($argument),*)
    }};
}
pub(crate) use displaced;

/// # Safety
/// `F` is a function pointer, and `address` is a function of that type.
#[inline(always)]
pub unsafe fn typed_like<F>(_declared: F, address: *mut c_void) -> F {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}
