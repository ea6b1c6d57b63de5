//! What is recorded of a window while it lives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::call::CallKind;
use super::format::{Frame, Tally, Traffic, Window};
use crate::config::Route;
use crate::platform::QuickMutex;
use crate::transport::{Engine, LockWaits, OpenRegion, RemoteRegion};

/// The last class of sizes takes all that are larger.
const SIZES: usize = 41;

/// The way to one rank of the window.
#[derive(Clone)]
pub(crate) struct Link {
    pub region: OpenRegion,
    pub reason: &'static str,
    /// Whether memory from the runtime would have been mapped instead.
    pub mappable: bool,
}

pub(crate) struct WindowProfile {
    pub(super) id: u64,
    own: Arc<RemoteRegion>,
    counts: QuickMutex<Counts>,
    /// By call.
    untimed: [AtomicU64; CallKind::ALL.len()],
}

#[derive(Clone)]
struct Counts {
    name: String,
    kind: &'static str,
    made_at: Vec<Frame>,
    calls: [Tally; CallKind::ALL.len()],
    sizes: [[u64; SIZES]; CallKind::OPERATIONS],
    /// By the route that each operation took.
    bytes: [u64; 3],
    /// By rank in the job.
    targets: FxHashMap<usize, Target>,
}

#[derive(Clone)]
struct Target {
    link: Link,
    /// The operations and bytes on the link's route.
    volume: (u64, u64),
    /// Those that were mapped though the link is not, as in a dynamic window.
    mapped: (u64, u64),
    /// Those of this rank's CPU.
    lock_waits: LockWaits,
}

/// The operations of any number of windows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub puts: u64,
    pub gets: u64,
    pub accumulates: u64,
    /// By route.
    pub bytes: [u64; 3],
}

impl WindowProfile {
    pub(super) fn new(id: u64, kind: &'static str, own: Arc<RemoteRegion>) -> Self {
        let (name, made_at, bytes, targets) = Default::default();
        let (calls, sizes) = ([Tally::default(); _], [[0; _]; _]);
        let counts = QuickMutex::new(Counts { name, kind, made_at, calls, sizes, bytes, targets });
        Self { id, own, counts, untimed: [const { AtomicU64::new(0) }; _] }
    }

    pub fn set_name(&self, name: String) {
        self.counts.lock().name = name;
    }

    pub(super) fn set_made_at(&self, stack: Vec<Frame>) {
        self.counts.lock().made_at = stack;
    }

    pub fn count_untimed(&self, call: CallKind) {
        self.untimed[call as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_call(&self, call: CallKind, time: u64) {
        self.counts.lock().calls[call as usize].add(Tally::once(time));
    }

    #[inline]
    pub(super) fn count_operation(
        &self,
        (call, time): (CallKind, u64),
        (rank, route, bytes): (usize, Route, u64),
        link: impl FnOnce() -> Link,
    ) {
        let mut counts = self.counts.lock();
        counts.calls[call as usize].add(Tally::once(time));
        let class = u64::BITS - bytes.saturating_sub(1).leading_zeros();
        counts.sizes[call as usize][(class as usize).min(SIZES - 1)] += 1;
        counts.bytes[route as usize] += bytes;
        let target = counts.target(rank, link);
        let is_exception = route == Route::Mapped && target.link.region.route() != route;
        let volume = if is_exception { &mut target.mapped } else { &mut target.volume };
        *volume = (volume.0 + 1, volume.1 + bytes);
    }

    /// Notes that a lock of `rank` is taken, and what this rank's CPU has waited for it.
    pub fn count_lock(&self, rank: usize, waits: LockWaits, link: impl FnOnce() -> Link) {
        self.counts.lock().target(rank, link).lock_waits.add(waits);
    }

    pub(super) fn add_to(&self, totals: &mut Totals) {
        let counts = self.counts.lock();
        let count = |call| counts.calls[call as usize].count;
        totals.puts += count(CallKind::Put);
        totals.gets += count(CallKind::Get);
        totals.accumulates +=
            count(CallKind::Accumulate) + count(CallKind::Fetch) + count(CallKind::CompareSwap);
        totals.bytes.iter_mut().zip(counts.bytes).for_each(|(sum, bytes)| *sum += bytes);
    }

    /// The window's record, and its traffic by target. The transport has seen the other lock waits.
    pub(super) fn sum_up(&self, transport: Option<&Engine>) -> (Window, Vec<(usize, Traffic)>) {
        // This is a copy, since the transport's locks come before ours.
        let (counts, own) = (self.counts.lock().clone(), self.own.name());
        let mut window = Window {
            id: Some(self.id),
            name: counts.name,
            kind: counts.kind.into(),
            made_at: counts.made_at,
            windows: 1,
            ..Window::default()
        };
        let mut calls = counts.calls;
        for (tally, untimed) in calls.iter_mut().zip(&self.untimed) {
            tally.count += untimed.load(Relaxed);
        }
        window.calls = named(CallKind::ALL.iter().copied().zip(calls));
        for (call, sizes) in CallKind::ALL.iter().zip(&counts.sizes) {
            if let Some(largest) = sizes.iter().rposition(|&count| count > 0) {
                window.sizes.insert(call.name().into(), sizes[..=largest].into());
            }
        }
        let (mut by_target, mut locks) = (Vec::new(), BTreeMap::<_, LockWaits>::new());
        if let Some(region) = transport.and_then(|transport| transport.region(own.id)) {
            locks.insert(own.owner, region.lock_waits());
        }
        for (rank, Target { link, volume, mapped, lock_waits }) in counts.targets {
            let of_route = |it: &Engine| it.with_used_channel(&link.region, |it| it.lock_waits());
            let waits = locks.entry(rank).or_default();
            waits.add(lock_waits);
            waits.add(transport.and_then(of_route).unwrap_or_default());
            let ways = [
                (volume, link.region.route(), link.reason, link.mappable),
                (mapped, Route::Mapped, "same host, and the memory can be shared", false),
            ];
            for ((operations, bytes), route, reason, mappable) in ways {
                let (route, reason) = (route.to_string(), reason.into());
                let traffic = Traffic { route, reason, mappable, operations, bytes };
                if operations == 0 {
                    continue;
                }
                traffic.add_to(&mut window.traffic);
                by_target.push((rank, traffic));
            }
        }
        for (owner, LockWaits { count, time, longest }) in locks {
            if count > 0 {
                window.locks.push((Some(owner), Tally { count, time, longest }));
            }
        }
        (window, by_target)
    }
}

impl Counts {
    #[inline]
    fn target(&mut self, rank: usize, link: impl FnOnce() -> Link) -> &mut Target {
        let (volume, mapped, lock_waits) = Default::default();
        let new = || Target { link: link(), volume, mapped, lock_waits };
        self.targets.entry(rank).or_insert_with(new)
    }
}

/// The calls that were made, by name.
pub(super) fn named(calls: impl IntoIterator<Item = (CallKind, Tally)>) -> BTreeMap<String, Tally> {
    let made = calls.into_iter().filter(|(_, tally)| tally.count > 0);
    made.map(|(call, tally)| (call.name().into(), tally)).collect()
}
