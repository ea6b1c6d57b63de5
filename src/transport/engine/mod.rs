//! The transport's one entry point, for any number of threads.
//!
//! Each [`Peer`] has a lock of its own, so threads that work on different peers share nothing. What
//! makes system calls, a round of progress and the network, has a *turn* instead: a thread with other
//! work does not wait for one, but leaves its part to whoever has it.
//!
//! To drive the engine, [`poll`](Engine::poll) it while some peer [has work](Peer::has_work) or may
//! need answers, and empty its bulletin afterwards. Sleep only as [`Engine::poll_before_sleep`] allows.

mod exposed;
mod opened;
mod rounds;
mod settling;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::Instant;

use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;

pub(crate) use self::opened::OpenRegion;
pub(crate) use self::rounds::{DRAINING, Rest};
use super::census::Fact;
use super::link::{ActiveMessages, Carrier, NeighbourRings, Position, Shared, ring_size_for};
use super::losses::LossClock;
use super::mailbox::{Mail, Subject, send_message};
use super::news::{Bulletin, Tray};
use super::peer::{Peer, Role};
use super::region::Regions;
use super::roster::Roster;
use super::terms::Distance;
use super::worker::Worker;
use crate::config::{Route, Settings};
use crate::error::{Error, Result};
use crate::network::{Abilities, Network, PeerId};
use crate::platform::{Arena, FileRange, Neighbour, Net, Poller, QuickMutex};
use crate::stats::Stats;

/// The poller's tokens from here on are the client's. Those below are the ids of peers.
pub(crate) const FIRST_CLIENT_TOKEN: u64 = 1 << 32;

/// This process, as a transport needs it.
pub(crate) struct Local {
    /// What its peers call it.
    pub id: PeerId,
    /// Marks the messages of its job on the network.
    pub job: u64,
    pub process: Arc<Neighbour>,
    pub network: Net,
    /// Watches the sockets of strangers, if there may be any.
    pub poller: Option<Arc<Poller>>,
}

pub(crate) struct Engine {
    pub bulletin: Bulletin,
    pub loss_clock: LossClock,
    pub abilities: Abilities,
    pub process: Arc<Neighbour>,
    id: PeerId,
    /// Those on other hosts are made on first use.
    ranks: Box<[OnceBox<Arc<Peer>>]>,
    strangers: QuickMutex<FxHashMap<PeerId, Arc<Peer>>>,
    last_stranger: AtomicU32,
    regions: Regions,
    shared: Arc<Shared>,
    poller: Option<Arc<Poller>>,
    round: QuickMutex<Round>,
    worker: QuickMutex<Worker>,
    /// Peers that rounds are to visit from now on.
    joining: Tray<Arc<Peer>>,
    /// Peers whose endpoints are to be closed.
    cut_off: Tray<Arc<Peer>>,
    /// Peers with messages that were queued under some lock of the client's.
    unsent: Tray<Arc<Peer>>,
    /// Those of the strangers that are gone.
    past_stats: QuickMutex<Stats>,
    /// Whether some peer may reach this process over the network.
    is_networked: AtomicBool,
    /// Whether the last round found a long copy, in which more threads could join.
    is_copying: AtomicBool,
    /// Why no more work is taken.
    end: QuickMutex<Option<Error>>,
    has_ended: AtomicBool,
}

/// What belongs to the thread that runs a round of progress.
#[derive(Default)]
struct Round {
    number: u32,
    /// Each with the last round in which it did something.
    listed: Vec<(Arc<Peer>, u32)>,
    /// Whether one of them has nothing but a socket.
    needs_sockets: bool,
    rings: FxHashMap<PeerId, Arc<NeighbourRings>>,
    announcements: usize,
    /// Rings that have been announced, and could not be mapped yet.
    unadopted: Vec<(usize, FileRange)>,
    /// Peers for which the network may still touch buffers, each with the time of its loss.
    draining: VecDeque<(Arc<Peer>, Instant)>,
}

impl Engine {
    pub fn new(local: Local, settings: &Settings) -> Self {
        let Local { id, job, process, network, poller } = local;
        let abilities = network.abilities();
        let shared = Arc::new(Shared::new(job, id, settings, abilities));
        let (bulletin, loss_clock, ranks, strangers, last_stranger, regions) = Default::default();
        let (round, joining, cut_off, unsent, past_stats, end, has_ended) = Default::default();
        Self {
            bulletin,
            loss_clock,
            abilities,
            id,
            process,
            ranks,
            strangers,
            last_stranger,
            regions,
            worker: QuickMutex::new(Worker::new(network, shared.clone())),
            shared,
            poller,
            round,
            joining,
            cut_off,
            unsent,
            past_stats,
            is_networked: (settings.route == Some(Route::Rdma)).into(),
            is_copying: false.into(),
            end,
            has_ended,
        }
    }

    /// Makes a job's ranks known. They are on other hosts, but for the `neighbours`, of which this
    /// process is one. Their rings must be alike, so the `capacity` is the least of all their arenas.
    pub fn add_ranks(
        &mut self,
        size: usize,
        neighbours: &[(PeerId, Distance, Arc<Neighbour>)],
        (arena, capacity): (&Arena, usize),
    ) -> Result<()> {
        let near = neighbours.iter().filter(|(_, distance, _)| distance.is_near()).count();
        *self.is_networked.get_mut() |= near < size;
        self.ranks = (0..size).map(|_| OnceBox::new()).collect();
        for (id, distance, process) in neighbours.iter().cloned() {
            let mut carrier = self.network_carrier();
            if distance.is_near() {
                let ring = arena.allocate_for_good(ring_size_for(near, capacity))?;
                let rings = Arc::new(NeighbourRings::new(process.clone(), self.id, ring));
                self.round.get_mut().rings.insert(id, rings.clone());
                carrier = rings;
            }
            let _ =
                self.ranks[id.0 as usize].set(self.new_rank(id, carrier, distance, Some(process)));
        }
        Ok(())
    }

    /// Gives the ranks their addresses.
    pub fn set_roster(&mut self, roster: Roster) {
        self.worker.get_mut().roster = roster;
    }

    #[inline]
    pub fn rank(&self, id: PeerId) -> &Arc<Peer> {
        self.ranks[id.0 as usize].get_or_init(|| {
            let peer = self.new_rank(id, self.network_carrier(), Distance::OtherHost, None);
            self.end.lock().iter().for_each(|error| peer.end(&mut peer.state.lock(), error));
            peer
        })
    }

    fn network_carrier(&self) -> Arc<dyn Carrier> {
        Arc::new(ActiveMessages { max_message: self.abilities.max_message })
    }

    #[expect(clippy::redundant_allocation, reason = "the table holds a thin pointer to a handle")]
    fn new_rank(
        &self,
        id: PeerId,
        carrier: Arc<dyn Carrier>,
        distance: Distance,
        process: Option<Arc<Neighbour>>,
    ) -> Box<Arc<Peer>> {
        let who = (id, Role::Rank, format!("rank {id}"));
        Box::new(Peer::new(who, carrier, (distance, process), (&self.shared, &self.loss_clock)))
    }

    /// Makes a peer of the far end of a line. The caller then has the poller watch its socket,
    /// under the peer's id.
    pub fn add_stranger(&self, role: Role, name: String, line: Arc<dyn Carrier>) -> Arc<Peer> {
        let mut strangers = self.strangers.lock();
        let mut ids = std::iter::repeat_with(|| PeerId(self.last_stranger.fetch_add(1, Relaxed)));
        let id = ids.find(|id| !strangers.contains_key(id)).expect("the ids never end");
        let distance = if line.is_memory() { Distance::SharedMemory } else { Distance::OtherHost };
        let shared = (&self.shared, &self.loss_clock);
        let peer = Peer::new((id, role, name), line, (distance, None), shared);
        strangers.insert(id, peer.clone());
        peer
    }

    fn find(&self, id: PeerId) -> Option<Arc<Peer>> {
        match self.ranks.is_empty() {
            true => self.strangers.lock().get(&id).cloned(),
            false => Some(self.rank(id).clone()),
        }
    }

    /// All that have been used.
    fn peers(&self) -> Vec<Arc<Peer>> {
        let strangers = self.strangers.lock();
        self.ranks.iter().filter_map(OnceBox::get).chain(strangers.values()).cloned().collect()
    }

    /// Fails all work with a peer, and lets go of all that was held for it.
    pub fn lose(&self, peer: &Arc<Peer>, cause: impl Display) {
        self.with_peer_later(peer, |state| peer.lose(state, cause, &self.bulletin));
    }

    /// Gives up the work with a stranger that is on the network, and keeps its line.
    pub fn leave_network(&self, peer: &Arc<Peer>, error: &Error) {
        self.with_peer(peer, |state| peer.cut_off(state, error, |it| it.route() == Route::Rdma));
    }

    /// Goes on reading a stranger whose message has been dealt with.
    pub fn resume(&self, peer: &Arc<Peer>) {
        self.with_peer(peer, |state| (state.awaits_client, state.link.is_stirred) = (false, true));
    }

    /// Queues a message of any size for the next [`Self::pump`], so the caller may hold a lock.
    /// Messages and frames to one peer arrive in order.
    pub fn send(&self, to: &Arc<Peer>, subject: Subject, bytes: &[u8]) {
        self.with_peer_later(to, |state| send_message(&mut state.link, subject, bytes));
    }

    #[inline(always)]
    pub fn with_mail<R>(&self, peer: &Arc<Peer>, tag: u64, work: impl FnOnce(&mut Mail) -> R) -> R {
        self.with_peer(peer, |state| {
            work(&mut Mail { tag, mailbox: &mut state.mailbox, link: &mut state.link })
        })
    }

    /// The position of the last message so far to a peer.
    pub fn last_position(&self, to: &Peer) -> Position {
        to.state.lock().link.last_position()
    }

    /// Whether all up to `position`, or else all so far, has left for the peer or been dropped.
    pub fn has_sent(&self, to: &Peer, position: Option<Position>) -> bool {
        let state = to.state.lock();
        let position = position.unwrap_or(state.link.last_position());
        // A thread may still be copying to the ring of a peer that is lost.
        state.link.has_released(position) || (state.failure.is_some() && !to.is_near)
    }

    /// Whether some message has yet to leave.
    pub fn is_sending(&self) -> bool {
        self.peers().iter().any(|peer| !self.has_sent(peer, None))
    }

    /// Whether all strangers are gone, and the client has heard so.
    pub fn is_quiet(&self) -> bool {
        self.strangers.lock().is_empty() && !self.bulletin.news.is_filled()
    }

    /// For the rare call that may wait for the network's turn.
    pub fn with_network<R>(&self, work: impl FnOnce(&Net) -> R) -> R {
        work(&self.worker.lock().network)
    }

    /// Drives the network in every round, for strangers that reach this process by `rdma`.
    pub fn expect_adapters(&self) {
        self.is_networked.store(true, Relaxed);
    }

    /// Starts to flush every endpoint, which needs the peers to make progress.
    pub fn flush_endpoints(&self) {
        self.worker.lock().flush_endpoints();
    }

    pub fn are_endpoints_flushed(&self) -> bool {
        self.worker.lock().last_flushes == 0
    }

    pub fn stats(&self) -> Stats {
        let mut sum = *self.past_stats.lock();
        self.peers().iter().for_each(|peer| sum.add(&peer.state.lock().link.stats));
        Stats { worker_flushes: self.shared.worker_flushes.load(Relaxed), ..sum }
    }

    /// What this process knows of locks and unfinished work.
    pub fn census(&self) -> Vec<Fact> {
        let mut facts = Vec::new();
        for peer in self.peers() {
            let state = &mut *peer.state.lock();
            state.channels.census(self.id, &state.link, &mut facts);
            facts.extend(state.origins.census(self.id));
        }
        facts
    }

    /// Fails all work with `error`, now and later. No exposed memory is touched again.
    pub fn shut_down(&self, error: &Error) {
        self.end.lock().get_or_insert_with(|| error.clone());
        self.has_ended.store(true, SeqCst);
        drop((self.round.lock(), self.worker.lock()));
        self.is_copying.store(false, Relaxed);
        for peer in self.peers() {
            self.with_peer(&peer, |state| {
                state.has_ended = true;
                state.origins.stop();
                peer.end(state, error);
            });
            let state = &mut *peer.state.lock();
            state.channels.wake_all(&state.link, &self.bulletin);
        }
        self.regions.for_each(|region| region.begin_generation());
    }
}
