//! What to change, where the figures make the cause plain and the gain is worth the trouble.
//!
//! Each rule says how much of the ranks' time its remedy could save. Time in a fence or a
//! collective call is mostly a wait for a late rank, which no faster route would shorten. So a rule
//! counts only as much of it as the work itself can explain. Nor does it count the time that the
//! profile itself has added.

use std::cmp::Reverse;
use std::collections::HashMap;

use onesided::raw::profile::{Tally, Traffic, Window};

use super::summary::{Activity, RankTime, Summary, volume};
use super::words::{self, bytes, counted, percent, sum, time};

/// A saving is worth a word from this share of the ranks' time, and from this time for each rank.
const NOTABLE: f64 = 0.03;
const NOTICEABLE: u64 = 2_000_000;
const MOST_ADVICE: usize = 5;
/// Fewer operations or windows than this are no habit.
const MANY_OPERATIONS: u64 = 1000;
const MANY_WINDOWS: u64 = 100;
/// An operation of up to this size costs little more than its round trip.
const SMALL: u64 = 1024;
const WINDOWS_NAMED: usize = 2;

/// Roughly what an operation on mapped memory takes, and the bytes that it copies in 1 ns.
const OPERATION: u64 = 25;
const COPIED: u64 = 10;
/// Roughly what messages add to a fence, by call, by operation, and in bytes for 1 ns.
const FENCE_TRIP: u64 = 2_000;
const FENCE_OPERATION: u64 = 10;
const FENCE_COPIED: u64 = 4;

pub struct Advice {
    pub finding: String,
    pub remedy: &'static str,
    /// For all ranks together.
    saving: u64,
}

impl Advice {
    pub fn gain(&self, summary: &Summary) -> String {
        let (each, share) = (self.saving / summary.times.len() as u64, self.share(summary));
        format!("Could save about {} for each rank, or {} of the run.", time(each), percent(share))
    }

    /// Of the time that the job would have taken without a profile.
    fn share(&self, summary: &Summary) -> f64 {
        let (overhead, run) = summary.overhead();
        // The overhead is an estimate, so a small remainder is not to be trusted.
        let remainder = (1.0 - overhead as f64 / run.max(1) as f64).max(0.25);
        (summary.share(self.saving) / remainder).min(1.0)
    }
}

/// From the largest saving down.
pub fn give(summary: &Summary) -> Vec<Advice> {
    let of_the_job = [unmapped, slow_settings, latecomer, creations].map(|rule| rule(summary));
    let clock = summary.clock();
    let of_windows = summary.windows.iter().flat_map(|(label, window)| {
        [contended_lock(label, window), round_trips(label, window, clock)]
    });
    let mut all = Vec::from_iter(of_the_job.into_iter().chain(of_windows).flatten());
    all.sort_by_key(|advice| Reverse(advice.saving));
    all.truncate(MOST_ADVICE);
    let least = NOTICEABLE * summary.times.len() as u64;
    all.retain(|advice| advice.saving >= least && advice.share(summary) >= NOTABLE);
    all
}

/// Those whose names begin in one of these ways.
fn calls(window: &Window, starts: &[&str]) -> Tally {
    let mut all = Tally::default();
    let chosen =
        window.calls.iter().filter(|(call, _)| starts.iter().any(|it| call.starts_with(it)));
    chosen.for_each(|(_, tally)| all.add(*tally));
    all
}

fn lock_waits(window: &Window) -> u64 {
    sum(window.locks.iter().map(|(_, tally)| tally.time))
}

fn is_unmapped(traffic: &Traffic) -> bool {
    traffic.route != "mapped"
}

fn part_of(time: u64, part: u64, whole: u64) -> u64 {
    (time as f64 * part as f64 / whole.max(1) as f64) as u64
}

/// How much less time a window's calls would have taken, had such traffic been mapped.
fn cost_of_messages(window: &Window, clock: u64, is: impl Fn(&Traffic) -> bool) -> u64 {
    let unmapped = window.traffic.iter().filter(|each| is_unmapped(each));
    let (operations, moved) = volume(unmapped.clone());
    let issuing = calls(window, &["put", "get", "accumulate", "compare_and_swap"]);
    let completing = calls(window, &["flush", "lock", "unlock", "wait_request"]);
    let mut fences = calls(window, &["fence", "complete"]);
    fences.add(window.calls.get("wait").copied().unwrap_or_default());
    let explained = sum([
        fences.count.min(operations).saturating_mul(FENCE_TRIP),
        operations.saturating_mul(FENCE_OPERATION),
        moved / FENCE_COPIED,
    ]);
    let spent = sum([issuing.time, completing.time, fences.time.min(explained)]);
    let (all_operations, all_moved) = volume(&window.traffic);
    let remaining = sum([
        lock_waits(window),
        all_operations.saturating_mul(sum([OPERATION, clock])),
        all_moved / COPIED,
    ]);
    part_of(spent.saturating_sub(remaining), volume(unmapped.filter(|it| is(it))).0, operations)
}

fn unmapped(summary: &Summary) -> Option<Advice> {
    let clock = summary.clock();
    let costs = summary.windows.iter().map(|(label, window)| {
        let mappable = volume(window.traffic.iter().filter(|each| each.mappable));
        (cost_of_messages(window, clock, |each| each.mappable), label, mappable)
    });
    let mut costs = Vec::from_iter(costs);
    // The reader should not be sent to a window that hardly matters.
    let most = costs.iter().map(|(cost, ..)| *cost).max()?;
    costs.retain(|(cost, ..)| *cost > most / 100);
    costs.sort_by_key(|(cost, ..)| Reverse(*cost));
    let windows = words::list(costs.iter().map(|(_, label, _)| label.to_string()), WINDOWS_NAMED);
    Some(Advice {
        finding: format!(
            "{} ({}) between ranks of one host could not be mapped, because the memory is the program's own, in {windows}.",
            counted(sum(costs.iter().map(|(.., volume)| volume.0)), "operation"),
            bytes(sum(costs.iter().map(|(.., volume)| volume.1)))
        ),
        remedy: if summary.header().shares_heap {
            "The shared heap does not cover stacks, static data or small blocks. Take this memory from MPI_Alloc_mem or MPI_Win_allocate."
        } else {
            "If an MPI program has it from malloc, new, allocate or numpy, start the program with `onesided run --share-heap`. Otherwise let the runtime allocate it: MPI_Alloc_mem, MPI_Win_allocate, or onesided's own allocate."
        },
        saving: sum(costs.iter().map(|(cost, ..)| *cost)),
    })
}

fn slow_settings(summary: &Summary) -> Option<Advice> {
    let files = summary.job.files.iter();
    let hosts = HashMap::<_, _>::from_iter(files.map(|file| (file.rank(), &file.header.host)));
    let unmapped = |is: &dyn Fn(usize, usize) -> bool| {
        let pairs = summary.pairs.iter().filter(|((origin, target), _)| is(*origin, *target));
        volume(pairs.flat_map(|(_, all)| all).filter(|each| is_unmapped(each))).0
    };
    let (all, near) = (unmapped(&|_, _| true), unmapped(&|a, b| hosts.get(&a) == hosts.get(&b)));
    let clock = summary.clock();
    let cost =
        sum(summary.windows.iter().map(|(_, window)| cost_of_messages(window, clock, |_| true)));
    let [route, shm, progress] =
        ["ONESIDED_ROUTE", "ONESIDED_SHM", "ONESIDED_PROGRESS"].map(|name| summary.setting(name));
    let (finding, saving) = match (route, shm, progress) {
        ("rdma" | "framed", ..) if near > 0 => (
            format!(
                "ONESIDED_ROUTE={route} kept ranks of one host from mapping each other's memory."
            ),
            part_of(cost, near, all),
        ),
        (_, "off", _) if near > 0 => (
            "ONESIDED_SHM=off sent ranks of one host through the network.".into(),
            part_of(cost, near, all),
        ),
        (.., "manual") => (
            format!(
                "With ONESIDED_PROGRESS=manual, {} had to wait until their targets called in.",
                counted(all, "operation")
            ),
            cost.min(summary.time_in(Activity::Completing)),
        ),
        _ => return None,
    };
    Some(Advice { finding, remedy: "Leave that setting unset.", saving })
}

fn contended_lock(label: &str, window: &Window) -> Option<Advice> {
    let locks = window.locks.iter().filter_map(|(owner, tally)| Some((tally.time, (*owner)?)));
    let ((most, owner), all) = (locks.max()?, lock_waits(window));
    Some(Advice {
        finding: match most == all {
            true => format!("Ranks waited {} for the lock of rank {owner} in {label}.", time(all)),
            false => format!(
                "Ranks waited {} for the locks of {label}, and {} of that for the lock of rank {owner}.",
                time(all),
                time(most)
            ),
        },
        remedy: "Hold it for less long, or spread the data over more ranks. Accumulates and atomics are atomic under a shared lock too.",
        saving: all,
    })
}

fn round_trips(label: &str, window: &Window, clock: u64) -> Option<Advice> {
    let (operations, moved) = volume(window.traffic.iter().filter(|each| is_unmapped(each)));
    let (waits, all) =
        (calls(window, &["flush", "unlock", "wait_request"]), volume(&window.traffic).0);
    let is_habit = operations >= MANY_OPERATIONS.max(all / 2) && waits.count >= all / 2;
    (is_habit && moved / operations <= SMALL).then(|| Advice {
        finding: format!(
            "{} of {} on average were mostly waited for one by one, in {label}.",
            counted(operations, "operation"),
            bytes(moved / operations)
        ),
        remedy: "Issue many before each flush or unlock, so that they share a round trip.",
        saving: waits
            .time
            .saturating_sub(sum([lock_waits(window), all.saturating_mul(sum([OPERATION, clock]))])),
    })
}

/// The rank that all others wait for is the one that waits least.
fn latecomer(summary: &Summary) -> Option<Advice> {
    let meeting = |(rank, times): (&usize, &RankTime)| {
        (times.calls[Activity::Meeting as usize].saturating_sub(times.start_up), *rank)
    };
    let mut ranks = Vec::from_iter(summary.times.iter().map(meeting));
    ranks.sort_unstable();
    let [(least, rank), (next, other), ..] = ranks[..] else { return None };
    let [slowed, others] = [rank, other].map(|rank| summary.times[&rank].overhead());
    let lead = (next - least).saturating_sub(slowed.saturating_sub(others));
    // A rank whose figures are missing or cut off would only seem to wait little.
    (summary.job.is_whole && least < next / 2).then(|| Advice {
        finding: format!(
            "Rank {rank} comes last to fences and collectives: it spent {} in them, and each of the others at least {}.",
            time(least),
            time(next)
        ),
        remedy: "Give it less work, or a core of its own.",
        // The others take over the work, so the rank that is next to last sets the limit.
        saving: lead.saturating_mul(ranks.len() as u64 - 1),
    })
}

fn creations(summary: &Summary) -> Option<Advice> {
    let made = summary.calls.get("window creation")?;
    let mut freed = Tally::default();
    summary.windows.iter().for_each(|(_, window)| freed.add(calls(window, &["free"])));
    let cost = |call: &str, tally: &Tally| {
        let usual = summary.usual.get(call).map(|usual| usual.saturating_mul(tally.count));
        usual.unwrap_or(u64::MAX).min(tally.time)
    };
    let each = made.count / summary.times.len() as u64;
    (each >= MANY_WINDOWS).then(|| Advice {
        finding: format!("Each rank made and freed {}.", counted(each, "window")),
        remedy: "Keep windows, and use them again.",
        saving: sum([cost("window creation", made), cost("free", &freed)]),
    })
}
