//! Ways for a rank to die, and what tests ask of its survivors.

use std::time::{Duration, SystemTime};
use std::{fs, ptr, slice, thread};

use harness::{Output, process};
use onesided::{Error, ErrorKind, World};

pub fn note_death() {
    fs::write(harness::scratch().join("death"), "").unwrap();
}

fn die() {
    note_death();
    process::signal(std::process::id(), libc::SIGKILL);
}

pub fn die_after(delay: Duration) {
    thread::spawn(move || {
        thread::sleep(delay);
        die();
    });
}

/// Kills `victim` once all ranks have got here, so that no earlier call of theirs fails.
pub fn meet_and_kill(world: &World, victim: usize) {
    let mark = |rank| harness::scratch().join(format!("met.{rank}"));
    fs::write(mark(world.rank()), "").unwrap();
    if world.rank() == victim {
        while !(0..world.size()).all(|rank| mark(rank).exists()) {
            world.progress();
            thread::yield_now();
        }
        die();
    }
}

/// Memory that kills the process which reads it.
pub fn deadly_to_read(len: usize) -> &'static [u64] {
    extern "C" fn on_fault(_: i32) {
        die();
    }
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is never released, and no read of it returns.
    unsafe {
        libc::signal(libc::SIGSEGV, on_fault as *const () as libc::sighandler_t);
        let start = libc::mmap(ptr::null_mut(), 8 * len, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        slice::from_raw_parts(start.cast(), len)
    }
}

pub fn since_death() -> Option<Duration> {
    let death = fs::metadata(harness::scratch().join("death")).ok()?.modified().unwrap();
    Some(SystemTime::now().duration_since(death).unwrap_or_default())
}

#[track_caller]
pub fn assert_named(error: &Error, victim: usize) {
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(victim)), "{error}");
    assert!(error.to_string().contains(&format!("rank {victim}")), "{error}");
}

/// The lines that ranks print when they have passed all their checks.
pub fn survivors(output: &Output) -> Vec<&str> {
    output.stdout.lines().filter(|line| line.starts_with("survived")).collect()
}

#[track_caller]
pub fn assert_survivors(outputs: &[Output], count: usize) {
    for output in outputs {
        assert_eq!(survivors(output).len(), count, "{output}");
    }
}
