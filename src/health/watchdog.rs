//! The watchdog: one rank reports on all the waits of the job that have lasted too long.
//!
//! A rank with such a wait surveys all others, which holds back their own reports. Ranks begin at
//! different times, so that few survey at once, and of those that do, the lowest goes on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::diagnosis::Diagnosis;
use super::status::{Need, Stall};
use super::survey::{Answers, Survey};
use crate::platform;
use crate::ranks::{RankSet, Topic};
use crate::transport::Engine;

/// How many different waits one report explains.
const WAITS_SHOWN: usize = 8;

pub(super) struct Watchdog {
    limit: Duration,
    /// How long other ranks have to answer.
    patience: Duration,
    /// How long this rank lets lower ones go first.
    delay: Duration,
    size: usize,
    surveying_since: Option<Instant>,
    /// When another rank last surveyed this one.
    surveyed: Option<Instant>,
    /// The waits that began before this have been reported.
    reported_before: Option<Instant>,
}

impl Watchdog {
    pub fn new(limit: Duration, rank: usize, size: usize) -> Self {
        let patience = (limit / 4).clamp(Duration::from_millis(250), Duration::from_secs(1));
        let delay = patience.mul_f64(rank as f64 / size as f64);
        let (surveying_since, surveyed, reported_before) = Default::default();
        Self { limit, patience, delay, size, surveying_since, surveyed, reported_before }
    }

    /// A report covers the waits that have lasted this long.
    fn shortest(&self) -> Duration {
        self.limit / 2
    }

    pub fn note_survey(&mut self, is_by_lower_rank: bool) {
        self.surveyed = Some(platform::now());
        self.surveying_since.take_if(|_| is_by_lower_rank);
    }

    pub fn note_report(&mut self) {
        self.cover(self.surveyed);
        self.surveying_since = None;
    }

    fn cover(&mut self, survey: Option<Instant>) {
        let before = survey.and_then(|survey| survey.checked_sub(self.shortest()));
        self.reported_before = self.reported_before.max(before);
    }

    fn is_overdue(&self, start: Instant, now: Instant) -> bool {
        self.reported_before.is_none_or(|before| start > before)
            && now - start >= self.limit.saturating_add(self.delay)
    }

    /// One look for a wait that began at `start`. Returns the report, if this rank is to print one.
    pub fn look(
        &mut self,
        start: Instant,
        survey: &mut Survey,
        transport: &Engine,
    ) -> Option<String> {
        let now = platform::now();
        if !self.is_overdue(start, now) {
            return None;
        }
        // The wait that began a survey may have ended before it could report.
        self.surveying_since.take_if(|since| now - *since > 3 * self.patience);
        let Some(since) = self.surveying_since else {
            if self.surveyed.is_none_or(|then| now - then > 2 * self.patience + self.delay) {
                self.surveying_since = Some(now);
                (0..self.size).for_each(|rank| survey.ask_again(rank, Topic::Alarm, transport));
            }
            return None;
        };
        let answers = survey.answers(since);
        if now - since < self.patience && answers.values().any(Option::is_none) {
            return None;
        }
        self.surveying_since = None;
        self.long_waits(survey.rank, &answers).next()?;
        self.cover(Some(since));
        for rank in answers.keys().copied().filter(|&rank| rank != survey.rank) {
            if self.long_waits(rank, &answers).next().is_some() {
                Topic::Reported.send(transport, rank, 0, &[]);
            }
        }
        Some(self.report(survey.rank, &answers))
    }

    fn long_waits<'a>(
        &self,
        rank: usize,
        answers: &'a Answers,
    ) -> impl Iterator<Item = &'a (Stall, Duration)> {
        let stalls = answers.get(&rank).into_iter().flatten().flat_map(|status| &status.stalls);
        stalls.filter(|(_, waited)| *waited >= self.shortest())
    }

    fn report(&self, me: usize, answers: &Answers) -> String {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for rank in [me].into_iter().chain(answers.keys().copied().filter(|&rank| rank != me)) {
            for (stall, waited) in self.long_waits(rank, answers) {
                let need = Some(&stall.need).filter(|need| !matches!(need, Need::Meeting(_)));
                // Collective calls come last, since they are mostly held up by the other waits.
                let key = (need.is_none(), stall.scope, &stall.operation, need);
                alike.entry(key).or_default().push((rank, stall, *waited));
            }
        }
        let (diagnosis, mut lines) = (Diagnosis::new(answers), Vec::new());
        for waits in alike.values().take(WAITS_SHOWN) {
            let (rank, stall, waited) = waits[0];
            let (cause, mut notes) = diagnosis.explain(rank, stall);
            lines.push(
                cause.after(format!("rank {rank} has waited {waited:.1?} in {}", stall.call)),
            );
            let others = waits.iter().map(|(other, ..)| *other).filter(|&other| other != rank);
            let others = RankSet::from_iter(others);
            notes.extend((!others.is_empty()).then(|| others.doing("waits", "wait") + " likewise"));
            // A deadlock is named once, however many waits lead to it.
            let is_told = |note: &String| {
                let head = note.split_inclusive("locks:").next().unwrap_or(note);
                lines.iter().any(|line| line.trim_start().starts_with(head))
            };
            notes.retain(|note| !is_told(note));
            lines.extend(notes.iter().map(|note| format!("  {note}")));
        }
        let rest = alike.values().skip(WAITS_SHOWN).flatten().map(|(rank, ..)| *rank);
        let rest = RankSet::from_iter(rest);
        lines.extend((!rest.is_empty()).then(|| rest.doing("has", "have") + " other long waits"));
        let silent = diagnosis.describe_silent(answers.keys().copied());
        let silent = silent.into_iter().filter(|note| lines.iter().all(|line| line.trim() != note));
        lines.extend(Vec::from_iter(silent));
        lines.push("this is the watchdog's report; the ranks go on waiting".into());
        lines.iter().map(|line| format!("onesided: {line}\n")).collect()
    }
}
