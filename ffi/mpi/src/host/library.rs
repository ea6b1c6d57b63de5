//! Finds the host, and the tools that stand before it, among the loaded libraries.
//!
//! The shim is not linked with MPI. Every process of a script loads it, and an MPI library may take
//! over signals as it is loaded.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libloading::os::unix::{Library, RTLD_LAZY};
use ucx_sys::file_of;

use crate::failure::stop;

#[path = "../../../../src/bin/onesided/run/identity.rs"]
mod identity;

/// The name of this shim.
fn built_for() -> String {
    #[cfg(open_mpi)]
    return format!("openmpi-{}", super::sys::OMPI_MAJOR_VERSION);
    #[cfg(mpich)]
    return "mpich".into();
    #[cfg(standard_abi)]
    return format!("abi-{}", super::sys::MPI_ABI_VERSION);
}

/// The files that were loaded by the program's first call, in their order.
static LOADED: LazyLock<Vec<CString>> = LazyLock::new(|| {
    let mut paths = Vec::new();
    ucx_sys::each_library(&mut |path, _| paths.push(path.into()));
    paths
});

/// Stops the program unless it has an MPI of the ABI that the shim was compiled for, and no other.
static HOST: LazyLock<(Library, identity::Mpi)> = LazyLock::new(|| {
    let name = built_for();
    let mpis = LOADED.iter().filter(|file| defined_in(file, c"PMPI_Get_library_version").is_some());
    let mut mpis = Vec::from_iter(mpis.filter_map(|file| {
        let library = reopen(file)?;
        identity::of(&library).map(|mpi| (library, mpi))
    }));
    if let Some((_, other)) = mpis.iter().find(|(_, mpi)| mpi.shim.as_ref() != Some(&name)) {
        let advice = match &other.shim {
            Some(shim) => format!(
                "choose another with `onesided run --shim {shim}`, or build one with \
                 `make shim MPICC=<its mpicc>`"
            ),
            None => format!("there are shims only for {}", identity::KNOWN),
        };
        stop(format_args!(
            "this shim was built for {name}, but the program runs on \"{}\"; {advice}",
            other.description
        ));
    }
    mpis.pop().unwrap_or_else(|| stop(format_args!("the program has loaded no MPI library")))
});

/// Under the standard ABI, only the library can tell.
pub fn is_open_mpi() -> bool {
    cfg!(open_mpi) || HOST.1.description.starts_with("Open MPI")
}

/// A symbol of the host or of its libraries, or null. The program's copy of a variable comes first.
pub fn find(name: &CStr) -> *mut c_void {
    find_from(libc::RTLD_DEFAULT, name)
}

/// The function that an import of `name` is bound to. None if the program has taken its address
/// without being position-independent, since the symbol then stands for the program's own import.
pub fn definition(name: &CStr) -> Option<*mut c_void> {
    /// `RTLD_DL_SYMENT`.
    const SYMBOL: c_int = 1;
    let (address, mut symbol) = (find(name), std::ptr::null::<libc::Elf64_Sym>());
    // SAFETY: with this flag the loader stores a pointer to an entry of a symbol table, or null.
    let is_defined = unsafe {
        libc::dladdr1(address, &mut std::mem::zeroed(), (&raw mut symbol).cast(), SYMBOL);
        symbol.as_ref().is_some_and(|symbol| symbol.st_shndx != 0)
    };
    is_defined.then_some(address)
}

/// A host that was loaded with `RTLD_LOCAL` is in no scope but its own.
fn find_from(scope: *mut c_void, name: &CStr) -> *mut c_void {
    let (host, _) = &*HOST;
    // SAFETY: the scope is one of the loader's constants.
    let address = unsafe { libc::dlsym(scope, name.as_ptr()) };
    if address.is_null() { symbol(host, name).unwrap_or_default() } else { address }
}

/// The function of a PMPI tool that the program would call as `name`, had the shim not been loaded
/// ahead of that tool. Whoever also defines one of its `twins` is a part of MPI.
#[cold]
pub fn tool(name: &CStr, twins: &[&CStr]) -> Option<*mut c_void> {
    let shim = file_of(tool as *const () as usize)?;
    let mut behind = LOADED.iter().skip_while(|file| **file != shim).skip(1);
    let (file, function) = behind.find_map(|file| Some((file, defined_in(file, name)?)))?;
    let is_mpi = twins.iter().any(|twin| defined_in(file, twin).is_some());
    // One that looks up the next definition would hand the shim's windows to the host.
    let goes_past = || imports(file, &[c"dlsym"]) && !imports(file, twins);
    (!is_mpi && !goes_past()).then_some(function)
}

fn reopen(file: &CStr) -> Option<Library> {
    let file = OsStr::from_bytes(file.to_bytes());
    // SAFETY: the library is loaded already, so none of its code runs.
    unsafe { Library::open(Some(file), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

fn symbol(library: &Library, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: only the address is taken.
    unsafe { library.get(name.to_bytes_with_nul()) }.ok().map(|address| *address)
}

/// A symbol of the file itself, and not of a library that it needs.
fn defined_in(file: &CStr, name: &CStr) -> Option<*mut c_void> {
    symbol(&reopen(file)?, name).filter(|address| file_of(address.addr()).as_deref() == Some(file))
}

fn imports(file: &CStr, names: &[&CStr]) -> bool {
    let (path, found) = (file.to_string_lossy(), Cell::new(false));
    let note = |import: &[u8]| {
        found.set(found.get() || names.iter().any(|name| name.to_bytes() == import));
        None
    };
    // SAFETY: nothing is replaced.
    unsafe { ucx_sys::redirect(&[path.rsplit('/').next().unwrap_or_default()], &note) };
    found.get()
}

/// A function of the host, which is looked up on first use.
pub struct Function(&'static CStr, AtomicPtr<c_void>);

impl Function {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(null_mut()))
    }

    /// # Safety
    /// `F` is a pointer to a function of this one's type.
    #[inline(always)]
    pub unsafe fn typed_like<F>(&self, _declaration: impl FnOnce() -> F) -> F {
        let address = self.1.load(Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            std::mem::transmute_copy(&if address.is_null() { self.look_up() } else { address })
        }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let address = find_from(libc::RTLD_NEXT, self.0);
        if address.is_null() {
            stop(format_args!("the program's MPI library lacks {:?}", self.0));
        }
        self.1.store(address, Relaxed);
        address
    }
}

/// Joins names and literals into a constant C string.
macro_rules! c_name {
    ($($part:expr),+) => {
        const {
            match std::ffi::CStr::from_bytes_with_nul(concat!($($part),+, "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}

/// Calls the host's own version of a function. Unsafe, as that call is.
macro_rules! host {
    (@infer $argument:expr) => { _ };
    ($name:ident($($argument:expr),* $(,)?)) => {{
        use $crate::host::library::{Function, c_name};
        static FUNCTION: Function = Function::new(c_name!(stringify!($name)));
        // This is never called, so the shim does not come to need the symbol.
        let declaration = || {
            let typed: unsafe extern "C" fn($(host!(@infer $argument)),*) -> _ =
                $crate::host::sys::$name;
            typed
        };
        FUNCTION.typed_like(declaration)($($argument),*)
    }};
}
pub(crate) use {c_name, host};

/// AddressSanitizer asks this. It would refuse to run behind a preloaded library, in case that
/// defined a function which it intercepts, and the shim defines none.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
