//! What a small window costs, beside the MPIs.

use std::env;
use std::process::{Command, Stdio};

use harness::process::{open_descriptors, resident_bytes};
use onesided::{Result, World};

use crate::clock::{medians, time};
use crate::{ORIGIN, judge, show};

/// Tells the ranks what [`time_the_mpis`] found.
pub const BEST_MPI: &str = "FIGURES_BEST_MPI";
const BYTES: usize = 4096;

/// Prints each MPI's microseconds to allocate and free a window, and returns the least.
pub fn time_the_mpis() -> f64 {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/window_cycle.py");
    let output = Command::new("python3").arg(script).stderr(Stdio::inherit()).output();
    let text = output.map(|output| output.stdout).unwrap_or_default();
    println!("windows (other implementations)");
    let times = str::from_utf8(&text).unwrap_or_default().lines().filter_map(|line| {
        let (name, nanoseconds) = line.split_once(' ')?;
        let time = nanoseconds.parse::<f64>().ok()? / 1e3;
        show(format!("{name}: allocate and free"), time, "µs");
        Some(time)
    });
    times.fold(f64::INFINITY, f64::min)
}

pub fn cycles(world: &World) -> Result<()> {
    let cycle = |count| (0..count).try_for_each(|_| world.allocate::<u8>(BYTES)?.free());
    let [hundred] = medians(7, |_| cycle(100))?;

    let (memory, descriptors) = (resident_bytes() as f64, open_descriptors() as f64);
    cycle(100_000)?;
    let memory = (resident_bytes() as f64 - memory) / 1024.0;
    let descriptors = open_descriptors() as f64 - descriptors;

    let crowd = time(|| {
        let windows = (0..10_000).map(|_| world.allocate::<u8>(BYTES));
        windows.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|window| window.free())
    })?;

    if world.rank() == ORIGIN {
        show("allocate and free", hundred / 100.0, "µs");
        let best = env::var(BEST_MPI).ok().and_then(|time| time.parse::<f64>().ok());
        if let Some(best) = best.filter(|best| best.is_finite()) {
            judge("allocate and free / best MPI", hundred / 100.0 / best, "x", 0.5);
        }
        show("allocate and free, 10,000 alive at once", crowd / 10_000.0, "µs");
        show("growth over 100,000 cycles: memory", memory, "KiB");
        show("growth over 100,000 cycles: descriptors", descriptors, "");
    }
    Ok(())
}
