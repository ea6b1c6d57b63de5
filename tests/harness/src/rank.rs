//! The side of the harness that runs inside a rank.

use std::fmt::Debug;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::{env, fs, process};

use crate::Setup;

pub(crate) const JOB: &str = "HARNESS_JOB";
pub(crate) const SETUP: &str = "HARNESS_SETUP";
pub(crate) const SCRATCH: &str = "HARNESS_SCRATCH";
/// A file whose presence shows that a rank found its test, and did not pass by running none.
pub(crate) const ENTERED: &str = "entered";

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

pub(crate) fn is_rank() -> bool {
    wanted_job().is_some()
}

/// Which of its test's jobs this process is a rank of.
pub(crate) fn wanted_job() -> Option<usize> {
    env::var(JOB).ok()?.parse().ok()
}

pub(crate) fn run<V: Verdict>(body: impl FnOnce() -> V) -> ! {
    fs::write(scratch().join(ENTERED), "").expect("a writable scratch folder");
    // Drops the test runner's greeting.
    let _ = io::stdout().flush();
    // SAFETY: it only shortens the file that the wrapper opened.
    unsafe { libc::ftruncate(libc::STDOUT_FILENO, 0) };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| body().enforce()));
    process::exit(if outcome.is_ok() { 0 } else { 101 })
}
