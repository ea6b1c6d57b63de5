//! Memory that can vanish while it is mapped, as a file's does when that is cut short.
//!
//! A load or a store would then end the process, and its signal handlers are the program's. The
//! kernel's copy merely fails.

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::io::Errno;

use super::foreign::{Direction, ForeignMemory, Pairing, copy_by_kernel};

/// Whether some of these bytes show a file.
pub(crate) fn is_fragile(start: *const u8, len: usize) -> bool {
    let Ok(maps) = File::open("/proc/self/maps") else { return false };
    // Each line is `start-end access offset device inode path`, in the order of the addresses.
    let mappings = BufReader::new(maps).split(b'\n').map_while(|line| {
        let line = line.ok()?;
        let mut fields = line.split(|&byte| byte == b' ' || byte == b'-');
        let mut address = || usize::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
        let (range, inode) = (address()?..address()?, line.split(|&byte| byte == b' ').nth(4)?);
        Some((range, inode != b"0"))
    });
    let mut before_the_end = mappings.take_while(|(range, _)| range.start < start.addr() + len);
    before_the_end.any(|(range, is_file)| is_file && range.end > start.addr())
}

/// Copies from or to blocks `there` in this process. False if some of them have vanished.
///
/// # Safety
/// All blocks are mapped, and valid for the direction.
pub(crate) unsafe fn copy_fragile(direction: Direction, pairings: &[Pairing]) -> bool {
    pairings.chunks(ForeignMemory::MOST).all(|some| {
        // SAFETY: the caller vouches for the blocks.
        let copied = unsafe { copy_by_kernel(std::process::id(), direction, some.iter().copied()) };
        // Where a filter forbids the call, the memory is taken on trust.
        if copied.is_err_and(|cause| cause != Errno::FAULT) {
            for pairing in some {
                let (to, from) = pairing.ends(direction);
                // SAFETY: as above.
                unsafe { to.copy_from(from, pairing.len) };
            }
        }
        copied != Err(Errno::FAULT)
    })
}
