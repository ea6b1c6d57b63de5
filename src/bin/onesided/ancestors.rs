//! The processes that started this one.

use std::fs;
use std::os::unix::process::parent_id;

/// Their ids, from the parent up.
pub fn all() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(parent_id()), |process| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    })
}
