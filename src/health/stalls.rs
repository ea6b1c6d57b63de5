//! What a long wait does to have itself explained, by the watchdog or in its timeout.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::diagnosis::Diagnosis;
use super::foreign::ForeignCall;
use super::lookout::Lookout;
use super::polls::Polls;
use super::status::{Need, Stall};
use super::survey::{Listed, Survey};
use super::watchdog::Watchdog;
use crate::platform;
use crate::ranks::{Host, Topic};
use crate::transport::{Engine, Message};

/// A shorter timeout is a way to poll, and leaves no time to ask other ranks.
const SHORTEST_EXPLAINED: Duration = Duration::from_millis(50);
/// Other ranks are asked half-way to a timeout, or else this long before it.
const LONGEST_LEAD: Duration = Duration::from_secs(1);

pub(crate) struct Stalls {
    pub survey: Survey,
    watchdog: Option<Watchdog>,
    lookout: Option<Lookout>,
}

/// Who is at fault for a timeout, and why.
pub(crate) struct Verdict {
    pub culprit: Option<usize>,
    pub sentences: Vec<String>,
}

impl Stalls {
    pub(super) fn new(host: &Host, size: usize, watchdog: Option<Duration>) -> Self {
        Self {
            survey: Survey::new(host.rank, host.neighbours.clone()),
            watchdog: watchdog.map(|limit| Watchdog::new(limit, host.rank, size)),
            lookout: watchdog.map(Lookout::new),
        }
    }

    pub fn list(&mut self, stall: Stall, start: Instant) -> Arc<Listed> {
        self.survey.list(stall, start)
    }

    /// Returns the watchdog's report, if this rank is to print one now.
    pub fn look(
        &mut self,
        wait: &Listed,
        timeout: Option<Duration>,
        transport: &Engine,
    ) -> Option<String> {
        let now = platform::now();
        // The last quarter is left for the answers.
        let asking = timeout.and_then(|timeout| asking_period(wait, timeout));
        if let Some((since, _)) = asking.filter(|&(since, end)| (since..end).contains(&now)) {
            self.ask_about(wait, since, transport);
        }
        self.watchdog.as_mut()?.look((&wait.stall, wait.start), &mut self.survey, transport)
    }

    pub fn watch(&mut self, calls: &[&'static ForeignCall]) {
        self.lookout.iter_mut().for_each(|lookout| lookout.watch(calls));
    }

    /// As [`Self::look`], for all that holds this rank up and is no wait.
    pub(super) fn look_out(&mut self, polls: &Polls, transport: &Engine) -> Option<String> {
        let (watchdog, lookout) = self.watchdog.as_mut().zip(self.lookout.as_mut())?;
        let sighted = lookout.look(polls, platform::now());
        self.survey.sighted = (sighted.clone(), lookout.headway);
        let mut all = sighted.iter();
        all.find_map(|(stall, start)| watchdog.look((stall, *start), &mut self.survey, transport))
    }

    fn ask_about(&mut self, wait: &Listed, since: Instant, transport: &Engine) {
        self.survey.ask(self.survey.rank, since, transport);
        let answers = self.survey.answers(since);
        let diagnosis = Diagnosis::new(&answers);
        diagnosis.explain(self.survey.rank, &wait.stall);
        diagnosis
            .into_unasked()
            .into_iter()
            .for_each(|rank| self.survey.ask(rank, since, transport));
    }

    /// Explains a wait whose time is up.
    pub fn judge(&mut self, wait: &Listed, timeout: Duration) -> Option<Verdict> {
        let answers = self.survey.answers(asking_period(wait, timeout)?.0);
        if let (Need::Meeting(_), Some(until)) =
            (&wait.stall.need, platform::now().checked_add(timeout))
        {
            self.survey.note_lapse(&wait.stall, until);
        }
        answers.get(&self.survey.rank)?;
        let (cause, notes) = Diagnosis::new(&answers).explain(self.survey.rank, &wait.stall);
        let culprit = cause.culprits.iter().next();
        let words = Some(cause.words).filter(|words| !words.is_empty());
        Some(Verdict { culprit, sentences: words.into_iter().chain(notes).collect() })
    }

    pub(super) fn receive(&mut self, topic: Topic, message: &Message, engine: &Engine) {
        match (topic, &mut self.watchdog) {
            (Topic::Status, _) => self.survey.receive(message),
            (Topic::Reported, watchdog) => watchdog.iter_mut().for_each(Watchdog::note_report),
            (Topic::Alarm, Some(watchdog)) => {
                watchdog.note_survey((message.from.0 as usize) < self.survey.rank);
                self.survey.answer(message, engine);
            }
            _ => self.survey.answer(message, engine),
        }
    }
}

/// When the questions begin and end that are to explain a timeout.
fn asking_period(wait: &Listed, timeout: Duration) -> Option<(Instant, Instant)> {
    let end = wait.start.checked_add(timeout).filter(|_| timeout >= SHORTEST_EXPLAINED)?;
    let lead = LONGEST_LEAD.min(timeout / 2);
    Some((end - lead, end - lead / 4))
}

/// How long a wait with `timeout` may sleep, if it is to ask its questions in time.
pub(crate) fn longest_sleep(timeout: Duration) -> Duration {
    timeout.max(SHORTEST_EXPLAINED) / 8
}
