//! What a rank tells those who ask why a wait is long.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ranks::RankSet;
use crate::transport::{Fact, RegionName};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Status {
    /// Of waits that are alike, only the longest is listed.
    pub stalls: Vec<(Stall, Duration)>,
    /// A collective call that has just timed out here. The rank has arrived, so it is not missing.
    pub lapsed: Option<Stall>,
    pub facts: Vec<Fact>,
    /// The stopped ranks of its host.
    pub stopped: RankSet,
    /// How long ago it last made headway, if it has a watchdog.
    pub since_headway: Option<Duration>,
}

/// A wait, or a run of polls, that has lasted a while. Ranks are numbered as in the job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub operation: String,
    /// The operation and its window, for people to read.
    pub call: String,
    /// The same on all ranks of the window or group.
    pub scope: u64,
    pub members: RankSet,
    pub need: Need,
    pub is_poll: bool,
}

/// What would end a wait.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Need {
    /// All members make the call, and this one passes that on.
    Meeting(usize),
    /// The rank posts.
    Post(usize),
    /// Each of these origins has completed as many epochs on the region as it was admitted to.
    Completions(RegionName, Vec<(usize, u8)>),
    /// The work on a region ends, or its lock is granted.
    Work(RegionName),
    /// The rank sends or receives.
    Rank(usize),
    /// The word at this offset in the rank's memory changes.
    Change(usize, usize),
    /// An operation on the region ends, which is at this offset unless it is scattered.
    Request(RegionName, Option<isize>),
    /// Something happens that the runtime does not see.
    Elsewhere,
    Unknown,
}

impl Need {
    /// The rank that is waited for directly, which may only be waiting for another.
    pub(super) fn rank(&self) -> Option<usize> {
        match *self {
            Self::Meeting(rank) | Self::Post(rank) | Self::Rank(rank) => Some(rank),
            Self::Change(rank, _) => Some(rank),
            Self::Work(region) | Self::Request(region, _) => Some(region.owner),
            Self::Completions(..) | Self::Elsewhere | Self::Unknown => None,
        }
    }
}

impl Stall {
    /// A wait in no group.
    pub fn new(operation: &str, call: String, scope: u64, need: Need) -> Self {
        let (operation, members) = (operation.into(), RankSet::default());
        Self { operation, call, scope, members, need, is_poll: false }
    }

    /// Says what the ranks do, and not why.
    pub(super) fn done_by(&self, ranks: impl IntoIterator<Item = usize>) -> String {
        let (one, several) = if self.is_poll { ("polls", "poll") } else { ("waits", "wait") };
        format!("{} in {}", RankSet::from_iter(ranks).doing(one, several), self.call)
    }

    /// Equal for ranks that do the same thing. In a meeting, each waits for another of its members.
    pub(super) fn kind(&self) -> (&str, u64, Option<&Need>) {
        (&self.call, self.scope, Some(&self.need).filter(|need| !matches!(need, Need::Meeting(_))))
    }

    pub(super) fn is_same_call(&self, other: &Self) -> bool {
        (self.scope, &self.operation) == (other.scope, &other.operation)
    }
}
