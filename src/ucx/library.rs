//! The process's one UCX, and its status codes as errors.

use std::ffi::CStr;
use std::fmt::Display;

use once_cell::sync::OnceCell;
pub(crate) use ucx_sys::Loaded as Library;
use ucx_sys::{OLDEST_VERSION, UCS_ERR_NO_MEMORY, UCS_OK, Ucp, ucs_status_t};

use super::descriptors;
use crate::error::error;
use crate::{Error, ErrorKind, Result};

/// Loads UCX on first use.
pub(super) fn library() -> Result<&'static Library> {
    static LIBRARY: OnceCell<Library> = OnceCell::new();
    LIBRARY.get_or_try_init(|| {
        let (major, minor) = OLDEST_VERSION;
        let library = ucx_sys::load().map_err(|cause| {
            error!(
                Transport,
                "cannot load UCX: {cause}; install UCX {major}.{minor} or later (libucx0 on \
                 Debian), or set UCX_DIR to its prefix"
            )
        })?;
        descriptors::keep_from_children();
        let headers = env!("HEADERS_OF_UCX");
        log::debug!("UCX {} from {}, with bindings for {headers}", library.version, library.path);
        Ok(library)
    })
}

#[inline]
pub(super) fn check(ucp: &Ucp, status: ucs_status_t, action: impl Display) -> Result<()> {
    if status == UCS_OK { Ok(()) } else { Err(failure(ucp, status, &action)) }
}

#[cold]
pub(super) fn failure(ucp: &Ucp, status: ucs_status_t, action: &dyn Display) -> Error {
    // SAFETY: UCX has a static string for every status, unknown ones included.
    let cause = unsafe { CStr::from_ptr(ucp.ucs_status_string(status)) }.to_string_lossy();
    let kind = if status == UCS_ERR_NO_MEMORY { ErrorKind::Resource } else { ErrorKind::Transport };
    Error::new(kind, format_args!("UCX could not {action}: {cause}"))
}
