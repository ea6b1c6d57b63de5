//! The shims that `make install` put beside this command, and what to say if none fits.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::identity::KNOWN;
use crate::Result;

pub const FILE: &str = "libonesided_mpi.so";

pub struct Shims {
    /// The command is in its `bin`, and each shim in a folder of its `lib/onesided`.
    prefix: PathBuf,
    names: Vec<String>,
}

impl Shims {
    pub fn installed() -> Result<Self> {
        let command = env::current_exe()?;
        let prefix = command.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned();
        let folders = fs::read_dir(prefix.join("lib/onesided")).into_iter().flatten().flatten();
        // A link is a further name for a shim.
        let is_shim = |folder: &Path| !folder.is_symlink() && folder.join(FILE).is_file();
        let mut names: Vec<_> = (folders.filter(|folder| is_shim(&folder.path())))
            .filter_map(|folder| folder.file_name().into_string().ok())
            .collect();
        names.sort();
        Ok(Self { prefix, names })
    }

    /// What `--shim` names.
    pub fn given(&self, wanted: &Path) -> Result<PathBuf> {
        if let Some(shim) = wanted.to_str().and_then(|name| self.named(name)) {
            return Ok(shim);
        }
        let file = wanted.canonicalize().ok().filter(|file| file.is_file());
        let cause = || format!("{} is neither a file nor an installed shim", wanted.display());
        let file = file.ok_or_else(|| self.lacking(&cause(), None))?;
        // The loader would pass over any other file, and leave the program on its own MPI.
        let name = b"MPI_Win_create\0";
        let bytes = fs::read(&file).map_err(|cause| format!("{}: {cause}", file.display()))?;
        if !bytes.starts_with(b"\x7fELF") || !bytes.windows(name.len()).any(|part| part == name) {
            return Err(format!("{} is no shim", file.display()).into());
        }
        Ok(file)
    }

    /// The one for an MPI library that `user` uses.
    pub fn for_library(&self, library: &Path, user: &str) -> Result<PathBuf> {
        // An MPI library may take over signals as it loads, so only a child loads it.
        let mut child = Command::new(env::current_exe()?);
        let answer =
            child.args(["run", "--identify"]).arg(library).env_remove("LD_PRELOAD").output()?;
        let text = String::from_utf8_lossy(&answer.stdout);
        // The library may have printed something first.
        let mut lines = text.lines().rev().filter(|_| answer.status.success());
        let (Some(description), Some(name)) = (lines.next(), lines.next()) else {
            let cause = String::from_utf8_lossy(&answer.stderr);
            let cause = cause.trim().trim_start_matches("onesided: ");
            let library = library.display();
            return Err(format!("cannot tell which MPI {library} is ({cause}); give --shim").into());
        };
        let uses = format!("{user} uses {description} ({})", library.display());
        if name.is_empty() {
            return Err(format!("{uses}, but there are shims only for {KNOWN}").into());
        }
        self.named(name).ok_or_else(|| {
            let cause = format!("{uses}, and the shim {name} is not installed");
            self.lacking(&cause, wrapper_beside(library, name)).into()
        })
    }

    /// The one shim there is, of a family or of all.
    pub fn only(&self, family: Option<&str>, program: &Path) -> Result<PathBuf> {
        let fits = |name: &&String| name.starts_with(family.unwrap_or_default());
        match self.names.iter().filter(fits).collect::<Vec<_>>()[..] {
            [name] => Ok(self.file(name)),
            [] => Err(self.lacking("no shim for this job's MPI is installed", None).into()),
            _ => Err(format!(
                "neither {} nor the launcher shows which MPI it uses; give --shim with one of: {}",
                program.display(),
                self.names.join(", ")
            )
            .into()),
        }
    }

    fn named(&self, name: &str) -> Option<PathBuf> {
        Some(self.file(name)).filter(|file| !name.contains('/') && file.is_file())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.prefix.join("lib/onesided").join(name).join(FILE)
    }

    fn lacking(&self, cause: &str, wrapper: Option<PathBuf>) -> String {
        let installed = if self.names.is_empty() { "none".into() } else { self.names.join(", ") };
        format!(
            "{cause} (installed: {installed}); build it in onesided's source folder with \
             `make install-shims MPICC={} PREFIX={}`",
            wrapper.unwrap_or_else(|| "<its mpicc>".into()).display(),
            self.prefix.display()
        )
    }
}

/// The C wrapper that is installed with an MPI library.
fn wrapper_beside(library: &Path, shim: &str) -> Option<PathBuf> {
    let names = match shim.split('-').next()? {
        "abi" => vec!["mpicc_abi".into()],
        family => vec![format!("mpicc.{family}"), "mpicc".into()],
    };
    let prefixes = library.ancestors().skip(2).take(2);
    let mut wrappers = prefixes.flat_map(|at| names.iter().map(|name| at.join("bin").join(name)));
    wrappers.find(|wrapper| wrapper.is_file())
}
