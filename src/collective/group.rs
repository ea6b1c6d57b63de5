//! A group of ranks, and the collective calls on it.

use std::collections::HashMap;
use std::sync::Arc;

use super::exchange::Exchange;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::platform::Mutex;
use crate::ranks::Members;
use crate::wait::{Runtime, Wait};

pub(crate) struct Group {
    pub runtime: Arc<Runtime>,
    pub members: Members,
    /// This rank's place among `members`.
    pub rank: usize,
    /// Keeps this group's messages apart from those of others. Equal subgroups share it.
    pub context: u64,
    /// The calls that have not finished, by context, for all groups of the job.
    unfinished: Arc<Mutex<HashMap<u64, Unfinished>>>,
}

enum Unfinished {
    Running(String),
    /// A barrier that stopped waiting, and may be called again.
    Paused(Exchange),
    /// The call's messages may still arrive, and no later call may take them for its own.
    Abandoned(String, Error),
}

impl Group {
    pub fn new(runtime: Arc<Runtime>, members: Members, rank: usize, context: u64) -> Self {
        Self { runtime, members, rank, context, unfinished: Arc::default() }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn subgroup(&self, ranks: &[usize], tag: u64) -> Result<Self> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        if let Some(&rank) = sorted.last().filter(|&&rank| rank >= self.size()) {
            return Err(error!(
                Rank,
                "subgroup: rank {rank} is not in the group, which has {} ranks",
                self.size()
            ));
        }
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(error!(Rank, "subgroup: rank {} is listed twice", pair[0]));
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank);
        let rank = rank.ok_or_else(|| {
            error!(Rank, "subgroup: the caller, rank {}, is not listed", self.rank)
        })?;
        let members: Arc<[usize]> = ranks.iter().map(|&rank| self.members.get(rank)).collect();
        let context =
            members.iter().fold(mix(self.context, tag), |context, &rank| mix(context, rank as u64));
        let (runtime, unfinished) = (self.runtime.clone(), self.unfinished.clone());
        Ok(Self { runtime, members: Members::Listed(members), rank, context, unfinished })
    }

    /// If it times out, calling it again resumes it.
    pub fn barrier(&self, name: &str, wait: Wait) -> Result<()> {
        let (mut call, paused) = self.begin_or_resume(name)?;
        let mut exchange = paused.unwrap_or_else(|| call.exchange(&[]));
        match exchange.run(&self.runtime, wait) {
            Err(error) if error.is_resumable() => {
                call.left = Some(Unfinished::Paused(exchange));
                Err(error)
            }
            outcome => call.conclude(exchange, outcome).map(drop),
        }
    }

    pub fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        ensure!(
            root < self.size(),
            Rank,
            "broadcast: root {root} is not in the group, which has {} ranks",
            self.size()
        );
        let mine = if self.rank == root { &*data } else { &[] };
        let mut call = self.begin(&format!("broadcast from rank {root}"))?;
        let sent = call.gather(mine, Wait::new())?.pop().map_or(Vec::new(), |(_, part)| part);
        ensure!(
            sent.len() == data.len(),
            Argument,
            "broadcast: the root sent {} bytes, but this rank gave room for {}",
            sent.len(),
            data.len()
        );
        data.copy_from_slice(&sent);
        Ok(())
    }

    /// Begins a collective call, which has the group to itself until it is dropped.
    pub fn begin(&self, name: &str) -> Result<Collective<'_>> {
        self.begin_or_resume(name).map(|(call, _)| call)
    }

    fn begin_or_resume(&self, name: &str) -> Result<(Collective<'_>, Option<Exchange>)> {
        let mut unfinished = self.unfinished.lock();
        match unfinished.get(&self.context) {
            None => {}
            Some(Unfinished::Paused(exchange)) if exchange.name() == name => {}
            Some(earlier) => return Err(earlier.refusal().during(name)),
        }
        let paused = match unfinished.insert(self.context, Unfinished::Running(name.into())) {
            Some(Unfinished::Paused(exchange)) => Some(exchange),
            _ => None,
        };
        Ok((Collective { group: self, name: name.into(), left: None }, paused))
    }
}

impl Unfinished {
    fn refusal(&self) -> Error {
        match self {
            Self::Running(name) => error!(
                Argument,
                "another thread is in {name} on this group; give each its own subgroup and tag"
            ),
            Self::Paused(exchange) => error!(
                Epoch,
                "an earlier {} on this group did not finish; call it again first",
                exchange.name()
            ),
            Self::Abandoned(_, cause) if cause.kind() == ErrorKind::PeerFailed => cause.clone(),
            Self::Abandoned(name, cause) => error!(
                Epoch,
                "an earlier {name} on this group did not finish, and only a barrier can be resumed; go on in a subgroup with a new tag ({cause})"
            ),
        }
    }
}

/// One collective call, of one exchange or several.
pub(crate) struct Collective<'a> {
    group: &'a Group,
    name: String,
    /// What the next call on the group will find.
    left: Option<Unfinished>,
}

impl Collective<'_> {
    /// Returns every rank's part, in rank order. They may differ in length.
    pub fn allgather(&mut self, mine: &[u8], wait: Wait) -> Result<Vec<Vec<u8>>> {
        let mut all = vec![Vec::new(); self.group.size()];
        for (rank, part) in self.gather(mine, wait)? {
            all[rank] = part;
        }
        Ok(all)
    }

    /// Returns the parts that are not empty, each with its rank.
    fn gather(&mut self, mine: &[u8], wait: Wait) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut exchange = self.exchange(mine);
        let outcome = exchange.run(&self.group.runtime, wait);
        self.conclude(exchange, outcome)
    }

    fn exchange(&self, mine: &[u8]) -> Exchange {
        let Group { members, rank, context, .. } = self.group;
        Exchange::new(members.clone(), *rank, *context, &self.name, mine)
    }

    fn conclude(&mut self, exchange: Exchange, run: Result<()>) -> Result<Vec<(usize, Vec<u8>)>> {
        let Err(cause) = run else { return exchange.into_parts() };
        // The others hear of a death by themselves.
        if cause.kind() != ErrorKind::PeerFailed {
            exchange.abandon(&self.group.runtime, &cause);
        }
        self.left = Some(Unfinished::Abandoned(self.name.clone(), cause.clone()));
        Err(cause)
    }
}

impl Drop for Collective<'_> {
    fn drop(&mut self) {
        let mut unfinished = self.group.unfinished.lock();
        match self.left.take() {
            Some(left) => unfinished.insert(self.group.context, left),
            None => unfinished.remove(&self.group.context),
        };
    }
}

/// A hash step that is the same in every build, which the standard library's hashers are not.
fn mix(state: u64, value: u64) -> u64 {
    let product =
        (state.rotate_left(29) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}
