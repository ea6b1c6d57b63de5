//! Whether copies from or to a sleeping neighbour come so thick that it pays to wake it.
//!
//! The kernel's copies wake nobody, so without this a neighbour that could help would sleep on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// About what it costs to wake a neighbour, in nanoseconds.
const WAKING: u64 = 200_000;
/// About what a slow kernel takes for cold memory. The clock would count preemptions as work.
const NANOS_PER_CALL: u64 = 2000;
const BYTES_PER_NANO: u64 = 4;

/// The time by which the recent copies would be done at half their speed. Threads that race for it
/// lose a copy from the count, which does no harm.
#[derive(Default)]
pub(super) struct Demand(AtomicU64);

impl Demand {
    /// True once copying has taken over half of the time for longer than waking takes. Until then
    /// it counts the `len` bytes, which the kernel is about to copy.
    pub fn is_high_with(&self, len: usize, now: Duration) -> bool {
        let now = now.as_nanos() as u64;
        let backlog = self.0.load(Relaxed).saturating_sub(now);
        if backlog <= WAKING {
            let cost = NANOS_PER_CALL + len as u64 / BYTES_PER_NANO;
            self.0.store(now + backlog + 2 * cost, Relaxed);
        }
        backlog > WAKING
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of a thousand copies, one each `period` microseconds, first finds the demand high.
    fn first_to_wake(len: usize, period: u64) -> Option<u64> {
        let demand = Demand::default();
        (0..1000).find(|nth| demand.is_high_with(len, Duration::from_micros(nth * period)))
    }

    #[test]
    fn only_a_dense_run_of_copies_wakes() {
        assert!(matches!(first_to_wake(4096, 3), Some(50..200)));
        assert_eq!(first_to_wake(4096, 10), None);
        assert_eq!(first_to_wake(4 << 20, 500), Some(1));
        assert_eq!(first_to_wake(4 << 20, 3000), None);
    }
}
