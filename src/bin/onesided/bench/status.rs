//! A line on the terminal that shows how far a sweep has come.

use std::fs;
use std::io::{self, IsTerminal, Write};

use super::case::Case;
use crate::ancestors;

const BAR: usize = 20;
const ERASE: &str = "\r\x1b[K";

/// Erased when dropped.
pub struct StatusLine(());

impl StatusLine {
    /// It is drawn once per case, and so never while something is being timed.
    pub fn show(done: usize, total: usize, running: &Case) -> Self {
        let bar = "#".repeat(BAR * done / total);
        write(&format!("{ERASE}[{bar:-<BAR$}] {}/{total} {running}", done + 1));
        Self(())
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        write(ERASE);
    }
}

fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A rank's standard error is a pipe to its launcher, so what counts is also the launcher's own.
pub fn has_terminal() -> bool {
    const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];
    let is_launcher = |pid: &u32| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
    };
    let launcher = ancestors::all().find(is_launcher);
    let stderr = launcher.and_then(|pid| fs::read_link(format!("/proc/{pid}/fd/2")).ok());
    let device = stderr.unwrap_or_default().to_string_lossy().into_owned();
    io::stderr().is_terminal() || device.starts_with("/dev/pts/") || device.starts_with("/dev/tty")
}
