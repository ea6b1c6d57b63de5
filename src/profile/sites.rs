//! The time in calls, by where the program made them.
//!
//! A look at the stack costs as much as a hundred small operations, so short calls are sampled:
//! whenever a thread has spent one more *step* in a kind of call, the call that it is in gets the
//! whole step. A call that is longer than a step gets its own time.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::call::CallKind;
use super::format::{Frame, Site};
use super::stack::Binaries;
use crate::platform::{self, Mutex};

/// So many calls of each kind are all looked at. Then each look makes the step longer.
const FIRST_CALLS: u64 = 32;
const GROWTH: u64 = 1_000;
const LONGEST_STEP: u64 = 1_000_000;
/// When there are this many stacks, the half with less time is summed under the empty stack.
const CAPACITY: usize = 1024;

thread_local! {
    static SAMPLERS: [Sampler; CallKind::ALL.len()] = const { [const { Sampler::new() }; _] };
}

struct Sampler {
    /// The time that no call has been given yet.
    owed: Cell<u64>,
    looks: Cell<u64>,
}

impl Sampler {
    const fn new() -> Self {
        Self { owed: Cell::new(0), looks: Cell::new(0) }
    }

    /// The time to give to a call that took `time`, if any.
    #[inline]
    fn weigh(&self, time: u64) -> Option<u64> {
        let step = (self.looks.get().saturating_sub(FIRST_CALLS) * GROWTH).min(LONGEST_STEP);
        if time < step {
            self.owed.update(|owed| owed + time);
            self.owed.set(self.owed.get().checked_sub(step)?);
        }
        self.looks.update(|looks| looks + 1);
        Some(time.max(step))
    }
}

#[derive(Default)]
pub(super) struct Sites {
    pub binaries: Binaries,
    /// The time that all looks have taken.
    pub cost: AtomicU64,
    times: Mutex<FxHashMap<(CallKind, Vec<Frame>), u64>>,
}

impl Sites {
    /// To be called by the thread that made the call, before that returns.
    #[inline]
    pub fn offer(&self, call: CallKind, time: u64) {
        if let Some(time) = SAMPLERS.with(|samplers| samplers[call as usize].weigh(time)) {
            self.add(call, self.look(), time);
        }
    }

    /// The calling thread's stack.
    #[cold]
    pub fn look(&self) -> Vec<Frame> {
        let (began, stack) = (platform::now(), self.binaries.stack());
        self.cost.fetch_add((platform::now() - began).as_nanos() as u64, Relaxed);
        stack
    }

    fn add(&self, call: CallKind, stack: Vec<Frame>, time: u64) {
        let mut times = self.times.lock();
        *times.entry((call, stack)).or_default() += time;
        if times.len() >= CAPACITY {
            let mut all = Vec::from_iter(times.drain());
            all.select_nth_unstable_by_key(CAPACITY / 2, |(_, time)| *time);
            times.extend(all.drain(CAPACITY / 2..));
            for ((call, _), time) in all {
                *times.entry((call, Vec::new())).or_default() += time;
            }
        }
    }

    pub fn all(&self) -> Vec<Site> {
        let times = self.times.lock();
        let sites = times.iter().map(|((call, stack), &time)| Site {
            call: call.name().into(),
            time,
            stack: stack.clone(),
        });
        sites.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_looks_share_the_time_out_as_it_was_spent() {
        let (sampler, mut random) = (Sampler::new(), fastrand::Rng::with_seed(1));
        // In each round: many quick calls, a slower one, and one that is longer than the first steps.
        let sites = [(400, 40..60), (1, 20_000..40_000), (1, 100_000..200_000)];
        let (mut spent, mut given) = ([0; 3], [0; 3]);
        for _ in 0..10_000 {
            for (site, (calls, times)) in sites.iter().enumerate() {
                for time in (0..*calls).map(|_| random.u64(times.clone())) {
                    spent[site] += time;
                    given[site] += sampler.weigh(time).unwrap_or(0);
                }
            }
        }
        assert!(sampler.looks.get() < 3000, "{}", sampler.looks.get());
        assert_eq!(given.iter().sum::<u64>() + sampler.owed.get(), spent.iter().sum());
        let is_near = |(spent, given): (&u64, u64)| spent.abs_diff(given) < spent / 6;
        assert!(spent.iter().zip(given).all(is_near), "{spent:?} {given:?}");
    }

    #[test]
    fn any_number_of_stacks_keeps_the_sum_and_the_heaviest() {
        let sites = Sites::default();
        for nth in 0..10_000 {
            sites.add(CallKind::Put, vec![(0, nth)], 1);
            sites.add(CallKind::Put, vec![(1, 0)], 1);
        }
        let all = sites.all();
        assert!(all.len() < CAPACITY);
        assert_eq!(all.iter().map(|site| site.time).sum::<u64>(), 20_000);
        assert!(all.iter().any(|site| site.stack == [(1, 0)] && site.time == 10_000));
    }
}
