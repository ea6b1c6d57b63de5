//! The times of a case's iterations, and their statistics.

use std::time::Duration;

/// One iteration.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Until the last call has returned.
    pub launch: Duration,
    /// From then until the flush has returned.
    pub transfer: Duration,
}

/// In microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub p99: f64,
    pub mean: f64,
}

impl Spread {
    /// Percentiles are by nearest rank, so each is a time that was measured.
    fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut times: Vec<_> = times.map(|time| time.as_nanos() as f64 / 1e3).collect();
        if times.is_empty() {
            return Self::default();
        }
        times.sort_unstable_by(f64::total_cmp);
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        let mean = times.iter().sum::<f64>() / times.len() as f64;
        Self { median: percentile(50), p99: percentile(99), mean }
    }
}

pub struct Timing {
    pub launch: Spread,
    pub transfer: Spread,
    pub total: Spread,
}

impl Timing {
    pub fn of(samples: &[Sample]) -> Self {
        let spread = |time: fn(&Sample) -> Duration| Spread::of(samples.iter().map(time));
        Self {
            launch: spread(|sample| sample.launch),
            transfer: spread(|sample| sample.transfer),
            total: spread(|sample| sample.launch + sample.transfer),
        }
    }
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let spread = |last| Spread::of((1..=last).rev().map(Duration::from_micros));
    assert_eq!(spread(200), Spread { median: 100.0, p99: 198.0, mean: 100.5 });
    assert_eq!(spread(3), Spread { median: 2.0, p99: 3.0, mean: 2.0 });
    assert_eq!(spread(1), Spread { median: 1.0, p99: 1.0, mean: 1.0 });
}
