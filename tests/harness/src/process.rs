//! Looking at processes, and stopping them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;
use std::{fs, thread};

/// Sends SIGSTOP, and returns once every thread of the process has stopped.
pub fn stop(pid: u32) {
    assert!(signal(pid, libc::SIGSTOP), "no process {pid}");
    let is_stopped = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status"));
        status.map_or(true, |status| status.contains("State:\tT"))
    };
    let tasks = || fs::read_dir(format!("/proc/{pid}/task")).expect("a live process").flatten();
    while !tasks().all(is_stopped) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Sends SIGCONT.
pub fn resume(pid: u32) {
    assert!(signal(pid, libc::SIGCONT), "no process {pid}");
}

/// Sends a signal, and says whether the process was there.
pub fn signal(pid: u32, signal: i32) -> bool {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid as libc::pid_t, signal) == 0 }
}

/// How many descriptors this process has open.
pub fn open_descriptors() -> usize {
    // Less the one that reads the folder.
    fs::read_dir("/proc/self/fd").expect("/proc").count() - 1
}

/// What each descriptor of a process, or of `self`, stands for.
pub fn descriptors(process: impl Display) -> BTreeMap<i32, String> {
    let folder = fs::read_dir(format!("/proc/{process}/fd")).expect("a live process");
    // The one that reads the folder is closed by the time the links are read.
    let links: Vec<_> = folder.flatten().map(|entry| entry.path()).collect();
    let describe = |link: &std::path::PathBuf| {
        let number = link.file_name()?.to_str()?.parse().ok()?;
        Some((number, fs::read_link(link).ok()?.to_string_lossy().into_owned()))
    };
    links.iter().filter_map(describe).collect()
}

/// This process's resident memory.
pub fn resident_bytes() -> usize {
    memory_bytes("Rss")
}

/// A line of `/proc/self/smaps_rollup`, such as `Pss`.
pub fn memory_bytes(field: &str) -> usize {
    let summary = fs::read_to_string("/proc/self/smaps_rollup").expect("/proc");
    let line = summary.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib = line.and_then(|line| line.trim().strip_suffix(" kB")?.parse::<usize>().ok());
    kib.unwrap_or_else(|| panic!("no {field} in smaps_rollup")) * 1024
}

/// How many TCP ports this process listens on.
pub fn listening_ports() -> usize {
    let links = fs::read_dir("/proc/self/fd").expect("/proc is mounted").flatten();
    let ours = Vec::from_iter(links.filter_map(|link| fs::read_link(link.path()).ok()));
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
    let sockets = tables.iter().flatten().flat_map(|table| table.lines());
    let is_our_listener = |columns: &Vec<&str>| {
        columns[3] == "0A" && ours.contains(&format!("socket:[{}]", columns[9]).into())
    };
    sockets.map(|line| Vec::from_iter(line.split_whitespace())).filter(is_our_listener).count()
}
