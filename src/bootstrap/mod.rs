//! How ranks learn their number and exchange addresses, before they can talk to each other.

mod exit_guard;
mod interface;
mod pmi1;
mod pmix;
mod supplied;

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use interface::{Bootstrap, Seat};
pub use supplied::Allgather;
pub(crate) use supplied::Supplied;

use crate::Result;
use crate::error::{ensure, error};

/// Joins the job that started this process. Without a launcher, that is a job of one rank.
pub(crate) fn from_launcher() -> Result<Box<dyn Bootstrap + Send>> {
    static JOINED: AtomicBool = AtomicBool::new(false);

    let protocol = detect(|name| env::var(name).ok())?;
    ensure!(
        protocol == Protocol::None || !JOINED.swap(true, Ordering::Relaxed),
        Bootstrap,
        "this process has already joined its job, and a launcher allows that once"
    );
    Ok(match protocol {
        Protocol::Pmix => Box::new(pmix::Pmix::join()?),
        Protocol::Pmi1 => Box::new(pmi1::Pmi1::join()?),
        Protocol::None => Box::new(Single),
    })
}

#[derive(Debug, PartialEq)]
enum Protocol {
    Pmix,
    Pmi1,
    None,
}

/// Variables in which launchers tell the processes that they start how many there are.
const JOB_SIZES: [&str; 5] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
];

fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Protocol> {
    // First, because Hydra under `srun --mpi=pmix` passes the outer job's variables on.
    if variable("PMI_FD").is_some() {
        return Ok(Protocol::Pmi1);
    }
    if variable("PMIX_RANK").is_some() {
        return Ok(Protocol::Pmix);
    }
    ensure!(
        variable("TORCHELASTIC_RUN_ID").is_none()
            || variable("WORLD_SIZE").is_none_or(|size| size == "1"),
        Bootstrap,
        "only Python's onesided.init can join a job of torchrun; start other programs with mpirun, \
         mpiexec, or srun --mpi=pmix"
    );
    // Running as several jobs of one rank would give wrong answers without a word.
    let several = |name| Some((name, variable(name).filter(|size| size.trim() != "1")?));
    let port = || Some(("PMI_PORT", variable("PMI_PORT")?));
    match JOB_SIZES.into_iter().find_map(several).or_else(port) {
        None => Ok(Protocol::None),
        Some((name, value)) => Err(error!(
            Bootstrap,
            "{name}={value} shows a launcher, but it offers neither PMIx (PMIX_RANK) nor PMI-1 \
             (PMI_FD); start the job with mpirun, mpiexec, or srun --mpi=pmix"
        )),
    }
}

struct Single;

impl Bootstrap for Single {
    fn seat(&self) -> Seat {
        Seat { launcher: "single", rank: 0, size: 1 }
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![mine.to_vec()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect_in(variables: &[(&str, &str)]) -> Result<Protocol> {
        detect(|wanted| variables.iter().find(|(name, _)| *name == wanted).map(|v| v.1.into()))
    }

    #[test]
    fn the_innermost_launcher_wins() {
        assert_eq!(detect_in(&[]).unwrap(), Protocol::None);
        assert_eq!(detect_in(&[("SLURM_STEP_NUM_TASKS", "1")]).unwrap(), Protocol::None);
        assert_eq!(detect_in(&[("PMIX_RANK", "0")]).unwrap(), Protocol::Pmix);
        assert_eq!(detect_in(&[("PMIX_RANK", "0"), ("PMI_FD", "6")]).unwrap(), Protocol::Pmi1);
    }

    #[test]
    fn several_ranks_never_run_as_singles() {
        for name in JOB_SIZES {
            let error = detect_in(&[(name, "4")]).unwrap_err();
            assert!(error.to_string().starts_with(&format!("{name}=4")), "{error}");
        }
        let error = detect_in(&[("TORCHELASTIC_RUN_ID", "none"), ("WORLD_SIZE", "2")]).unwrap_err();
        assert!(error.to_string().contains("torchrun"), "{error}");
    }
}
