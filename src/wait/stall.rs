//! Has a long wait explained: to other ranks, by the watchdog, and in its timeout.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::awaited::{Awaited, RANKS};
use super::core::Core;
use super::runtime::Runtime;
use crate::config::Progress;
use crate::error::{Error, Result, error};
use crate::health::{Listed, Need, Stall, is_leaving};
use crate::platform;

/// A shorter wait explains nothing, and so is not listed.
const SHORTEST_LISTED: Duration = Duration::from_millis(10);
/// How often a rank without a progress thread looks for questions.
const ANSWER_PERIOD: Duration = Duration::from_millis(20);
const ROUNDS_PER_LOOK: usize = 256;

/// What a wait keeps for this, from its start to its end.
pub(super) struct Stalling {
    start: Instant,
    timeout: Option<Duration>,
    listed: Option<Arc<Listed>>,
}

impl Stalling {
    pub fn new(start: Instant, timeout: Option<Duration>) -> Self {
        Self { start, timeout, listed: None }
    }
}

impl Runtime {
    /// A long wait calls this every now and then, with no lock held.
    pub(super) fn look_into(&self, stalling: &mut Stalling, awaited: &Awaited, waited: Duration) {
        // Ranks that are leaving may not be there to answer.
        if waited < SHORTEST_LISTED || is_leaving(awaited.operation) {
            return;
        }
        let Stalling { start, timeout, listed } = stalling;
        // An agent has no ranks to ask.
        if awaited.others != RANKS {
            let is_overdue = |core: &mut Core| core.health.stalls.is_overdue_alone(*start);
            if self.settings.watchdog.is_some() && self.inspect(is_overdue) {
                let whom = awaited.others;
                let line = format!(
                    "onesided: an agent has waited {waited:.1?} in {awaited} for {whom}, and goes on waiting\n"
                );
                eprint!("{line}");
            }
            return;
        }
        let listed = listed.get_or_insert_with(|| {
            let stall = describe(awaited, self.ranks.sites.len());
            self.inspect(|core| core.health.stalls.list(stall, *start))
        });
        if timeout.or(self.settings.watchdog).is_some() {
            let look =
                |core: &mut Core| core.health.stalls.look(listed, *timeout, &mut core.transport);
            if let Some(report) = self.with_core(look) {
                // One write, so that the lines of different ranks do not mix.
                eprint!("{report}");
            }
        }
    }

    /// `their_call` is what the awaited rank has said that it is in, if anything.
    pub(super) fn timed_out(
        &self,
        stalling: &Stalling,
        awaited: &Awaited,
        waited: Duration,
        their_call: &str,
    ) -> Error {
        let judge = |(listed, timeout): (&Arc<Listed>, _)| {
            self.inspect(|core| core.health.stalls.judge(listed, timeout))
        };
        let verdict = stalling.listed.as_ref().zip(stalling.timeout).and_then(judge);
        let culprit = verdict.as_ref().and_then(|verdict| verdict.culprit).or(awaited.rank);
        let why = match verdict.filter(|verdict| !verdict.sentences.is_empty()) {
            Some(verdict) => format!("; {}", verdict.sentences.join("; ")),
            None if their_call.is_empty() => String::new(),
            None => format!(", which is in {their_call}"),
        };
        let whom = culprit.map_or_else(|| awaited.others.into(), |rank| format!("rank {rank}"));
        let error = error!(
            Timeout,
            "timed out after {waited:.1?} waiting for {whom}{why}; nothing was cancelled, so the call may be repeated"
        );
        culprit.into_iter().fold(error, Error::about)
    }

    /// Starts a thread that answers questions while the program computes, if any may come. Unlike
    /// the progress thread it asks for no wake-ups, which would slow the neighbours' signals.
    pub fn start_answering(self: &Arc<Self>) -> Result<()> {
        let (settings, runtime) = (&self.settings, Arc::downgrade(self));
        if settings.watchdog.or(settings.timeout).is_none()
            || settings.progress == Progress::Manual
            || self.ranks.sites.len() == 1
            || self.has_thread()
        {
            return Ok(());
        }
        let is_needed = |this: &Arc<Self>| !this.thread.stopping.load(SeqCst) && !this.has_thread();
        let answer = move || {
            while let Some(runtime) = runtime.upgrade().filter(is_needed) {
                (0..ROUNDS_PER_LOOK).all(|_| runtime.serve());
                drop(runtime);
                platform::sleep(ANSWER_PERIOD);
            }
        };
        let started = platform::spawn_progress_thread(answer)
            .map_err(|cause| error!(Resource, "cannot start the watchdog's thread: {cause}"))?;
        *self.thread.answerer.lock() = Some(started);
        Ok(())
    }
}

/// A wait in no window or group may depend on any of the job's `size` ranks.
fn describe(awaited: &Awaited, size: usize) -> Stall {
    let need = awaited.scope.and_then(|scope| scope.need(awaited));
    let plain = |rank| if awaited.collective { Need::Meeting(rank) } else { Need::Rank(rank) };
    Stall {
        operation: awaited.operation.into(),
        call: awaited.to_string(),
        scope: awaited.scope.map_or(0, |scope| scope.id()),
        members: if awaited.scope.is_some() {
            awaited.members.iter().collect()
        } else {
            (0..size).collect()
        },
        need: need.or(awaited.rank.map(plain)).unwrap_or(Need::Unknown),
    }
}
