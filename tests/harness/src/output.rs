//! What a job left behind.

use std::fmt::{self, Display};
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use crate::Setup;

/// The outcome of one launch. It displays as a report with each rank's output.
#[derive(Debug)]
pub struct Output {
    /// What it ran on.
    pub setup: Setup,
    /// The launcher's.
    pub status: ExitStatus,
    /// That of all ranks, in rank order.
    pub stdout: String,
    /// That of all ranks, in rank order, and then whatever the launcher printed.
    pub stderr: String,
    /// From the launch to the launcher's exit.
    pub elapsed: Duration,
    streams: Vec<(String, String)>,
}

impl Output {
    pub(crate) fn collect(
        setup: Setup,
        status: ExitStatus,
        elapsed: Duration,
        scratch: &Path,
        ranks: usize,
    ) -> Self {
        let mut output = Self {
            setup,
            status,
            elapsed,
            stdout: String::new(),
            stderr: String::new(),
            streams: Vec::new(),
        };
        let of_ranks =
            (0..ranks).flat_map(|rank| ["stdout", "stderr"].map(|s| format!("{rank}.{s}")));
        for name in of_ranks.chain(["launcher".into()]) {
            let bytes = fs::read(scratch.join(&name)).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes).into_owned();
            let all =
                if name.ends_with("stdout") { &mut output.stdout } else { &mut output.stderr };
            // Open MPI says this if its remote shell starts before the parent of the fork runs again.
            let is_noise = |line: &str| line.contains("] plm:rsh: Warning: setpgid(");
            all.extend(text.split_inclusive('\n').filter(|line| !is_noise(line)));
            output.streams.push((name, text));
        }
        output
    }

    /// Panics with the report unless the job succeeded.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status.success(), "the job failed: {self}");
        self
    }
}

impl Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "setup {}, {} after {:.2?}", self.setup.name, self.status, self.elapsed)?;
        let mut streams = self.streams.iter().filter(|(_, text)| !text.trim().is_empty());
        streams.try_for_each(|(name, text)| writeln!(f, "---- {name} ----\n{}", text.trim()))
    }
}

/// Says that the calling test does not run, past the test runner's capture.
pub(crate) fn skipped(reason: &str) {
    let _ = writeln!(io::stderr(), "skipped {}: {reason}", crate::job::test_name());
}
