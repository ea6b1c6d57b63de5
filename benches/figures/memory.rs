//! The memory that queued operations take.

use std::time::Duration;
use std::{fs, process, thread};

use onesided::{Result, World};

use crate::transfer::Transfer;
use crate::{ORIGIN, TARGET, judge};

const OPERATIONS: usize = 1_000_000;
const SLOTS: usize = 4096;

/// The target is stopped for the first second, so that the origin queues all that it will.
pub fn of_a_million_operations(world: &World) -> Result<()> {
    let window = world.allocate::<f64>(SLOTS)?;
    let target = world.allgather(process::id())?[TARGET];
    let mut buffer = vec![1.0; OPERATIONS];
    let before = reset_peak();
    for transfer in Transfer::ALL {
        world.barrier()?;
        if world.rank() == ORIGIN {
            window.lock_all(|epoch| {
                // Takes the lock, which the operations might otherwise wait behind.
                transfer.run(epoch, &mut buffer[..1], 1, |_| 0)?;
                harness::process::stop(target);
                thread::scope(|threads| {
                    threads.spawn(|| {
                        thread::sleep(Duration::from_secs(1));
                        harness::process::resume(target);
                    });
                    transfer.run(epoch, &mut buffer, 1, |nth| nth * 509 % SLOTS)
                })
            })?;
        }
        world.barrier()?;
        // An allocator keeps freed memory, so the peak is taken over all transfers so far.
        let role = if world.rank() == ORIGIN { "origin" } else { "target" };
        judge(format!("{role}, peak growth up to {transfer:?}"), peak_mib() - before, "MiB", 64.0);
    }
    window.free()
}

fn reset_peak() -> f64 {
    fs::write("/proc/self/clear_refs", "5").expect("Linux resets the peak on request");
    peak_mib()
}

/// The most memory that this process has had resident.
fn peak_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.and_then(|kib| kib.trim().parse::<f64>().ok()).expect("a peak in /proc") / 1024.0
}
