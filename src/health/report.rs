//! Puts the long waits of a job on one screen, however many ranks it has.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::diagnosis::{Diagnosis, describe_running};
use super::status::{Need, Stall};
use super::survey::Answers;
use crate::ranks::RankSet;

/// No further wait is explained once the report has this many lines.
const LINES: usize = 12;
/// Of the waits in one call that are for different things, so many are explained.
const VARIANTS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Waiter<'a> {
    pub rank: usize,
    pub stall: &'a Stall,
    pub waited: Duration,
}

pub(super) fn write(waiters: &[Waiter], answers: &Answers) -> String {
    let mut report = Report { diagnosis: Diagnosis::new(answers), lines: Vec::new() };
    report.diagnosis.told = waiters.iter().map(|waiter| waiter.rank).collect();
    let mut rest = Vec::new();
    for variants in report.sort(waiters) {
        let fit = variants.iter().take(VARIANTS).take_while(|alike| report.explain(alike)).count();
        let others = variants[fit..].concat();
        if fit == 0 {
            rest.extend(others);
        } else if !others.is_empty() {
            report.lines.push(heading(&others) + ", each for something else");
        }
    }
    let rest = ranks(&rest);
    report
        .lines
        .extend((!rest.is_empty()).then(|| rest.doing("has", "have") + " other long waits"));
    // Nothing tells whom a poll or a foreign call is waiting for, so it may be any of these.
    if waiters.iter().any(|it| matches!(it.stall.need, Need::Change(..) | Need::Elsewhere)) {
        let waiting = &report.diagnosis.told;
        let others = answers.iter().filter(|(rank, it)| it.is_some() && !waiting.contains(rank));
        report.conclude(describe_running(&others.map(|(rank, _)| *rank).collect()));
    }
    report.conclude(report.diagnosis.describe_silent(answers.keys().copied()));
    report.lines.push("this is the watchdog's report; the ranks go on waiting".into());
    report.lines.iter().map(|line| format!("onesided: {line}\n")).collect()
}

struct Report<'a> {
    diagnosis: Diagnosis<'a>,
    lines: Vec<String>,
}

impl Report<'_> {
    /// Groups the waiters by call, and then by what they need. The likeliest causes come first.
    fn sort<'a>(&self, waiters: &[Waiter<'a>]) -> Vec<Vec<Vec<Waiter<'a>>>> {
        let mut calls = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for &waiter in waiters {
            let Stall { call, need, .. } = waiter.stall;
            // Collective calls and foreign ones are mostly held up by the other waits.
            let follows = matches!(need, Need::Meeting(_) | Need::Elsewhere);
            let variants = calls.entry((follows, call)).or_default();
            variants.entry(waiter.stall.kind()).or_default().push(waiter);
        }
        let is_for_silent = |waiter: &Waiter| {
            waiter.stall.need.rank().is_some_and(|rank| self.diagnosis.is_silent(rank))
        };
        let sorted = |variants: BTreeMap<_, Vec<Waiter<'a>>>| {
            let mut variants = Vec::from_iter(variants.into_values());
            variants.sort_by_cached_key(|it| Reverse((it.iter().any(is_for_silent), it.len())));
            variants
        };
        calls.into_values().map(sorted).collect()
    }

    /// False if there is no room left.
    fn explain(&mut self, alike: &[Waiter]) -> bool {
        if self.lines.len() >= LINES {
            return false;
        }
        let (cause, mut notes) = self.diagnosis.explain(alike[0].rank, alike[0].stall);
        self.lines.push(cause.after(heading(alike)));
        // A deadlock is named once, however many waits lead to it.
        notes.retain(|note| !self.has(note.split_inclusive("locks:").next().unwrap_or(note)));
        self.lines.extend(notes.iter().map(|note| format!("  {note}")));
        true
    }

    fn conclude(&mut self, notes: impl IntoIterator<Item = String>) {
        let new = Vec::from_iter(notes.into_iter().filter(|note| !self.has(note)));
        self.lines.extend(new);
    }

    fn has(&self, start: &str) -> bool {
        self.lines.iter().any(|line| line.trim_start().starts_with(start))
    }
}

fn ranks(waiters: &[Waiter]) -> RankSet {
    waiters.iter().map(|waiter| waiter.rank).collect()
}

/// Says that these ranks are in their one call, and how long the first of them has been.
fn heading(waiters: &[Waiter]) -> String {
    let longest = waiters.iter().map(|waiter| waiter.waited).max().unwrap_or_default();
    let Stall { call, is_poll, .. } = waiters[0].stall;
    let verb = if *is_poll { "polled" } else { "waited" };
    format!("{} {verb} {longest:.1?} in {call}", ranks(waiters).doing("has", "have"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::status::Status;
    use super::*;

    /// The ranks that do the same are scattered, and there are far more kinds of wait than lines.
    #[test]
    fn a_report_on_16384_ranks_fits_a_screen() {
        let status = |rank: usize| {
            let (call, need) = match rank % 4 {
                0 => ("MPI_Barrier".into(), Need::Elsewhere),
                1 => ("get on window 1".into(), Need::Change(rank + 1, 8)),
                2 => (format!("start on window {}", rank % 100), Need::Post(rank + 1)),
                _ => return (rank % 8 == 3).then(Arc::default),
            };
            let stalls = vec![(Stall::new("", call, 0, need), Duration::from_secs(10))];
            Some(Arc::new(Status { stalls, ..Status::default() }))
        };
        let answers = Answers::from_iter((0..16_384).map(|rank| (rank, status(rank))));
        let waiters = Vec::from_iter(answers.iter().filter_map(|(&rank, status)| {
            let (stall, waited) = status.as_ref()?.stalls.first()?;
            Some(Waiter { rank, stall, waited: *waited })
        }));
        let report = write(&waiters, &answers);
        assert!(report.lines().count() <= 24, "{report}");
        assert!(report.lines().all(|line| line.len() <= 200), "{report}");
        for words in ["have other long waits", "and 2036 more are running", "more do not answer"] {
            assert!(report.contains(words), "no {words:?} in {report}");
        }
    }
}
