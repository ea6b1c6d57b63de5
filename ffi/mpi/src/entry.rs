//! The boundary with C: how the shim's functions are exported, and how they take pointers.

use crate::failure::{Result, failure};

/// Exports each function as `MPI_*` and as `PMPI_*`, which is what Fortran bindings call.
///
/// The body is an unsafe context that gives a [`Result`]. A failure goes to the error handler of
/// the [`Blame`](crate::failure::Blame) in the attribute.
macro_rules! entry {
    ($(
        $(#[cfg($condition:meta)])?
        #[blame($($blame:tt)+)]
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block
    )*) => {$(
        $(#[cfg($condition)])?
        $crate::entry::export! {
            fn $name($($argument: $type),*) -> std::ffi::c_int {
                match $crate::entry::attempt(#[inline(always)] || $body) {
                    Ok(()) => $crate::host::sys::MPI_SUCCESS,
                    Err(failure) => {
                        failure.raise(stringify!($name), $crate::failure::Blame::$($blame)+)
                    }
                }
            }
        }
    )*};
}

/// Exports each function under both of its names, and checks its type against `mpi.h`.
macro_rules! export {
    ($(
        $(#[cfg($condition:meta)])?
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $returns:ty $body:block
    )*) => {$(
        $(#[cfg($condition)])?
        const _: () = {
            const _: unsafe extern "C" fn($($type),*) -> $returns = $crate::host::sys::$name;

            #[unsafe(no_mangle)]
            #[inline(never)]
            #[allow(unused_unsafe)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $returns {
                // SAFETY: the program keeps to what the MPI standard asks of this call.
                unsafe { $body }
            }

            #[unsafe(export_name = concat!("P", stringify!($name)))]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $returns {
                // SAFETY: the same contract.
                unsafe { $name($($argument),*) }
            }
        };
    )*};
}

pub(crate) use {entry, export};

/// Gives the `?` in a body a place to return to.
#[inline(always)]
pub fn attempt(body: impl FnOnce() -> Result) -> Result {
    body()
}

/// What an argument points to, or `MPI_ERR_ARG`.
///
/// # Safety
/// The pointer is null, or valid for as long as the reference is used.
#[inline(always)]
pub unsafe fn place<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| failure!(ARG, "{name} is a null pointer"))
}

/// [`place`], named after the argument.
macro_rules! at {
    ($pointer:ident) => {
        $crate::entry::place($pointer, stringify!($pointer))?
    };
}
pub(crate) use at;
