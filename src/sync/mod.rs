//! The origin's side of synchronisation: epochs, flushes, notifications and collectives.

mod active;
mod anytime;
mod completion;
mod epochs;
mod exchange;
mod fence;
mod group;
mod passive;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

pub use self::anytime::Shelf;
use self::epochs::Epochs;
pub use self::epochs::{Assert, OpenEpochs};
pub(crate) use self::exchange::{append, entries};
pub(crate) use self::group::{Collective, Group};
use crate::error::{Error, Result, error};
use crate::memory::ControlBlock;
use crate::platform::QuickMutex;
use crate::progress::{Awaited, Engine, Members, Runtime};
use crate::protocol::{Control, Ticket};
use crate::route::{ChannelId, Peer};

/// What all ranks of a window agreed on at its creation.
#[derive(Clone, Copy)]
pub(crate) struct Traits {
    pub shared: bool,
    pub dynamic: bool,
    /// Some pair uses `rdma`, so all use UCP atomics for locks and accumulates.
    pub rdma: bool,
    pub single_word_atomics: bool,
}

/// A window's synchronisation, for any number of threads.
pub struct Synchronizer {
    pub(crate) peers: Arc<[Peer]>,
    /// Counts fast flushes, so that every so many drive progress. Races only shift the count.
    ticks: AtomicU8,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) traits: Traits,
    /// This rank's place among `peers`.
    pub(crate) rank: usize,
    /// Whether operations are counted, as the `stats` setting asks.
    pub(crate) counts: bool,
    /// Whether no peer needs a channel.
    all_direct: bool,
    /// Whether a mapped peer may have a backlog. It changes under the engine's lock.
    pub(crate) backlogged: AtomicBool,
    /// See [`Self::lock_neighbours_at_once`].
    eager_locks: AtomicBool,
    /// Once the window is freed, the requests that failed, by target and ticket.
    pub(crate) refused_requests: QuickMutex<HashMap<(usize, Ticket), Error>>,
    /// The window's name in messages.
    number: u32,
    members: Members,
    epochs: QuickMutex<Epochs>,
}

impl Synchronizer {
    pub(crate) fn new(group: &Group, number: u32, peers: Arc<[Peer]>, traits: Traits) -> Self {
        Self {
            all_direct: peers.iter().all(|peer| peer.direct),
            counts: group.runtime.settings.stats,
            backlogged: AtomicBool::new(false),
            eager_locks: AtomicBool::new(false),
            refused_requests: QuickMutex::default(),
            epochs: QuickMutex::new(Epochs::new(peers.len())),
            peers,
            ticks: AtomicU8::new(0),
            runtime: group.runtime.clone(),
            traits,
            rank: group.rank,
            number,
            members: group.members.clone(),
        }
    }

    #[inline(always)]
    pub(crate) fn me(&self) -> &Peer {
        &self.peers[self.rank]
    }

    /// Whether every operation so far was complete when its call returned.
    #[inline(always)]
    fn is_all_direct(&self) -> bool {
        self.all_direct && !self.backlogged.load(Relaxed)
    }

    /// This rank's control words. They are gone once the window is freed.
    #[inline(always)]
    fn control(&self) -> ControlBlock {
        self.me().control
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> u32 {
        self.me().window
    }

    #[inline(always)]
    pub(crate) fn channel(&self, target: usize) -> ChannelId {
        ChannelId { window: self.id(), target: target as u32 }
    }

    #[inline(always)]
    pub(crate) fn peer(&self, rank: usize) -> Result<&Peer> {
        self.peers.get(rank).ok_or_else(|| {
            error!(Rank, "rank {rank} is not in the window, which has {} ranks", self.peers.len())
        })
    }

    /// Fails if the peer is known to be dead.
    #[inline(always)]
    fn check_alive(&self, peer: &Peer) -> Result<()> {
        if peer.failed.load(Relaxed) { Err(self.failure_of(peer)) } else { Ok(()) }
    }

    #[cold]
    fn failure_of(&self, peer: &Peer) -> Error {
        self.runtime
            .with_engine(|engine| engine.failures.of(peer.rank).cloned())
            .expect("a failed peer is on record")
    }

    /// The earliest death among the window's ranks.
    pub(crate) fn dead_member(&self, engine: &Engine) -> Option<Error> {
        engine.failures.first(|rank| self.members.contains(rank)).cloned()
    }

    /// A wait for `rank` of this window, or for whichever rank acts first.
    pub(crate) fn awaited<'a>(&'a self, operation: &'a str, rank: Option<usize>) -> Awaited<'a> {
        let rank = rank.map(|rank| self.peers[rank].rank);
        let window = Some(self.number);
        Awaited { window, rank, members: &self.members, ..Awaited::call(operation) }
    }

    /// Queues `control` behind this rank's operations on `target`.
    fn send(&self, target: usize, control: Control) -> Result<Ticket> {
        self.runtime.with_engine(|engine| {
            engine.with_channel(self.channel(target), |channel, network| {
                channel.control(control, network)
            })
        })
    }

    /// Lets the open frames leave at once.
    #[inline]
    fn send_gathered(&self) {
        if !self.is_all_direct() {
            self.runtime.with_engine(Engine::send_gathered);
        }
    }

    /// Names the call and the window in an error that does not yet.
    #[cold]
    pub(crate) fn blame(&self, operation: &str, error: Error) -> Error {
        let context = self.awaited(operation, None).to_string();
        if error.to_string().contains(&format!(" on window {}:", self.number)) {
            error
        } else {
            error.during(context)
        }
    }
}
