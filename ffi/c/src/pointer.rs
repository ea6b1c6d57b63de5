//! Checks on the pointers that C passes. Errors name the parameter as the header does.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

use onesided::{Error, Result};

use crate::status::{bad_argument, boundary, onesided_status};

/// No buffer has more bytes, so a larger count has overflowed or was negative.
const LARGEST: usize = 1 << 47;

#[cold]
#[inline(never)]
pub(crate) fn null(name: &str) -> Error {
    bad_argument(format_args!("`{name}` is a null pointer"))
}

#[inline(always)]
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| null(name))
}

/// One of the runtime's objects, as C has it.
pub(crate) trait Handle {
    /// What the header calls such a parameter.
    const NAME: &str;
    type Raw;

    fn raw(&self) -> &Self::Raw;
}

macro_rules! handle {
    ($handle:ty, $raw:ty, $name:literal) => {
        impl $crate::pointer::Handle for $handle {
            const NAME: &str = $name;
            type Raw = $raw;

            #[inline(always)]
            fn raw(&self) -> &$raw {
                &self.0
            }
        }
    };
}
pub(crate) use handle;

/// Runs the body of an exported function on the object behind its handle.
#[inline(always)]
pub(crate) fn with<H: Handle>(
    handle: Option<&H>,
    body: impl FnOnce(&H::Raw) -> Result<()>,
) -> onesided_status {
    boundary(
        #[inline(always)]
        || body(required(handle, H::NAME)?.raw()),
    )
}

/// Stores a result that the caller has to ask for.
pub(crate) fn store<T>(output: Option<&mut T>, name: &str, value: T) -> Result<()> {
    required(output, name).map(|output| *output = value)
}

/// Stores a result that the caller is free not to ask for.
#[inline(always)]
pub(crate) fn offer<T: Copy>(output: Option<&mut T>, value: T) {
    if let Some(output) = output {
        *output = value;
    }
}

/// Stores a new handle, or null if it cannot be made.
pub(crate) fn hand_out<T>(
    output: Option<&mut *mut T>,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let output = required(output, name)?;
    *output = ptr::null_mut();
    *output = Box::into_raw(Box::new(make()?));
    Ok(())
}

/// Frees a handle once its collective last call has succeeded.
///
/// # Safety
/// `handle` is null or came from [`hand_out`].
pub(crate) unsafe fn retire<T>(
    handle: *mut T,
    name: &str,
    last_call: impl FnOnce(&T) -> Result<()>,
) -> Result<()> {
    // SAFETY: a live box, by this function's contract.
    unsafe {
        last_call(required(handle.as_ref(), name)?)?;
        drop(Box::from_raw(handle));
    }
    Ok(())
}

/// Refuses what cannot be an array of `count` items, and gives an empty one a valid address.
fn array_start<T>(items: *const T, count: usize, name: &str) -> Result<*mut T> {
    match count {
        0 => Ok(ptr::dangling_mut()),
        _ if items.is_null() => Err(null(name)),
        _ if count.saturating_mul(size_of::<T>()) > LARGEST => {
            Err(bad_argument(format_args!("`{name}` cannot have {count} items")))
        }
        _ => Ok(items.cast_mut()),
    }
}

/// # Safety
/// `items` is null or points at `count` items.
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: this function's contract.
    Ok(unsafe { slice::from_raw_parts(array_start(items, count, name)?, count) })
}

/// # Safety
/// As [`array`], and nothing else uses the items meanwhile.
pub(crate) unsafe fn array_mut<'a, T>(
    items: *mut T,
    count: usize,
    name: &str,
) -> Result<&'a mut [T]> {
    // SAFETY: this function's contract.
    Ok(unsafe { slice::from_raw_parts_mut(array_start(items, count, name)?, count) })
}

/// As [`array`], but a copy if the items overlap the `len` bytes at `output`.
///
/// # Safety
/// As [`array`].
pub(crate) unsafe fn input<'a, T: Clone>(
    (items, count): (*const T, usize),
    name: &str,
    (output, len): (*mut c_void, usize),
) -> Result<Cow<'a, [T]>> {
    // SAFETY: this function's contract.
    let items = unsafe { array(items, count, name) }?;
    let (start, end) = (items.as_ptr().addr(), items.as_ptr_range().end.addr());
    let overlaps = start.max(output.addr()) < end.min(output.addr().saturating_add(len));
    Ok(if overlaps { items.to_vec().into() } else { items.into() })
}

/// # Safety
/// `string` is null or ends in a NUL.
pub(crate) unsafe fn text<'a>(string: *const c_char, name: &str) -> Result<Cow<'a, str>> {
    if string.is_null() {
        return Err(null(name));
    }
    // SAFETY: this function's contract.
    Ok(unsafe { CStr::from_ptr(string) }.to_string_lossy())
}
