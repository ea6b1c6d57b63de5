//! What to change, where the figures make the cause plain.

use onesided::raw::profile::{Tally, Traffic, Window};

use super::summary::{Activity, RankTime, Summary, volume};
use super::words::{self, bytes, counted, percent, sum, time};

/// A cost is worth a word from this share of the ranks' time.
const NOTABLE: f64 = 0.1;
/// Fewer operations than this are no habit.
const MANY: u64 = 1000;
/// An operation of up to this size costs little more than its round trip.
const SMALL: u64 = 1024;
const WINDOWS_NAMED: usize = 4;

pub struct Advice {
    pub finding: String,
    pub remedy: &'static str,
}

pub fn give(summary: &Summary) -> Vec<Advice> {
    let rules =
        [unmapped, dynamic, slow_settings, contended_lock, round_trips, latecomer, creations];
    rules.into_iter().filter_map(|rule| rule(summary)).collect()
}

/// The labels of the windows that have such traffic, with its operations and bytes.
fn windows_with(
    summary: &Summary,
    is: impl Fn(&Window, &Traffic) -> bool + Copy,
) -> Option<(String, u64, u64)> {
    let of = |window: &Window| volume(window.traffic.iter().filter(|each| is(window, each)));
    let found = summary.windows.iter().map(|(label, window)| (label, of(window)));
    let found = Vec::from_iter(found.filter(|(_, (operations, _))| *operations > 0));
    let labels = words::list(found.iter().map(|(label, _)| label.to_string()), WINDOWS_NAMED);
    let (operations, bytes): (Vec<_>, Vec<_>) = found.iter().map(|(_, volume)| *volume).unzip();
    (!found.is_empty()).then(|| (labels, sum(operations), sum(bytes)))
}

fn calls(window: &Window, is: impl Fn(&str) -> bool) -> Tally {
    let mut all = Tally::default();
    window.calls.iter().filter(|(call, _)| is(call)).for_each(|(_, tally)| all.add(*tally));
    all
}

fn unmapped(summary: &Summary) -> Option<Advice> {
    let (windows, operations, moved) = windows_with(summary, |_, traffic| traffic.mappable)?;
    Some(Advice {
        finding: format!(
            "The memory of {windows} is the program's own, as from malloc, so {} ({}) between ranks of one host could not be mapped.",
            counted(operations, "operation"),
            bytes(moved)
        ),
        remedy: "Let the runtime allocate it: MPI_Win_allocate or MPI_Alloc_mem, World::allocate, onesided_window_allocate, or World.allocate in Python.",
    })
}

fn dynamic(summary: &Summary) -> Option<Advice> {
    let (windows, operations, _) = windows_with(summary, |window, _| window.kind == "dynamic")?;
    (operations >= MANY && summary.hosts() == 1).then(|| Advice {
        finding: format!(
            "{} on {windows} could not be mapped, though all ranks share a host, because no dynamic window is.",
            counted(operations, "operation")
        ),
        remedy: "If the size is known in advance, allocate a window instead.",
    })
}

fn slow_settings(summary: &Summary) -> Option<Advice> {
    let shares_hosts = summary.hosts() < summary.job.files.len();
    let (_, operations, _) = windows_with(summary, |_, traffic| traffic.route != "mapped")?;
    let is_waiting = summary.share(summary.time_in(Activity::Completing)) >= NOTABLE;
    let [route, shm, progress] =
        ["ONESIDED_ROUTE", "ONESIDED_SHM", "ONESIDED_PROGRESS"].map(|name| summary.setting(name));
    let finding = match (route, shm, progress) {
        ("rdma" | "framed", ..) if shares_hosts => format!(
            "ONESIDED_ROUTE={route} kept ranks of one host from mapping each other's memory."
        ),
        (_, "off", _) if shares_hosts => {
            "ONESIDED_SHM=off sent ranks of one host through the network.".into()
        }
        (.., "manual") if is_waiting => format!(
            "With ONESIDED_PROGRESS=manual, {} had to wait until their targets called in.",
            counted(operations, "operation")
        ),
        _ => return None,
    };
    Some(Advice { finding, remedy: "Leave that setting unset." })
}

fn contended_lock(summary: &Summary) -> Option<Advice> {
    let locks = summary.windows.iter().flat_map(|(label, window)| {
        window.locks.iter().filter_map(move |(owner, tally)| Some((label, (*owner)?, tally)))
    });
    let (window, owner, tally) = locks.max_by_key(|(.., tally)| tally.time)?;
    (summary.share(tally.time) >= NOTABLE).then(|| Advice {
        finding: format!(
            "Ranks waited {} for the lock of rank {owner} in {window}, which is {} of their time.",
            time(tally.time),
            percent(summary.share(tally.time))
        ),
        remedy: "Hold it for less long, or spread the data over more ranks. Accumulates and atomics are atomic under a shared lock too.",
    })
}

fn round_trips(summary: &Summary) -> Option<Advice> {
    summary.windows.iter().find_map(|(label, window)| {
        let (operations, moved) = volume(window.traffic.iter().filter(|each| each.route != "mapped"));
        let is_wait = |call: &str| ["flush", "unlock", "wait_request"].iter().any(|wait| call.starts_with(wait));
        let (waits, all) = (calls(window, is_wait), volume(&window.traffic).0);
        let is_habit = operations >= MANY.max(all / 2) && waits.count >= all / 2;
        (is_habit && moved / operations <= SMALL && summary.share(waits.time) >= NOTABLE).then(|| Advice {
            finding: format!(
                "On {label}, {} of {} on average were mostly waited for one by one, which took {} of the ranks' time.",
                counted(operations, "operation"),
                bytes(moved / operations),
                percent(summary.share(waits.time))
            ),
            remedy: "Issue many before each flush or unlock, so that they share a round trip.",
        })
    })
}

/// The rank that all others wait for is the one that waits least.
fn latecomer(summary: &Summary) -> Option<Advice> {
    let meeting =
        |(rank, times): (&usize, &RankTime)| (times.calls[Activity::Meeting as usize], *rank);
    let mut ranks = Vec::from_iter(summary.times.iter().map(meeting));
    ranks.sort_unstable();
    let [(least, rank), (next, _), ..] = ranks[..] else { return None };
    let lost = sum(ranks.iter().map(|(time, _)| time - least));
    // A rank whose figures are missing or cut off would only seem to wait little.
    let is_known = summary.job.is_whole;
    (is_known && least < next / 2 && summary.share(lost) >= 2.0 * NOTABLE).then(|| Advice {
        finding: format!(
            "Rank {rank} comes last to fences and collectives: it spent {} in them, and each of the others at least {}.",
            time(least),
            time(next)
        ),
        remedy: "Give it less work, or a core of its own.",
    })
}

fn creations(summary: &Summary) -> Option<Advice> {
    let creations = summary.calls.get("window creation")?;
    let frees = summary.windows.iter().map(|(_, window)| calls(window, |call| call == "free").time);
    let share = summary.share(sum(frees.chain([creations.time])));
    let each = creations.count / summary.times.len() as u64;
    (each >= MANY / 10 && share >= NOTABLE).then(|| Advice {
        finding: format!(
            "Making and freeing {} on each rank took {} of the ranks' time, waits for each other included.",
            counted(each, "window"),
            percent(share)
        ),
        remedy: "Keep windows, and use them again.",
    })
}
