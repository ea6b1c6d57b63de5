//! Clocks, in microseconds, and the statistics of their readings.

use onesided::Result;

fn read(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

/// The same in all processes of a host.
pub fn now() -> f64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Keeps a core busy, outside the library.
pub fn compute(microseconds: f64) {
    let start = now();
    while now() - start < microseconds {}
}

pub fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = now();
    work()?;
    Ok(now() - start)
}

/// The percentage of a core that this process, with all its threads, uses during `work`.
pub fn cpu_share(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let used = || read(libc::CLOCK_PROCESS_CPUTIME_ID);
    let before = used();
    let elapsed = time(work)?;
    Ok(100.0 * (used() - before) / elapsed)
}

pub fn percentile(times: &mut [f64], percent: usize) -> f64 {
    times.sort_unstable_by(f64::total_cmp);
    times[(times.len() * percent).div_ceil(100) - 1]
}

/// The median time of each of `N` pieces of work. They take turns, so that drift hits all alike,
/// and each turn starts with an untimed run, which fills the caches.
pub fn medians<const N: usize>(
    turns: usize,
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for which in (0..N).cycle().take(turns * N) {
        work(which)?;
        times[which].push(time(|| work(which))?);
    }
    Ok(times.map(|mut times| percentile(&mut times, 50)))
}
