//! A line on the terminal that shows how far a sweep has come.

use std::fs;
use std::io::{self, IsTerminal, Write};

use super::case::Case;

const BAR: usize = 20;
const ERASE: &str = "\r\x1b[K";

pub struct StatusLine {
    visible: bool,
    total: usize,
}

/// Erases the line when dropped.
pub struct Shown(());

impl StatusLine {
    pub fn new(wanted: bool, total: usize) -> Self {
        Self { visible: wanted && (io::stderr().is_terminal() || launcher_has_terminal()), total }
    }

    /// Draws once per case, and so never while something is being timed.
    pub fn show(&self, done: usize, running: &Case) -> Option<Shown> {
        self.visible.then(|| {
            let bar = "#".repeat(BAR * done / self.total);
            write(&format!("{ERASE}[{bar:-<BAR$}] {}/{} {running}", done + 1, self.total));
            Shown(())
        })
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        write(ERASE);
    }
}

fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A rank's standard error is a pipe to its launcher, so what counts is the launcher's own.
fn launcher_has_terminal() -> bool {
    const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let is_launcher = |pid: &u32| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
    };
    let launcher = std::iter::successors(Some(std::process::id()), parent).find(is_launcher);
    let stderr = launcher.and_then(|pid| fs::read_link(format!("/proc/{pid}/fd/2")).ok());
    let device = stderr.as_ref().and_then(|path| path.to_str());
    device.is_some_and(|device| device.starts_with("/dev/pts/") || device.starts_with("/dev/tty"))
}
