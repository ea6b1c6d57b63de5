//! A rank as its runtime's client. It keeps an eye on the other ranks, and has long waits explained.

use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use super::awaited::Awaited;
use super::client::{Client, LongWait};
use super::runtime::Runtime;
use crate::config::Settings;
use crate::error::{Error, Result, error};
use crate::health::{
    FINALIZE, Grace, Health, Need, Polls, Stall, is_leaving, is_part_of_finalize, longest_sleep,
};
use crate::platform::Mutex;
use crate::ranks::{Directory, Members, Ranks, Topic};
use crate::transport::{Engine, News};

/// A shorter wait explains nothing, and so is not listed.
const SHORTEST_LISTED: Duration = Duration::from_millis(10);
const PING_PERIOD: Duration = Duration::from_millis(250);

pub(crate) struct Job {
    pub ranks: Ranks,
    /// Gives windows the numbers by which errors name them.
    pub windows_created: AtomicU32,
    /// There if the watchdog is on.
    pub polls: Option<Box<Polls>>,
    core: Mutex<Core>,
    /// Shared memory tells nobody of a death, be it ours or UCX's.
    watches_neighbours: bool,
}

/// What a rank knows of the others. No operation needs it.
pub(crate) struct Core {
    pub health: Health,
    pub directory: Directory,
}

impl Job {
    pub fn new(ranks: Ranks, settings: &Settings, transport: &Engine) -> Self {
        let health = Health::new(&ranks.host, ranks.sites.len(), settings.watchdog);
        Self {
            ranks,
            windows_created: AtomicU32::new(0),
            core: Mutex::new(Core { health, directory: Directory::default() }),
            polls: settings.watchdog.map(|_| Box::default()),
            watches_neighbours: settings.shm || transport.abilities.shared_queue,
        }
    }

    /// The earliest death among some ranks.
    pub fn first_death(&self, among: &Members) -> Option<Error> {
        self.core.lock().health.first_death(among).cloned()
    }

    /// Sends a message that means nothing, so that the network notices if the rank is dead.
    fn ping(&self, rank: usize, transport: &Engine) {
        if !self.ranks.host.distance(rank).is_near() {
            Topic::Ping.send_unless_backed_up(transport, rank);
        }
    }

    /// Lists the wait for other ranks to ask about, and has the watchdog look at it.
    fn list(&self, wait: &mut LongWait, awaited: &Awaited, transport: &Engine) {
        let listed = wait.listed.get_or_insert_with(|| {
            let stall = describe(awaited, self.ranks.sites.len());
            self.core.lock().health.stalls.list(stall, wait.start)
        });
        if wait.timeout.is_some() || self.polls.is_some() {
            let report = self.core.lock().health.stalls.look(listed, wait.timeout, transport);
            // One write, so that the lines of different ranks do not mix.
            report.into_iter().for_each(|report| eprint!("{report}"));
        }
    }
}

impl Runtime<Job> {
    /// Lends the core to `work`, and then sends what that queued.
    pub fn with_core<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let outcome = work(&mut self.client.core.lock());
        self.send_queued();
        outcome
    }
}

impl Client for Job {
    fn hear(&self, news: News, transport: &Engine) -> bool {
        let Core { health, directory } = &mut *self.core.lock();
        match news {
            News::Message(message) => match Topic::of(message.subject) {
                Some(topic @ (Topic::CardWanted | Topic::Card | Topic::Post | Topic::Signal)) => {
                    directory.receive(topic, message, transport)
                }
                _ => health.receive(message, transport),
            },
            News::Lost(peer, error) => {
                health.note_loss(peer.0 as usize, error, transport);
                return true;
            }
            News::Retired(_) | News::Ended(_) | News::Edge(_) => {}
        }
        false
    }

    /// Looks for ranks that have died, for what they left jammed, and for polls in vain.
    fn watch(&self, _: Instant, transport: &Engine) -> bool {
        let watched = self.ranks.host.neighbours.iter().filter(|_| self.watches_neighbours);
        let gone: Vec<_> = watched.filter(|(_, neighbour)| !neighbour.is_alive()).collect();
        let health = &mut self.core.lock().health;
        // A dead rank's TCP connections are reset, but an adapter tells only those who send to it.
        if let Some(rank) = health.watched_rank().filter(|_| transport.abilities.native_rma) {
            self.ping(rank, transport);
        }
        gone.iter().for_each(|(rank, _)| health.note_exit(*rank, transport));
        if let Some(report) = self.polls.as_ref().and_then(|it| health.look_out(it, transport)) {
            eprint!("{report}");
        }
        health.look_for_jam(transport) || !gone.is_empty()
    }

    fn review(&self, wait: &mut LongWait, awaited: &Awaited, transport: &Engine) -> Result<()> {
        if let Some(rank) = awaited.rank.filter(|_| wait.waited >= wait.pinged + PING_PERIOD) {
            wait.pinged = wait.waited;
            self.ping(rank, transport);
        }
        // The death of the awaited rank ends a wait at once, and that of any member after its grace.
        let named = awaited.rank.and_then(|rank| self.core.lock().health.death_of(rank).cloned());
        let member = self.first_death(awaited.members);
        let member = member.filter(|_| named.is_some() || Grace::since(wait.start).is_over());
        member.or(named).map_or(Ok(()), Err)?;
        // Ranks that are leaving may not be there to answer.
        if wait.waited >= SHORTEST_LISTED && !is_leaving(awaited.operation) {
            self.list(wait, awaited, transport);
        }
        // A collective call asks the rank that it waits for which call that is in.
        let is_due = awaited.collective && wait.waited >= wait.asked + asking_period(wait);
        if let Some(rank) = awaited.rank.filter(|_| is_due && awaited.operation != FINALIZE) {
            // The answer came after all that the rank had sent, a whole period ago.
            if wait.their_call == FINALIZE && !is_part_of_finalize(awaited.operation) {
                return Err(error!(Protocol, "rank {rank} has called finalize instead").about(rank));
            }
            let survey = &self.core.lock().health.stalls.survey;
            wait.their_call = survey.ask_for_call(rank, wait.start, transport);
            wait.asked = wait.waited;
        }
        Ok(())
    }

    fn next_review(&self, wait: &LongWait, awaited: &Awaited) -> Duration {
        let health = &self.core.lock().health;
        let has_a_reason = self.polls.is_some()
            || wait.listed.is_none()
            || health.first_death(awaited.members).is_some();
        let longest = match wait.timeout {
            _ if awaited.rank.is_some_and(|rank| health.death_of(rank).is_some()) => Duration::ZERO,
            Some(timeout) => PING_PERIOD.min(longest_sleep(timeout)),
            None if has_a_reason => PING_PERIOD,
            None => Duration::MAX,
        };
        if awaited.collective { longest.min(asking_period(wait)) } else { longest }
    }

    fn explain(&self, wait: &LongWait) -> (Option<usize>, String) {
        let stalls = &mut self.core.lock().health.stalls;
        let judged = wait.listed.as_ref().zip(wait.timeout);
        let verdict = judged.and_then(|(listed, timeout)| stalls.judge(listed, timeout));
        let culprit = verdict.as_ref().and_then(|verdict| verdict.culprit);
        let why = match verdict.filter(|verdict| !verdict.sentences.is_empty()) {
            Some(verdict) => format!("; {}", verdict.sentences.join("; ")),
            None if wait.their_call.is_empty() => String::new(),
            None => format!(", which is in {}", wait.their_call),
        };
        (culprit, why)
    }

    fn is_deserted(&self) -> bool {
        self.core.lock().health.is_alone()
    }
}

fn asking_period(wait: &LongWait) -> Duration {
    wait.timeout.map_or(PING_PERIOD, |timeout| PING_PERIOD.min(timeout / 4))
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
        is_poll: false,
    }
}
