//! Works out from the ranks' statuses who is at fault for a wait. It does no I/O.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::status::{Need, Stall, Status};
use super::survey::Answers;
use crate::ranks::RankSet;
use crate::transport::{Fact, RegionName, Relation};

/// In a group up to this size, all are asked. In a larger one, a wait is followed from rank to rank.
const SMALL_GROUP: usize = 64;
/// How many other ranks' waits one explanation goes into.
const WAITS_FOLLOWED: usize = 4;

/// Why one wait goes on.
#[derive(Default)]
pub(super) struct Cause {
    /// Empty if nothing is known.
    pub words: String,
    pub culprits: RankSet,
    /// Whether the culprits hold a lock that is wanted.
    is_lock: bool,
}

pub(super) struct Diagnosis<'a> {
    answers: &'a Answers,
    facts: BTreeMap<RegionName, Vec<Fact>>,
    stopped: BTreeSet<usize>,
    /// The ranks whose waits are explained apart, and so are not followed.
    pub told: BTreeSet<usize>,
    /// The ranks that were needed, and have not been asked.
    unasked: RefCell<BTreeSet<usize>>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(answers: &'a Answers) -> Self {
        let (mut facts, mut stopped) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for status in answers.values().flatten() {
            status.facts.iter().for_each(|fact| facts.entry(fact.region).or_default().push(*fact));
            stopped.extend(status.stopped.iter());
        }
        Self { answers, facts, stopped, told: BTreeSet::new(), unasked: RefCell::default() }
    }

    /// The ranks whose answers would have improved the explanations so far.
    pub fn into_unasked(self) -> BTreeSet<usize> {
        self.unasked.into_inner()
    }

    /// The cause of `rank`'s wait, and sentences on what its culprits are doing.
    pub fn explain(&self, rank: usize, stall: &Stall) -> (Cause, Vec<String>) {
        let cause = self.cause(rank, stall);
        if let Some(cycle) = self.cycle(rank, stall) {
            return (cause, vec![cycle]);
        }
        let (mut notes, mut seen) = (Vec::new(), BTreeSet::from([rank]));
        let (mut next, mut followed) = (Vec::from_iter(cause.culprits.iter()), 0);
        while !next.is_empty() {
            let ranks = Vec::from_iter(next.drain(..).filter(|&rank| seen.insert(rank)));
            notes.extend(self.describe_silent(ranks.iter().copied()));
            let (mut busy, mut alike) = (Vec::new(), BTreeMap::<_, (_, Vec<_>)>::new());
            for rank in ranks.into_iter().filter(|rank| !self.told.contains(rank)) {
                match self.status(rank).map(|status| status.stalls.first()) {
                    Some(Some((stall, _))) => {
                        let (_, ranks) = alike.entry(stall.kind()).or_insert((stall, Vec::new()));
                        ranks.push(rank);
                    }
                    Some(None) => busy.push(rank),
                    None => {}
                }
            }
            for (stall, ranks) in alike.into_values().take(WAITS_FOLLOWED - followed) {
                let cause = self.cause(ranks[0], stall);
                notes.push(cause.after(stall.done_by(ranks)));
                next.extend(cause.culprits.iter());
                followed += 1;
            }
            notes.extend(describe_running(&busy.into_iter().collect()));
        }
        (cause, notes)
    }

    /// Says which of `ranks` are stopped, and which others do not answer.
    pub fn describe_silent(&self, ranks: impl Iterator<Item = usize>) -> Vec<String> {
        let (stopped, silent): (Vec<_>, Vec<_>) = ranks
            .filter(|&rank| self.is_silent(rank))
            .partition(|rank| self.stopped.contains(rank));
        [(stopped, "is stopped", "are stopped"), (silent, "does not answer", "do not answer")]
            .into_iter()
            .filter(|(ranks, ..)| !ranks.is_empty())
            .map(|(ranks, one, several)| RankSet::from_iter(ranks).doing(one, several))
            .collect()
    }

    fn status(&self, rank: usize) -> Option<&'a Status> {
        if !self.answers.contains_key(&rank) {
            self.unasked.borrow_mut().insert(rank);
        }
        self.answers.get(&rank)?.as_deref()
    }

    pub fn is_silent(&self, rank: usize) -> bool {
        self.status(rank).is_none() && self.answers.contains_key(&rank)
    }

    fn relations(&self, region: RegionName) -> impl Iterator<Item = (usize, Relation)> + Clone {
        self.facts.get(&region).into_iter().flatten().map(|fact| (fact.origin, fact.relation))
    }

    /// A rank that is stopped is likelier to be at fault than one that only gives no answer.
    fn suspects(&self, among: &RankSet) -> RankSet {
        let silent = RankSet::from_iter(among.iter().filter(|&rank| self.is_silent(rank)));
        let stopped = RankSet::from_iter(silent.iter().filter(|rank| self.stopped.contains(rank)));
        if stopped.is_empty() { silent } else { stopped }
    }

    fn cause(&self, rank: usize, stall: &Stall) -> Cause {
        match &stall.need {
            Need::Meeting(next) => self.meeting(stall, *next),
            Need::Post(target) => Cause::missing([*target], " to post"),
            Need::Completions(region, origins) => self.completions(*region, origins),
            Need::Work(region) => self.work(rank, *region, &stall.members),
            Need::Rank(other) => Cause::new(format!("rank {other} has to act next"), [*other]),
            Need::Change(owner, offset) => Cause::new(
                format!("the word at offset {offset} of rank {owner} does not change"),
                [],
            ),
            Need::Request(region, offset) => {
                let cause = self.work(rank, *region, &stall.members);
                let place = offset.map(|offset| format!("offset {offset} of ")).unwrap_or_default();
                let request = format!("the request for {place}rank {} does not end", region.owner);
                Cause { words: cause.after(request), ..cause }
            }
            Need::Elsewhere => Cause::default(),
            Need::Unknown => {
                let mut facts = self.status(rank).into_iter().flat_map(|status| &status.facts);
                match facts.find(|fact| matches!(fact.relation, Relation::Unfinished(_))) {
                    Some(fact) => self.work(rank, fact.region, &stall.members),
                    None => {
                        let stopped =
                            stall.members.iter().filter(|rank| self.stopped.contains(rank));
                        Cause::new(String::new(), stopped)
                    }
                }
            }
        }
    }

    /// A rank that is not in the call may have passed it. One that is waited for has not, and if
    /// that one is running, it has not arrived, so that none can have passed.
    fn meeting(&self, stall: &Stall, next: usize) -> Cause {
        if stall.members.len() <= SMALL_GROUP {
            stall.members.iter().for_each(|member| _ = self.status(member));
        }
        for counts_lapsed in [true, false] {
            let its_wait = |rank| {
                let status = self.status(rank)?;
                let lapsed = status.lapsed.iter().filter(|_| counts_lapsed);
                let mut all = status.stalls.iter().map(|(stall, _)| stall).chain(lapsed);
                all.find(|theirs| theirs.is_same_call(stall))
            };
            let asked = stall.members.iter().filter(|member| self.answers.contains_key(member));
            let (inside, outside): (Vec<_>, Vec<_>) =
                asked.partition(|&member| its_wait(member).is_some());
            let awaited = inside.iter().filter_map(|&member| its_wait(member)?.need.rank());
            let ends = awaited.chain([next]).filter(|&rank| its_wait(rank).is_none());
            let ends = Vec::from_iter(ends.filter(|rank| self.answers.contains_key(rank)));
            if ends.iter().any(|&rank| !self.is_silent(rank)) {
                return Cause::missing(outside, "");
            } else if !ends.is_empty() {
                return Cause::missing(
                    outside.into_iter().filter(|&rank| self.is_silent(rank)),
                    "",
                );
            }
        }
        Cause::default()
    }

    fn completions(&self, region: RegionName, origins: &[(usize, u8)]) -> Cause {
        let is_late = |&&(origin, posts): &&(usize, u8)| {
            let completed = self.relations(region).find_map(|fact| match fact {
                (rank, Relation::Completed(count)) if rank == origin => Some(count),
                _ => None,
            });
            // An origin whose frames are held back can be some epochs ahead.
            self.status(origin).is_none() || (completed.unwrap_or(0).wrapping_sub(posts) as i8) < 0
        };
        Cause::missing(origins.iter().filter(is_late).map(|(origin, _)| *origin), " to complete")
    }

    fn work(&self, rank: usize, region: RegionName, members: &RankSet) -> Cause {
        let (owner, mut unfinished) = (region.owner, None);
        let owner_answers = self.status(owner).is_some();
        for (_, relation) in self.relations(region).filter(|(origin, _)| *origin == rank) {
            match relation {
                Relation::Wants { exclusive } => {
                    return self.lock(rank, region, exclusive, members);
                }
                Relation::AwaitsAdmission => return Cause::missing([owner], " to post"),
                Relation::Unfinished(count) => unfinished = Some(count),
                _ => {}
            }
        }
        let work = match unfinished {
            Some(1) => format!("1 operation outstanding on rank {owner}"),
            Some(count) => format!("{count} operations outstanding on rank {owner}"),
            None => format!("rank {owner} has to act next"),
        };
        match owner_answers.then(|| self.suspects(members)).filter(|ranks| !ranks.is_empty()) {
            Some(culprits) => {
                let words = format!("{work}, whose accumulate lock {culprits} may hold");
                Cause { words, culprits, is_lock: false }
            }
            None => Cause::new(work, [owner]),
        }
    }

    fn lock(&self, rank: usize, region: RegionName, exclusive: bool, members: &RankSet) -> Cause {
        let holders = |kind| {
            let holds = Relation::Holds { exclusive: kind };
            let all = self.relations(region).filter(|&(who, how)| how == holds && who != rank);
            RankSet::from_iter(all.map(|(origin, _)| origin))
        };
        let lock = format!("the lock of rank {}", region.owner);
        let held = |culprits: RankSet, how| Cause {
            words: format!("{lock} is held by {culprits}{how}"),
            culprits,
            is_lock: true,
        };
        if !holders(true).is_empty() {
            return held(holders(true), "");
        }
        // No rank that answers has the lock to itself, so any other may.
        let suspects = self.suspects(members);
        if exclusive && !holders(false).is_empty() {
            return held(holders(false), ", shared");
        }
        let silent = RankSet::from_iter(members.iter().filter(|&rank| self.is_silent(rank)));
        match suspects.len() {
            0 => Cause::new(format!("other ranks keep taking {lock}"), []),
            // An adapter that is emulated needs its owner to answer, even if the lock is free.
            1 if suspects.iter().eq([region.owner]) => Cause::new(
                format!("{lock} is held by {suspects}, or awaits its answer"),
                suspects.iter(),
            ),
            1 if silent.len() == 1 => held(suspects, ""),
            1 => held(suspects, ", or by a rank that does not answer"),
            _ => Cause::new(format!("{lock} is held by one of {suspects}"), suspects.iter()),
        }
    }

    /// Follows the holders of locks, and puts in words a cycle that they lead to.
    fn cycle(&self, rank: usize, stall: &Stall) -> Option<String> {
        let edges = |rank, stall: &Stall| {
            let cause = self.cause(rank, stall);
            let step = format!("{}, where {}", stall.done_by([rank]), cause.words);
            let holders = cause.culprits.iter().filter(|_| cause.is_lock);
            Vec::from_iter(holders.map(|holder| (holder, step.clone())))
        };
        // A search in depth. Each rank on the path has the step that it took, and those left to try.
        let mut path = vec![(rank, String::new(), edges(rank, stall))];
        let mut seen = BTreeSet::from([rank]);
        while let Some((_, taken, untried)) = path.last_mut() {
            let Some((holder, step)) = untried.pop() else {
                path.pop();
                continue;
            };
            *taken = step;
            if let Some(first) = path.iter().position(|(rank, ..)| *rank == holder) {
                let ranks = RankSet::from_iter(path[first..].iter().map(|(rank, ..)| *rank));
                let steps = path[1..].iter().take(WAITS_FOLLOWED).map(|(_, step, _)| step.as_str());
                let more = (path.len() > 1 + WAITS_FOLLOWED).then_some("and so on");
                let steps = Vec::from_iter(steps.chain(more)).join("; ");
                return Some(format!("deadlock: {ranks} wait for each other's locks: {steps}"));
            } else if seen.insert(holder) {
                let stalls = self.status(holder).into_iter().flat_map(|status| &status.stalls);
                let untried = stalls.flat_map(|(stall, _)| edges(holder, stall)).collect();
                path.push((holder, String::new(), untried));
            }
        }
        None
    }
}

/// For ranks that answer, and are held up by nothing.
pub(super) fn describe_running(ranks: &RankSet) -> Option<String> {
    (!ranks.is_empty()).then(|| ranks.doing("is", "are") + " running, and not waiting in onesided")
}

impl Cause {
    fn new(words: String, culprits: impl IntoIterator<Item = usize>) -> Self {
        Self { words, culprits: culprits.into_iter().collect(), is_lock: false }
    }

    fn missing(ranks: impl IntoIterator<Item = usize>, to_do: &str) -> Self {
        let culprits = RankSet::from_iter(ranks);
        let words = match (culprits.is_empty(), to_do) {
            (true, _) => String::new(),
            (false, "") => format!("missing: {culprits}"),
            (false, _) => format!("missing: {}{to_do}", culprits.doing("has yet", "have yet")),
        };
        Self { words, culprits, is_lock: false }
    }

    /// Completes a sentence about the wait.
    pub fn after(&self, wait: String) -> String {
        if self.words.is_empty() { wait } else { format!("{wait}; {}", self.words) }
    }
}
