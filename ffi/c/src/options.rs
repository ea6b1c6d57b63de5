//! Option structs that can grow: each begins with its own size, and zero is every field's default.

use std::time::Duration;
use std::{ptr, slice};

use onesided::Result;
use onesided::raw::Wait;

use crate::codes::{onesided_hints, onesided_wait_mode, wait_mode_from};
use crate::status::bad_argument;

/// Options of one wait. A null pointer stands for the defaults.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct onesided_wait_options {
    /// `sizeof(onesided_wait_options)`.
    pub struct_size: usize,
    /// Nanoseconds after which the wait fails with `ONESIDED_ERR_TIMEOUT`; 0 for the setting
    /// `ONESIDED_TIMEOUT`.
    pub timeout_ns: u64,
    /// How to wait.
    pub mode: onesided_wait_mode,
    /// Zero.
    pub reserved: u32,
}

/// Options of a new window. A null pointer stands for the defaults.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct onesided_window_options {
    /// `sizeof(onesided_window_options)`.
    pub struct_size: usize,
    /// Bytes per displacement in this rank's memory; 0 means 1.
    pub unit: usize,
    /// How the window will be used.
    pub hints: onesided_hints,
    /// Zero.
    pub reserved: u32,
}

/// Options of a new batch. A null pointer stands for the defaults.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct onesided_batch_options {
    /// `sizeof(onesided_batch_options)`.
    pub struct_size: usize,
    /// Bytes per step in the offsets and lengths of the entries; 0 means 1.
    pub unit: usize,
    /// How many entries are handed to the network together; 0 lets the runtime choose.
    pub post_size: usize,
    /// The length of every entry, in place of the array `lengths`; 0 leaves it to that.
    pub length: usize,
}

/// Reads options that may come from an older header, and so be shorter, or from a newer one.
///
/// # Safety
/// `T` holds only integers and starts with its size; `options` is null or has that many bytes.
pub(crate) unsafe fn read<T: Default>(options: *const T) -> Result<T> {
    const PLAUSIBLE: std::ops::RangeInclusive<usize> = size_of::<usize>()..=4096;
    let mut known = T::default();
    // SAFETY: this function's contract.
    let Some(&size) = (unsafe { options.cast::<usize>().as_ref() }) else { return Ok(known) };
    if !PLAUSIBLE.contains(&size) {
        return Err(bad_argument(format_args!(
            "`options->struct_size` is {size}; set it to the size of the struct"
        )));
    }
    // SAFETY: this function's contract.
    let given = unsafe { slice::from_raw_parts(options.cast::<u8>(), size) };
    let (common, newer) = given.split_at(size.min(size_of::<T>()));
    if newer.iter().any(|&byte| byte != 0) {
        return Err(bad_argument("`options` sets a field that this version of the library lacks"));
    }
    // SAFETY: `common` fits in a `T`, for which any bytes are valid.
    unsafe { ptr::copy_nonoverlapping(common.as_ptr(), (&raw mut known).cast(), common.len()) };
    Ok(known)
}

/// Keeps what would be padding free for a later field.
pub(crate) fn check_reserved(reserved: u32) -> Result<()> {
    if reserved == 0 { Ok(()) } else { Err(bad_argument("`options->reserved` must be zero")) }
}

/// # Safety
/// As [`read`].
pub(crate) unsafe fn wait_from(options: *const onesided_wait_options) -> Result<Wait> {
    // SAFETY: this function's contract.
    let options = unsafe { read(options) }?;
    check_reserved(options.reserved)?;
    let mut wait = Wait::new();
    if let Some(mode) = wait_mode_from(options.mode)? {
        wait = wait.mode(mode);
    }
    if options.timeout_ns != 0 {
        wait = wait.timeout(Duration::from_nanos(options.timeout_ns));
    }
    Ok(wait)
}
