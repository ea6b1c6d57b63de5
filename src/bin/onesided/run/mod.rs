//! `onesided run`: becomes an MPI program, with the shim for its MPI loaded ahead of that MPI.

#[allow(unsafe_code)]
mod identity;
mod launcher;
mod loader;
mod shims;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use rustix::fs::Access;

use self::launcher::Launcher;
use self::shims::Shims;
use crate::{Result, complain, say};

/// The library that takes a part of `malloc` over. It lies beside each shim.
const HEAP: &str = "libonesided_heap.so";

#[derive(clap::Args)]
pub struct Options {
    /// The shim to use: the name of an installed one, such as openmpi-5, mpich or abi-1, or a file
    #[arg(long, value_name = "NAME|FILE")]
    shim: Option<PathBuf>,
    /// Takes large heap blocks from memory that neighbours can map, which makes windows over them faster
    #[arg(long)]
    share_heap: bool,
    /// Prints what the MPI library in the place of the program is. The command asks this of a child.
    #[arg(long, hide = true)]
    identify: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (name, arguments) = options.command.split_first().expect("clap requires a program");
    if options.identify {
        let mpi = identify(name)?;
        say(format_args!("{}\n{}", mpi.shim.unwrap_or_default(), mpi.description))?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(program) = find(name) else {
        complain(&format_args!("{}: no such program", name.display()));
        return Ok(ExitCode::from(127));
    };
    if !program.is_file() {
        complain(&format_args!("cannot run {}: it is no regular file", name.display()));
        return Ok(ExitCode::from(126));
    }
    let libraries = loader::libraries_of(&program)?;
    let shim = choose(options.shim.as_deref(), &program, &libraries)?;
    let heap = options.share_heap.then(|| heap_beside(&shim)).transpose()?;
    let tools = libraries.iter().filter(|library| loader::is_searching_tool(library));
    // A program's own `__asan_default_options` hides the shim's, which says the same.
    let sanitizer =
        ["verify_asan_link_order=0".into()].into_iter().chain(env::var_os("ASAN_OPTIONS"));
    // With no process in between, signals and the exit status need no passing on.
    let cause = (Command::new(&program).arg0(name).args(arguments))
        .env("LD_PRELOAD", preloading(heap.as_deref(), tools.chain([&shim]))?)
        .env("ASAN_OPTIONS", Vec::from_iter(sanitizer).join(OsStr::new(":")))
        .exec();
    complain(&format_args!("cannot run {}: {cause}", name.display()));
    Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Loads an MPI library for good.
#[allow(unsafe_code)]
fn identify(file: &OsStr) -> Result<identity::Mpi> {
    // SAFETY: the program that is about to run loads the same library.
    let library = ManuallyDrop::new(unsafe { libloading::os::unix::Library::new(file) }?);
    Ok(identity::of(&library).ok_or("it has no MPI_Get_library_version")?)
}

/// The file that a shell would run.
fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|file| file.exists());
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    // `mpirun` also looks in the working directory.
    let folders = env::split_paths(&path).chain([PathBuf::new()]);
    folders
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(|file| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok())
}

/// The shim for a program that loads these libraries.
fn choose(wanted: Option<&Path>, program: &Path, libraries: &[PathBuf]) -> Result<PathBuf> {
    let shims = Shims::installed()?;
    if loader::contains_mpi(program) {
        return Err(format!(
            "{} has its MPI linked in statically, so no shim can take its calls; link it with a \
             shared MPI library",
            program.display()
        )
        .into());
    }
    if let Some(wanted) = wanted {
        return shims.given(wanted);
    }
    if let Some(library) = libraries.iter().find(|library| loader::is_mpi(library)) {
        return shims.for_library(&library.canonicalize()?, "the program");
    }
    let launcher = Launcher::find();
    match launcher.as_ref().and_then(Launcher::library) {
        Some(library) => shims.for_library(&library, "the launcher"),
        None => shims.only(launcher.map(|launcher| launcher.family), program),
    }
}

fn heap_beside(shim: &Path) -> Result<PathBuf> {
    let heap = shim.with_file_name(HEAP);
    if !heap.is_file() {
        let heap = heap.display();
        return Err(
            format!("--share-heap needs {heap}, which `make shim` puts beside the shim").into()
        );
    }
    Ok(heap)
}

/// `LD_PRELOAD` with more libraries: behind profilers, which so see every call, and ahead of any MPI.
/// The heap comes first, and passes on to any other allocator what it does not take.
fn preloading<'a>(
    heap: Option<&'a Path>,
    added: impl Iterator<Item = &'a PathBuf>,
) -> Result<OsString> {
    let earlier = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = earlier.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let is_ours = |entry: &Path| entry.ends_with(shims::FILE) || entry.ends_with(HEAP);
    let is_kept = |entry: &&OsStr| !entry.is_empty() && !is_ours(Path::new(entry));
    let mut entries: Vec<_> = entries.filter(is_kept).collect();
    let first_mpi = entries.iter().position(|entry| loader::is_mpi(Path::new(entry)));
    let at = first_mpi.unwrap_or(entries.len());
    entries.splice(at..at, added.map(|file| preloadable(file)).collect::<Result<Vec<_>>>()?);
    entries.splice(..0, heap.map(preloadable).transpose()?);
    Ok(entries.join(OsStr::new(":")))
}

fn preloadable(library: &Path) -> Result<&OsStr> {
    if library.as_os_str().as_bytes().iter().any(|byte| b": ".contains(byte)) {
        let library = library.display();
        return Err(format!("LD_PRELOAD cannot hold the space or colon in {library}").into());
    }
    Ok(library.as_os_str())
}
