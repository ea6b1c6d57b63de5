//! Finds and opens `libucp`.

use std::env;
use std::ffi::{CStr, OsStr, c_uint};
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::bindings::{Ucp, ucp_send_callback_t, ucp_worker_h, ucs_status_ptr_t};
use crate::hooks::{EarlierHooks, patch_in_one_store};
use crate::loaded::file_of;
use crate::signals::SignalHandling;
use crate::traps::Masked;

const SONAME: &str = "libucp.so.0";

/// The oldest supported UCX, as major and minor version. The bindings use only its interface.
pub const OLDEST_VERSION: (u32, u32) = (1, 13);

/// `ucp_worker_flush_nb`, which UCX has deprecated and may drop.
pub type WorkerFlushNb =
    unsafe extern "C" fn(ucp_worker_h, c_uint, ucp_send_callback_t) -> ucs_status_ptr_t;

/// An open UCX. It stays in the process for good.
#[non_exhaustive]
pub struct Loaded {
    /// The functions that every supported version has.
    pub ucp: Ucp,
    /// `None` where the library lacks it.
    pub worker_flush_nb: Option<WorkerFlushNb>,
    /// Whether fetching and, or and xor are known to work. On the `self` and shared-memory
    /// transports of 1.13 they ignore their operand; in 1.22 they do not.
    pub has_bitwise_atomics: bool,
    /// The major and the minor version.
    pub release: (u32, u32),
    /// As the library reports it, such as `1.13.1`.
    pub version: String,
    /// The file that it came from.
    pub path: String,
}

static FALLBACK: OnceLock<PathBuf> = OnceLock::new();

/// Names the prefix of a UCX for [`load`] to open where the system has none. The first call counts.
pub fn fall_back_on(prefix: PathBuf) {
    FALLBACK.get_or_init(|| prefix);
}

/// Opens the UCX that is already in the process, else the one under `UCX_DIR`, else the system's.
///
/// The program's signal handling stays as it was, unless `UCX_HANDLE_ERRORS` or `UCX_DEBUG_SIGNO`
/// asks for UCX's handlers. Memory hooks that are in place, such as an MPI's, keep working. The
/// program's floating-point traps are off within every call of UCX.
pub fn load() -> Result<Loaded, String> {
    let _traps = Masked::new();
    let library = open(SONAME, libc::RTLD_NOLOAD).or_else(|_| open_installed())?;
    // SAFETY: the type is that of the declaration in ucp.h.
    let flush = unsafe { library.get(b"ucp_worker_flush_nb\0") }.ok();
    let worker_flush_nb = flush.map(|flush| masked_flush(*flush));
    // SAFETY: the library is libucp, from whose header the types were generated.
    let ucp = unsafe { Ucp::from_library(library) }
        .map_err(|cause| format!("the library is too old, or not UCX: {cause}"))?;

    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: the three pointers are valid, and the version string is static.
    let version = unsafe {
        ucp.ucp_get_version(&mut major, &mut minor, &mut patch);
        CStr::from_ptr(ucp.ucp_get_version_string()).to_string_lossy().into_owned()
    };
    let path = file_of(ucp.ucp_init_version as usize);
    let path = path.map_or(SONAME.into(), |path| path.to_string_lossy().into_owned());
    if (major, minor) < OLDEST_VERSION {
        return Err(format!("{path} is UCX {version}, which is too old"));
    }
    let has_bitwise_atomics = (major, minor) >= (1, 22);
    Ok(Loaded { ucp, worker_flush_nb, has_bitwise_atomics, release: (major, minor), version, path })
}

/// Gives the one function that is not in the bindings the guard that `build.rs` gives those.
fn masked_flush(flush: WorkerFlushNb) -> WorkerFlushNb {
    static FLUSH: OnceLock<WorkerFlushNb> = OnceLock::new();
    unsafe extern "C" fn masked(
        worker: ucp_worker_h,
        flags: c_uint,
        callback: ucp_send_callback_t,
    ) -> ucs_status_ptr_t {
        let _traps = Masked::new();
        // SAFETY: the caller keeps to that function's contract.
        unsafe { FLUSH.wait()(worker, flags, callback) }
    }
    FLUSH.get_or_init(|| flush);
    masked
}

fn open_installed() -> Result<Library, String> {
    let file = match env::var_os("UCX_DIR").filter(|prefix| !prefix.is_empty()) {
        None => {
            return open_gently(SONAME.into()).or_else(|cause| match FALLBACK.get() {
                Some(prefix) => open_gently(prefix.join("lib").join(SONAME)),
                None => Err(cause),
            });
        }
        Some(prefix) => ["lib", "lib64", &format!("lib/{}-linux-gnu", env::consts::ARCH)]
            .map(|dir| PathBuf::from(&prefix).join(dir).join(SONAME))
            .into_iter()
            .find(|file| file.exists())
            .ok_or_else(|| format!("UCX_DIR={} has no lib/{SONAME}", prefix.display()))?,
    };
    open_gently(file)
}

/// Leaves the program's signal handlers and memory hooks as they were.
fn open_gently(file: PathBuf) -> Result<Library, String> {
    let wants_handlers =
        ["UCX_HANDLE_ERRORS", "UCX_DEBUG_SIGNO"].iter().any(|name| env::var_os(name).is_some());
    // Turning the handlers off through those variables would race with other threads' `getenv`.
    let _restored_on_return = (!wants_handlers).then(SignalHandling::save);
    if let Ok(ucm) = open(file.with_file_name("libucm.so.0"), 0) {
        patch_in_one_store(&ucm);
    }
    if let Some(hooks) = EarlierHooks::save() {
        // This part of UCX overwrites them, so loading it alone keeps their absence short.
        let ucs = open(file.with_file_name("libucs.so.0"), 0).or_else(|_| open(&file, 0))?;
        hooks.restore(&ucs);
    }
    open(file, 0)
}

fn open(file: impl AsRef<OsStr>, flags: i32) -> Result<Library, String> {
    // SAFETY: UCX's constructors need nothing from the caller, and it is never unloaded.
    unsafe { Library::open(Some(file), RTLD_LAZY | libc::RTLD_NODELETE | flags) }
        .map_err(|cause| cause.to_string())
}
