//! Which libraries a program would load, as its dynamic loader tells.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;

use crate::Result;

/// Whether the file has the name of an MPI's C library.
pub fn is_mpi(library: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split_once(".so").map(|(stem, _)| stem);
    stem.is_some_and(|stem| {
        ["libmpi", "libmpich", "libmpi_abi", "libmpi_cray", "libmpi_ibm"].contains(&stem)
    })
}

/// The libraries that `program` loads as it starts, in their order. A script has those that are
/// preloaded.
pub fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    let with_loader = |program: PathBuf| Some((loader_of(&program)?, program));
    // `$ORIGIN` is where the program really is.
    let traced = program.canonicalize().ok().and_then(with_loader);
    let Some((loader, traced)) = traced.or_else(|| with_loader(env::current_exe().ok()?)) else {
        return Ok(Vec::new());
    };
    // With this variable the loader lists the libraries, and runs nothing.
    let listing = Command::new(&loader).arg(traced).env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listing = listing.map_err(|cause| format!("{}: {cause}", loader.display()))?.stdout;
    let library = |line: &str| {
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _address)| line).trim();
        match line.split_once(" => ").unwrap_or((line, line)) {
            (name, "not found") if is_mpi(Path::new(name)) => {
                Err(format!("{} needs {name}, which is not found", program.display()).into())
            }
            (_, file) => Ok(file.into()),
        }
    };
    String::from_utf8_lossy(&listing).lines().map(library).collect()
}

/// Whether a library wraps calls of MPI, and looks for what comes behind it with `dlsym`. Only from
/// a place ahead of the shim does it find that. The shim itself calls any other tool.
pub fn is_searching_tool(library: &Path) -> bool {
    let search = || {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(library).ok()?).ok()?;
        let (symbols, names) = elf.dynamic_symbol_table().ok()??;
        let has = |start: &str, is_import: bool| {
            let mut some = symbols.iter().filter(|symbol| symbol.is_undefined() == is_import);
            some.any(|it| names.get(it.st_name as usize).is_ok_and(|name| name.starts_with(start)))
        };
        Some(has("dlsym", true) && has("MPI_", false) && !has("PMPI_", false))
    };
    search() == Some(true)
}

/// Whether the program defines MPI's calls itself. One that is stripped does not tell.
pub fn contains_mpi(program: &Path) -> bool {
    let search = || {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
        let (symbols, names) = elf.symbol_table().ok()??;
        let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
        defined.find(|symbol| names.get_raw(symbol.st_name as usize).ok() == Some(b"PMPI_Init"))
    };
    search().is_some()
}

fn loader_of(program: &Path) -> Option<PathBuf> {
    let file = File::open(program).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let segment = elf.segments().iter().find(|segment| segment.p_type == PT_INTERP)?;
    let mut path = vec![0; segment.p_filesz.min(libc::PATH_MAX as u64) as usize];
    file.read_exact_at(&mut path, segment.p_offset).ok()?;
    let loader = PathBuf::from(OsStr::from_bytes(path.strip_suffix(b"\0")?));
    // Only glibc's knows the variable. Another would run the program.
    loader.file_name()?.as_bytes().starts_with(b"ld-linux").then_some(loader)
}
