//! The MPI that started this process, for programs that show none themselves.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;

use crate::ancestors;

pub struct Launcher {
    /// How the names of its shims begin.
    pub family: &'static str,
    libraries: &'static [&'static str],
    /// Where it is installed.
    prefix: PathBuf,
}

impl Launcher {
    /// The nearest among this process's ancestors. Slurm belongs to no MPI.
    pub fn find() -> Option<Self> {
        let programs =
            ancestors::all().filter_map(|id| fs::read_link(format!("/proc/{id}/exe")).ok());
        programs.take_while(|program| !program.ends_with("slurmstepd")).find_map(|program| {
            let (family, libraries): (_, &[_]) = match program.file_name()?.to_str()? {
                "orterun" | "orted" | "prte" | "prterun" | "prted" => {
                    ("openmpi", &["libmpi.so.40"])
                }
                "hydra_pmi_proxy" | "mpiexec.gforker" | "mpispawn" => {
                    ("mpich", &["libmpich.so.12", "libmpi.so.12", "libmpi.so.0"])
                }
                _ => return None,
            };
            Some(Self { family, libraries, prefix: program.parent()?.parent()?.into() })
        })
    }

    /// The MPI library that is installed with it.
    pub fn library(&self) -> Option<PathBuf> {
        let folders = ["lib", "lib64", "lib/release", &format!("lib/{ARCH}-linux-gnu")];
        let folders = folders.map(|folder| self.prefix.join(folder));
        (self.libraries.iter()).find_map(|name| {
            folders.iter().find_map(|folder| folder.join(name).canonicalize().ok())
        })
    }
}
