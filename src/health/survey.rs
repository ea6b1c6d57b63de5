//! Keeps the list of this rank's long waits, and exchanges statuses with other ranks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::status::{Need, Stall, Status};
use crate::platform::{self, Neighbour};
use crate::ranks::{RankSet, Topic, peer};
use crate::transport::{Engine, Message};

/// Looking at every neighbour takes a while, and many ranks may ask at once.
const STOPPED_IS_FRESH: Duration = Duration::from_millis(20);

/// The tags of a question and its answer. A rank's waits alone cost it far less than all its status.
const ONLY_WAITS: u64 = 0;
const EVERYTHING: u64 = 1;

/// Other ranks hear of the wait for as long as this is kept.
pub(crate) struct Listed {
    pub(super) stall: Stall,
    pub(super) start: Instant,
}

pub(crate) struct Survey {
    pub rank: usize,
    /// Sorted by rank.
    neighbours: Vec<(usize, Arc<Neighbour>)>,
    stopped: Option<(Instant, RankSet)>,
    listed: Vec<Weak<Listed>>,
    /// What the lookout last found, and when this rank last made headway.
    pub(super) sighted: (Vec<(Stall, Instant)>, Option<Instant>),
    /// With the time at which it is forgotten.
    lapsed: Option<(Stall, Instant)>,
    /// By rank, when it was last asked, and its last answer. All waits share them.
    asked: HashMap<usize, Instant>,
    answers: HashMap<usize, (Instant, Arc<Status>)>,
    /// By rank, the collective call that its last answer of either kind showed, and when.
    calls: HashMap<usize, (Instant, String)>,
}

/// The answers since some moment, by rank. A rank that was asked and is silent has `None`.
pub(super) type Answers = BTreeMap<usize, Option<Arc<Status>>>;

impl Survey {
    pub fn new(rank: usize, neighbours: Vec<(usize, Arc<Neighbour>)>) -> Self {
        let (stopped, listed, sighted, lapsed, asked, answers, calls) = Default::default();
        Self { rank, neighbours, stopped, listed, sighted, lapsed, asked, answers, calls }
    }

    pub fn list(&mut self, stall: Stall, start: Instant) -> Arc<Listed> {
        if self.listed.len() == self.listed.capacity() {
            self.listed.retain(|listed| listed.strong_count() > 0);
            if self.listed.is_empty() {
                (self.asked, self.answers) = Default::default();
            }
            self.listed.reserve(self.listed.len());
        }
        let listed = Arc::new(Listed { stall, start });
        self.listed.push(Arc::downgrade(&listed));
        listed
    }

    pub fn note_lapse(&mut self, stall: &Stall, until: Instant) {
        self.lapsed = Some((stall.clone(), until));
    }

    /// Asks `rank` for its status, unless that has been done `since`.
    pub fn ask(&mut self, rank: usize, since: Instant, transport: &Engine) {
        if self.asked.get(&rank).is_none_or(|&asked| asked < since) {
            self.ask_again(rank, Topic::Survey, transport);
        }
    }

    pub fn ask_again(&mut self, rank: usize, topic: Topic, transport: &Engine) {
        let now = platform::now();
        self.asked.insert(rank, now);
        if rank == self.rank {
            let status = Arc::new(self.status(true, transport));
            self.answers.insert(rank, (now, status));
        } else {
            topic.send(transport, rank, EVERYTHING, &[]);
        }
    }

    /// The collective call that `rank` has said it is in, `since`. Asks it again.
    ///
    /// Calls on different windows and groups send each other nothing, and other threads may yet make
    /// the matching ones. So the answer only explains a timeout, unless the rank is ending the job.
    pub fn ask_for_call(&self, rank: usize, since: Instant, transport: &Engine) -> String {
        if transport.has_sent(transport.rank(peer(rank)), None) {
            Topic::Survey.send(transport, rank, ONLY_WAITS, &[]);
        }
        let answer = self.calls.get(&rank).filter(|(came, _)| *came >= since);
        answer.map(|(_, call)| call.clone()).unwrap_or_default()
    }

    pub fn answer(&mut self, question: &Message, transport: &Engine) {
        let (to, tag) = (question.from.0 as usize, question.subject.tag);
        let is_far = self.neighbours.binary_search_by_key(&to, |(rank, _)| *rank).is_err();
        let status = match tag {
            ONLY_WAITS => Status { stalls: self.stalls(), ..Status::default() },
            _ => self.status(is_far, transport),
        };
        Topic::Status.send(transport, to, tag, &postcard::to_allocvec(&status).unwrap_or_default());
    }

    pub fn receive(&mut self, answer: &Message) {
        let Ok(status) = postcard::from_bytes::<Status>(&answer.bytes) else { return };
        let (from, now) = (answer.from.0 as usize, platform::now());
        let meeting =
            status.stalls.iter().find(|(stall, _)| matches!(stall.need, Need::Meeting(_)));
        self.calls.insert(from, (now, meeting.map_or("", |(stall, _)| &stall.call).into()));
        if answer.subject.tag == EVERYTHING {
            self.answers.insert(from, (now, Arc::new(status)));
        }
    }

    pub(super) fn answers(&self, since: Instant) -> Answers {
        let answer = |rank| self.answers.get(rank).filter(|(came, _)| *came >= since);
        let asked = self.asked.iter().filter(|(_, asked)| **asked >= since);
        asked.map(|(rank, _)| (*rank, answer(rank).map(|(_, status)| status.clone()))).collect()
    }

    fn status(&mut self, with_neighbours: bool, transport: &Engine) -> Status {
        let now = platform::now();
        self.lapsed.take_if(|(_, until)| *until < now);
        Status {
            stalls: self.stalls(),
            lapsed: self.lapsed.as_ref().map(|(stall, _)| stall.clone()),
            facts: transport.census(),
            stopped: if with_neighbours { self.stopped(now) } else { RankSet::default() },
            since_headway: self.sighted.1.map(|then| now - then),
        }
    }

    fn stalls(&self) -> Vec<(Stall, Duration)> {
        let now = platform::now();
        let mut listed = Vec::from_iter(self.listed.iter().filter_map(Weak::upgrade));
        listed.sort_by_key(|listed| listed.start);
        let mut stalls = BTreeMap::new();
        for Listed { stall, start } in listed.iter().map(Arc::as_ref) {
            let alike = (stall.scope, &stall.operation, &stall.need);
            stalls.entry(alike).or_insert_with(|| (stall.clone(), now - *start));
        }
        let mut stalls = Vec::from_iter(stalls.into_values());
        // A foreign call or a poll that has led to a long wait is better explained by that.
        let longest = stalls.iter().map(|(_, waited)| *waited).max().unwrap_or_default();
        let sighted = self.sighted.0.iter().map(|(stall, start)| (stall.clone(), now - *start));
        stalls.extend(sighted.filter(|(_, waited)| *waited / 2 > longest));
        stalls.sort_by_key(|(_, waited)| std::cmp::Reverse(*waited));
        stalls
    }

    fn stopped(&mut self, now: Instant) -> RankSet {
        self.stopped.take_if(|(seen, _)| now - *seen > STOPPED_IS_FRESH);
        let stopped = self.neighbours.iter().filter(|(_, neighbour)| neighbour.is_stopped());
        self.stopped
            .get_or_insert_with(|| (now, stopped.map(|(rank, _)| *rank).collect()))
            .1
            .clone()
    }
}
