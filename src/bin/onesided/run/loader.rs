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

/// Whether the file is an MPI's C library. Cray's has a name for each compiler, so one that is there
/// is known by its symbols.
pub fn is_mpi(library: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split_once(".so").map_or("", |(stem, _)| stem);
    ["libmpi", "libmpich", "libmpi_abi", "libmpi_cray", "libmpi_ibm"].contains(&stem)
        || Symbols::of(library).is_some_and(|symbols| symbols.define("PMPI_Get_library_version"))
}

/// The names of a library's dynamic symbols, each with whether it is imported.
struct Symbols(Vec<(String, bool)>);

impl Symbols {
    /// Only those that tell of MPI and its tools.
    fn of(library: &Path) -> Option<Self> {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(library).ok()?).ok()?;
        let (symbols, names) = elf.dynamic_symbol_table().ok()??;
        let telling = symbols.iter().filter_map(|symbol| {
            let name = names.get(symbol.st_name as usize).ok()?;
            let is_telling = ["MPI_", "PMPI_", "dlsym"].iter().any(|start| name.starts_with(start));
            is_telling.then(|| (name.into(), symbol.is_undefined()))
        });
        Some(Self(telling.collect()))
    }

    fn define(&self, start: &str) -> bool {
        self.0.iter().any(|(name, is_import)| !is_import && name.starts_with(start))
    }

    fn import(&self, start: &str) -> bool {
        self.0.iter().any(|(name, is_import)| *is_import && name.starts_with(start))
    }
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
    Symbols::of(library)
        .is_some_and(|it| it.import("dlsym") && it.define("MPI_") && !it.define("PMPI_"))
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
