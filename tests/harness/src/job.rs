//! Launching a job, within a time limit.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use crate::launcher::Launch;
use crate::rank::{self, Verdict};
use crate::{Hosts, Launcher, Network, Output, Setup, output, process};

/// A job of `ranks` processes, on every setup of the [matrix](crate::MATRIX), under `mpirun`.
pub fn job(ranks: usize) -> Job {
    Job {
        ranks,
        setups: None,
        environment: Vec::new(),
        limit: Duration::from_secs(120),
        launcher: Launcher::OpenMpi,
        keep_alive: false,
        network: None,
        container: Vec::new(),
        last_words: None,
    }
}

/// How to launch.
#[derive(Clone)]
#[must_use]
pub struct Job {
    ranks: usize,
    setups: Option<Vec<Setup>>,
    environment: Vec<OsString>,
    limit: Duration,
    launcher: Launcher,
    keep_alive: bool,
    network: Option<Network>,
    container: Vec<OsString>,
    last_words: Option<String>,
}

impl Job {
    /// Runs on these setups only.
    pub fn only(self, setups: &[Setup]) -> Self {
        Self { setups: Some(setups.to_vec()), ..self }
    }

    /// Sets a variable in the ranks, not in the launcher. It wins over the setup's.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push(assignment(name, value));
        self
    }

    /// Sets the time after which one launch is ended, and the test fails.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Ends a job that never would, once a rank has printed `words` to standard error.
    pub fn until_printed(self, words: &str) -> Self {
        Self { last_words: Some(words.into()), ..self }
    }

    /// Picks the launcher.
    pub fn launcher(self, launcher: Launcher) -> Self {
        Self { launcher, ..self }
    }

    /// Tells the launcher to let the other ranks live when one dies.
    pub fn keep_alive(self) -> Self {
        Self { keep_alive: true, ..self }
    }

    /// Spreads the ranks over two fresh [`Hosts`].
    pub fn across_hosts(self, network: Network) -> Self {
        Self { network: Some(network), ..self }
    }

    /// Starts each rank through a command, such as `unshare`, that takes the program as its rest.
    pub fn inside(self, command: &[&str]) -> Self {
        Self { container: command.iter().map(OsString::from).collect(), ..self }
    }

    /// Runs `body` in every rank, once for each setup, and panics unless all succeed.
    ///
    /// A rank never returns from its own job. The test's earlier jobs give it no outputs.
    #[track_caller]
    pub fn run<V: Verdict>(&self, body: impl FnOnce() -> V) -> Vec<Output> {
        self.run_checking(body, |output| _ = output.assert_success())
    }

    /// As [`run`](Self::run), but only the time limit panics.
    #[track_caller]
    pub fn try_run<V: Verdict>(&self, body: impl FnOnce() -> V) -> Vec<Output> {
        self.run_checking(body, |_| ())
    }

    /// Launches another program, once for each setup. Only the time limit panics.
    #[track_caller]
    pub fn program(
        &self,
        path: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Vec<Output> {
        if rank::is_rank() {
            return Vec::new();
        }
        let mut words = vec![path.as_ref().to_owned()];
        words.extend(arguments.into_iter().map(|word| word.as_ref().to_owned()));
        self.setups().into_iter().map(|setup| self.launch(setup, &words).0).collect()
    }

    fn run_checking<V: Verdict>(
        &self,
        body: impl FnOnce() -> V,
        check: fn(&Output),
    ) -> Vec<Output> {
        thread_local!(static JOBS_SO_FAR: Cell<usize> = const { Cell::new(0) });
        let ordinal = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 1);
        match rank::wanted_job() {
            Some(wanted) if wanted == ordinal => rank::run(body),
            Some(_) => return Vec::new(),
            None => {}
        }
        let binary = env::current_exe().expect("the test binary's path");
        let mut words = vec![assignment(rank::JOB, ordinal.to_string()), binary.into()];
        let selection = [&test_name(), "--exact", "--include-ignored", "--nocapture", "--quiet"];
        words.extend(selection.map(OsString::from));
        // Otherwise the runner remarks on a long test, in the rank's output.
        words.push("--test-threads=1".into());
        let launch = |setup| {
            let (output, scratch) = self.launch(setup, &words);
            // A selection that matched no test would succeed too.
            let entered = (0..self.ranks).any(|rank| rank::has_entered(scratch.path(), rank));
            assert!(entered, "no rank got here: {output}");
            check(&output);
            output
        };
        self.setups().into_iter().map(launch).collect()
    }

    fn setups(&self) -> Vec<Setup> {
        let setups = Setup::selected(self.setups.as_deref());
        if setups.is_empty() {
            output::skipped("HARNESS_SETUPS names none of its setups");
        }
        setups
    }

    fn launch(&self, setup: Setup, words: &[OsString]) -> (Output, TempDir) {
        let folder = TempDir::with_prefix("onesided-job-").expect("a temporary folder");
        let scratch = folder.path();
        let hosts = self.network.map(|network| Hosts::new(network).expect("two hosts"));
        let (ranks, keep_alive, hosts) = (self.ranks, self.keep_alive, hosts.as_ref());

        let mut command = self.launcher.command(&Launch { ranks, keep_alive, hosts, scratch });
        command.args(["sh", "-c", rank::WRAPPER]).arg(scratch);
        command.args([assignment(rank::SCRATCH, scratch), assignment(rank::SETUP, setup.name)]);
        let device = hosts.and_then(Hosts::device).map(|device| ("UCX_NET_DEVICES", device));
        let variables = setup.environment().into_iter().chain(device);
        command.args(variables.map(|(name, value)| assignment(name, value)));
        command.args(&self.environment);
        if !self.container.is_empty() {
            command.args(&self.container).arg("env");
        }
        command.args(words);
        for chosen_by_setups in ["ONESIDED_ROUTE", "ONESIDED_SHM", "ONESIDED_COMPLETION"] {
            command.env_remove(chosen_by_setups);
        }

        let (start, limit) = (Instant::now(), scaled(self.limit));
        let mut launcher = spawn(command, &scratch.join("launcher"));
        // With recovery on, Open MPI 4 never notices that the ranks on other hosts are gone.
        let lingers = keep_alive && hosts.is_some();
        let in_time = within(limit, || {
            if lingers && (0..ranks).all(|rank| rank::has_left(scratch, rank)) {
                let _ = launcher.kill();
            }
            if self.last_words.as_ref().is_some_and(|words| has_printed(scratch, ranks, words)) {
                kill_ranks(scratch, ranks);
                return Some(end(&mut launcher));
            }
            launcher.try_wait().expect("our own child")
        });
        let elapsed = start.elapsed();
        let status = in_time.unwrap_or_else(|| end(&mut launcher));
        kill_ranks(scratch, ranks);
        let output = Output::collect(setup, status, elapsed, scratch, ranks);
        assert!(in_time.is_some(), "the job passed its limit of {limit:?}: {output}");
        (output, folder)
    }
}

/// Stretches a time limit by `HARNESS_SLOWDOWN`.
pub fn scaled(limit: Duration) -> Duration {
    limit * env::var("HARNESS_SLOWDOWN").map_or(1, |factor| factor.parse().expect("a whole number"))
}

pub(crate) fn test_name() -> String {
    thread::current().name().expect("the test runner names each test's thread").to_owned()
}

fn assignment(name: &str, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join("=".as_ref())
}

fn spawn(mut command: Command, log: &Path) -> Child {
    let log = File::create(log).expect("a writable scratch folder");
    command.stdin(Stdio::null()).stdout(log.try_clone().expect("a descriptor")).stderr(log);
    // If a rank fails while others are being forked, Open MPI may signal its own group.
    command.process_group(0);
    // SAFETY: `prctl` is safe after a fork. It ends the job if the test is killed.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        })
    };
    command.spawn().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"))
}

fn within(limit: Duration, mut poll: impl FnMut() -> Option<ExitStatus>) -> Option<ExitStatus> {
    let start = Instant::now();
    loop {
        let status = poll();
        if status.is_some() || start.elapsed() > limit {
            return status;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn has_printed(scratch: &Path, ranks: usize, words: &str) -> bool {
    let stderr = |rank| fs::read_to_string(scratch.join(format!("{rank}.stderr")));
    (0..ranks).any(|rank| stderr(rank).is_ok_and(|text| text.contains(words)))
}

fn end(launcher: &mut Child) -> ExitStatus {
    process::signal(launcher.id(), libc::SIGTERM);
    within(Duration::from_secs(3), || launcher.try_wait().expect("our own child")).unwrap_or_else(
        || {
            let _ = launcher.kill();
            launcher.wait().expect("our own child")
        },
    )
}

/// Ends the ranks that outlived their launcher or its time.
fn kill_ranks(scratch: &Path, ranks: usize) {
    let mark = assignment(rank::SCRATCH, scratch);
    for rank in 0..ranks {
        let pid = fs::read_to_string(scratch.join(format!("{rank}.pid"))).unwrap_or_default();
        let Ok(pid) = pid.trim().parse() else { continue };
        // The number may have been reused, or belong to another host's namespace.
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        if environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_encoded_bytes()) {
            process::signal(pid, libc::SIGKILL);
        }
    }
}
