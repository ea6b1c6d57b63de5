//! The watchdog: one rank reports on all the waits of the job that have lasted too long.
//!
//! A rank with such a wait surveys all others, which holds back their own reports. Ranks begin at
//! different times, so that few survey at once, and of those that do, the lowest goes on.

use std::time::{Duration, Instant};

use super::report::{self, Waiter};
use super::status::Stall;
use super::survey::{Answers, Survey};
use crate::platform;
use crate::ranks::Topic;
use crate::transport::Engine;

/// It takes a few looks to see that polls get nowhere.
const SHORTEST_FOR_POLLS: Duration = Duration::from_secs(1);
/// In a larger job, too many ranks would survey at once if only their numbers set them apart.
const SMALL_JOB: usize = 64;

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
        let delay = match size {
            ..=SMALL_JOB => patience.mul_f64(rank as f64 / size as f64),
            _ => patience * wave(rank, size),
        };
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

    fn limit_for(&self, is_poll: bool) -> Duration {
        if is_poll { self.limit.max(SHORTEST_FOR_POLLS) } else { self.limit }
    }

    fn is_overdue(&self, (stall, start): (&Stall, Instant), now: Instant) -> bool {
        self.reported_before.is_none_or(|before| start > before)
            && now - start >= self.limit_for(stall.is_poll).saturating_add(self.delay)
    }

    /// One look for a wait and its start. Returns the report, if this rank is to print one.
    pub fn look(
        &mut self,
        wait: (&Stall, Instant),
        survey: &mut Survey,
        transport: &Engine,
    ) -> Option<String> {
        let now = platform::now();
        if !self.is_overdue(wait, now) {
            return None;
        }
        // The wait that began a survey may have ended before it could report.
        self.surveying_since.take_if(|since| now - *since > 3 * self.patience);
        let Some(since) = self.surveying_since else {
            // A rank may poll for as long as others make headway, and must not keep them all busy.
            let rest = if wait.0.is_poll { self.limit_for(true) } else { Duration::ZERO };
            let pause = rest.saturating_add(2 * self.patience + self.delay);
            if self.surveyed.is_none_or(|then| now - then > pause) {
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
        let waiters = self.waiters(&answers);
        if waiters.iter().all(|waiter| waiter.rank != survey.rank) {
            self.surveyed = Some(now);
            return None;
        }
        self.cover(Some(since));
        for of_one in waiters.chunk_by(|one, next| one.rank == next.rank) {
            if of_one[0].rank != survey.rank {
                Topic::Reported.send(transport, of_one[0].rank, 0, &[]);
            }
        }
        Some(report::write(&waiters, &answers))
    }

    /// The long waits, by rank. Polls count only if no rank has lately made headway.
    fn waiters<'a>(&self, answers: &'a Answers) -> Vec<Waiter<'a>> {
        let mut headway = answers.values().flatten().filter_map(|status| status.since_headway);
        let has_headway = headway.any(|since| since < self.limit_for(true) / 2);
        let of_rank = answers.iter().flat_map(|(&rank, status)| {
            let stalls = status.iter().flat_map(|status| &status.stalls);
            stalls.map(move |(stall, waited)| Waiter { rank, stall, waited: *waited })
        });
        let is_long = |it: &Waiter| it.waited >= self.shortest();
        of_rank.filter(|it| is_long(it) && !(it.stall.is_poll && has_headway)).collect()
    }
}

/// How many waves of ranks go before this one. Each is eight times as large as the last, and is
/// scattered over the job, so that of any ranks that wait, only a few are in the first.
fn wave(rank: usize, size: usize) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    let place = (u128::from((rank as u64).wrapping_mul(GOLDEN_RATIO)) * size as u128) >> 64;
    (place / 2).checked_ilog(8).map_or(0, |waves| waves + 1)
}
