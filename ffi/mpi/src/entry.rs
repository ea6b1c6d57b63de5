//! The boundary with C: how the shim's functions are exported, and how they take pointers.

use crate::failure::{Result, failure};

/// Exports each function as `MPI_*` and as `PMPI_*`, which is what Fortran bindings call.
///
/// The body is an unsafe context that gives a [`Result`]. A failure goes to the error handler of
/// the [`Blame`](crate::blame::Blame) in the attribute.
macro_rules! entry {
    ($(
        $(#[cfg($condition:meta)])?
        #[blame($blame:expr)]
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block
    )*) => {$(
        $(#[cfg($condition)])?
        $crate::entry::export! {
            fn $name($($argument: $type),*) -> std::ffi::c_int {
                match $crate::entry::attempt(#[inline(always)] || $body) {
                    Ok(()) => $crate::host::sys::MPI_SUCCESS,
                    Err(failure) => failure.raise(stringify!($name), $blame),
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

            // Each name has a copy, since one more jump would show in a small operation.
            #[inline(always)]
            #[allow(unused_unsafe, clippy::too_many_arguments)]
            unsafe fn own($($argument: $type),*) -> $returns {
                // SAFETY: the program keeps to what the MPI standard asks of this call.
                unsafe { $body }
            }

            #[unsafe(export_name = concat!("P", stringify!($name)))]
            #[inline(never)]
            unsafe extern "C" fn twin($($argument: $type),*) -> $returns {
                // SAFETY: the same contract.
                unsafe { own($($argument),*) }
            }

            $crate::entry::through_tool! {
                "", stringify!($name), ["P"], own($($argument: $type),*) -> $returns
            }
        };
    )*};
}

/// Exports a name that leads to the shim's `own` function, by way of any PMPI tool that is loaded
/// behind the shim. The brackets list what MPI's own twins of that name have in place of `start`.
macro_rules! through_tool {
    ($start:literal, $name:expr, [$($prefix:literal),+], $own:ident($($argument:ident: $type:ty),*) -> $returns:ty) => {
        const _: () = {
            use std::ffi::c_void;
            use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
            use $crate::host::library::{c_name, tool};

            type Function = unsafe extern "C" fn($($type),*) -> $returns;
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(first_call as Function as _);

            unsafe extern "C" fn first_call($($argument: $type),*) -> $returns {
                let tool = tool(c_name!($start, $name), &[$(c_name!($prefix, $name)),+]);
                NEXT.store(tool.unwrap_or_default(), Relaxed);
                // SAFETY: the same contract.
                unsafe { exported($($argument),*) }
            }

            #[unsafe(export_name = concat!($start, $name))]
            unsafe extern "C" fn exported($($argument: $type),*) -> $returns {
                // SAFETY: the same contract.
                unsafe {
                    if NEXT.load(Relaxed).is_null() { $own($($argument),*) } else { forward($($argument),*) }
                }
            }

            #[cold]
            #[inline(never)]
            unsafe extern "C" fn forward($($argument: $type),*) -> $returns {
                // SAFETY: each function that is stored there has this type and contract.
                unsafe {
                    match std::mem::transmute::<*mut c_void, Option<Function>>(NEXT.load(Relaxed)) {
                        Some(tool) => tool($($argument),*),
                        None => exported($($argument),*),
                    }
                }
            }
        };
    };
}

pub(crate) use {entry, export, through_tool};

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
