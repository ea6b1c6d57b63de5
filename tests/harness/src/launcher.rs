//! The command lines of the launchers.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::Hosts;

/// What starts the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Open MPI's `mpirun`, which serves PMIx.
    OpenMpi,
    /// MPICH's `mpiexec`, which serves PMI-1.
    Mpich,
    /// The `mpiexec` of another member of MPICH's family, at this path.
    Hydra(&'static str),
    /// Nothing: the job is one plain process.
    None,
}

pub(crate) struct Launch<'a> {
    pub ranks: usize,
    pub keep_alive: bool,
    pub hosts: Option<&'a Hosts>,
    pub scratch: &'a Path,
}

impl Launcher {
    /// A command that lacks only the program and its arguments.
    pub(crate) fn command(self, launch: &Launch) -> Command {
        assert!(launch.hosts.is_none() || self == Self::OpenMpi, "only mpirun spans hosts here");
        match self {
            Self::OpenMpi => mpirun(launch),
            Self::Mpich => mpiexec(first_installed(&["mpiexec.mpich", "mpiexec.hydra"]), launch),
            Self::Hydra(program) => mpiexec(program, launch),
            Self::None => {
                assert_eq!(launch.ranks, 1, "several ranks need a launcher");
                Command::new("env")
            }
        }
    }
}

fn mpirun(launch: &Launch) -> Command {
    let program = first_installed(&["mpirun.openmpi", "mpirun"]);
    let mut command = match launch.hosts {
        Some(hosts) => hosts.mpirun(program, launch.ranks),
        None => {
            let mut command = Command::new(program);
            command.env("OMPI_MCA_plm", "isolated").env("OMPI_MCA_oob_tcp_if_include", "lo");
            command.env("OMPI_MCA_btl_tcp_if_include", "lo");
            command
        }
    };
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    command.args(launch.keep_alive.then_some("--enable-recovery"));
    command.args(["-n", &launch.ranks.to_string()]);
    // Jobs that share a session folder race to create and remove it.
    command.env("OMPI_MCA_orte_tmpdir_base", launch.scratch);
    command.env("OMPI_MCA_odls_base_sigkill_timeout", "0").env("OMPI_MCA_mpi_yield_when_idle", "1");
    command
}

fn mpiexec(program: &str, launch: &Launch) -> Command {
    let mut command = Command::new(program);
    command.args(["-launcher", "fork", "-iface", "lo", "-n", &launch.ranks.to_string()]);
    command.args(launch.keep_alive.then_some("-disable-auto-cleanup"));
    command
}

fn first_installed(names: &[&'static str]) -> &'static str {
    let path = env::var_os("PATH").unwrap_or_default();
    let installed = |name: &&&str| env::split_paths(&path).any(|dir| dir.join(name).exists());
    names.iter().find(installed).unwrap_or_else(|| panic!("none of {names:?} is installed"))
}
