//! The side of the harness that runs inside a rank.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{env, process};

use crate::Setup;

pub(crate) const JOB: &str = "HARNESS_JOB";
pub(crate) const SETUP: &str = "HARNESS_SETUP";
pub(crate) const SCRATCH: &str = "HARNESS_SCRATCH";

/// Gives each rank files of its own, which survive an abort, then runs `env` on the arguments.
pub(crate) const WRAPPER: &str = r#"
    files=$0/${PMI_RANK:-${PMIX_RANK:-0}}
    echo $$ > "$files.pid"
    exec env "$@" >> "$files.stdout" 2>> "$files.stderr"
"#;

/// What a rank's closure may return.
pub trait Verdict {
    /// Panics if it stands for a failure.
    fn enforce(self);
}

impl Verdict for () {
    fn enforce(self) {}
}

impl<E: Debug> Verdict for Result<(), E> {
    fn enforce(self) {
        self.expect("the rank returned an error");
    }
}

/// In a rank: the setup that it runs on.
pub fn setup() -> Setup {
    Setup::named(&env::var(SETUP).expect("only a rank has a setup"))
}

/// In a rank: a folder that the job's ranks share, and that goes with the job.
pub fn scratch() -> PathBuf {
    env::var_os(SCRATCH).expect("only a rank has a scratch folder").into()
}

/// In a rank: its number, as the launcher tells it.
pub fn rank() -> usize {
    let number = env::var("PMI_RANK").or(env::var("PMIX_RANK"));
    number.map_or(0, |number| number.parse().expect("a number"))
}

/// A rank writes this once it has found its test, and keeps it locked while it lives.
fn presence_file(scratch: &Path, rank: usize) -> PathBuf {
    scratch.join(format!("{rank}.presence"))
}

pub(crate) fn has_entered(scratch: &Path, rank: usize) -> bool {
    presence_file(scratch, rank).metadata().is_ok_and(|file| file.len() > 0)
}

pub(crate) fn has_left(scratch: &Path, rank: usize) -> bool {
    has_entered(scratch, rank)
        && File::open(presence_file(scratch, rank)).is_ok_and(|file| file.try_lock().is_ok())
}

pub(crate) fn is_rank() -> bool {
    wanted_job().is_some()
}

/// Which of its test's jobs this process is a rank of.
pub(crate) fn wanted_job() -> Option<usize> {
    env::var(JOB).ok()?.parse().ok()
}

pub(crate) fn run<V: Verdict>(body: impl FnOnce() -> V) -> ! {
    let mut presence = File::create(presence_file(&scratch(), rank())).expect("a writable folder");
    presence.lock().and_then(|()| presence.write_all(b"entered")).expect("a lock on our own file");
    // Drops the test runner's greeting.
    let _ = io::stdout().flush();
    // SAFETY: it only shortens the file that the wrapper opened.
    unsafe { libc::ftruncate(libc::STDOUT_FILENO, 0) };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| body().enforce()));
    process::exit(if outcome.is_ok() { 0 } else { 101 })
}
