//! One round of progress: drive the network, and visit the peers that may have something.
//!
//! A peer that has been quiet for a while is not visited again until it has work, or its socket an
//! edge. So a round costs nothing for the idle and the stalled.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use super::{Engine, FIRST_CLIENT_TOKEN, Round};
use crate::network::{Network, PeerId};
use crate::platform::{self, QuickGuard};
use crate::protocol::frame::Reader;
use crate::transport::news::{News, Tray};
use crate::transport::peer::{Attention, Peer, PeerState, Role};
use crate::transport::route::bypass::Share;

/// While all traffic goes through rings, the network and the sockets are looked at once in so many rounds.
const IDLE_NETWORK_PERIOD: u32 = 256;
const IDLE_SOCKETS_PERIOD: u32 = 64;
/// A peer that has been quiet for so many rounds is left alone.
const QUIET_ROUNDS: u32 = 1024;
/// More than a ring or one of UCX's queues holds, so only a live sender keeps them all busy.
const EMPTYING_ROUNDS: usize = 8192;
/// How often a sleeper looks at a network that cannot wake it.
const LOOK_PERIOD: Duration = Duration::from_micros(400);
/// A death may be known before the network has given the peer up, which it may never do. By this
/// time, what was on its way has left or arrived.
pub(crate) const DRAINING: Duration = Duration::from_millis(100);

/// How long a thread that has nothing to do may sleep.
pub(crate) enum Rest {
    /// Something has just happened.
    None,
    /// Work is in flight, and some of it rings no bell.
    Brief,
    Until(Instant),
    UntilWoken,
}

/// Long copies that are done once the round is over, so that another thread can take more meanwhile.
type Shares = Vec<(Arc<Peer>, Box<Share>)>;

impl Engine {
    /// Runs one round, and says whether anything happened. `None` if another thread is at it.
    #[inline]
    pub fn poll(&self) -> Option<bool> {
        let mut shares = Vec::new();
        let advanced = self.run(&mut *self.round.try_lock()?, false, &mut shares);
        Some(advanced | self.copy_any(shares))
    }

    /// Whether a second thread that polls would speed a long copy up.
    #[inline(always)]
    pub fn is_copying(&self) -> bool {
        self.is_copying.load(Relaxed)
    }

    /// Whether [`Self::poll_peer`] can finish the work with a peer.
    #[inline(always)]
    pub fn can_poll_alone(&self, peer: &Peer) -> bool {
        peer.is_near && !self.is_networked.load(Relaxed)
    }

    /// The part of a round that is about one peer. It shares nothing with the other peers.
    #[inline]
    pub fn poll_peer(&self, peer: &Arc<Peer>) -> bool {
        let mut shares = Vec::new();
        self.visit(peer, &mut shares) | self.copy_any(shares)
    }

    /// A round that leaves nothing out, after which new work rings the bell.
    pub fn poll_before_sleep(&self) -> Rest {
        let (mut round, mut shares) = (self.round.lock(), Vec::new());
        let (has_ended, has_events) = (self.has_ended.load(SeqCst), self.abilities.events);
        let is_quiet = has_ended || !has_events || self.with_network(Network::arm);
        let advanced = self.run(&mut round, true, &mut shares) || self.joining.is_filled();
        // The round after a sleep has to find what ended it.
        round.number |= IDLE_NETWORK_PERIOD - 1;
        let busy = round.listed.iter().filter(|(peer, _)| peer.has_work());
        let pause_ends: Option<Vec<_>> = busy.map(|(peer, _)| peer.pause_end()).collect();
        let is_quiet = is_quiet && round.draining.is_empty();
        drop(round);
        match pause_ends {
            _ if (self.copy(shares) || advanced) && !has_ended => Rest::None,
            Some(ends) if is_quiet => {
                let next_look = (!has_events).then(|| platform::now() + LOOK_PERIOD);
                ends.into_iter().chain(next_look).min().map_or(Rest::UntilWoken, Rest::Until)
            }
            _ => Rest::Brief,
        }
    }

    /// Whether a sleep that began before the last rounds may go on: no work is left, and all that can
    /// bring any still rings the bell. The network and sockets have to be armed again.
    pub fn is_at_rest(&self) -> bool {
        let is_idle = |round: QuickGuard<Round>| {
            round.draining.is_empty()
                && round.unadopted.is_empty()
                && !round.listed.iter().any(|(peer, _)| peer.has_work())
        };
        let trays = [&self.joining, &self.cut_off, &self.unsent];
        !(self.is_networked.load(Relaxed) || self.poller.is_some() || self.bulletin.is_filled())
            && self.round.try_lock().is_some_and(is_idle)
            && !trays.into_iter().any(Tray::is_filled)
    }

    /// Receives until nothing is left. False if live senders keep that from happening.
    pub fn receive_all(&self) -> bool {
        self.is_networked.fetch_or(self.with_network(Network::awaits_echo), Relaxed);
        let round = &mut *self.round.lock();
        (0..EMPTYING_ROUNDS).any(|_| {
            self.take_up_peers(round);
            let from_rings = round.listed.iter().filter(|(peer, _)| self.receive(peer)).count();
            from_rings == 0 && !self.drive_network(true)
        })
    }

    #[inline(always)]
    fn run(&self, round: &mut Round, is_last: bool, shares: &mut Shares) -> bool {
        if self.has_ended.load(Relaxed) {
            return false;
        }
        round.number = round.number.wrapping_add(1);
        let is_due = |period| is_last || round.number.is_multiple_of(period);
        let mut advanced = false;
        if self.is_networked.load(Relaxed) || is_due(IDLE_NETWORK_PERIOD) {
            advanced |= self.drive_network(is_last);
        }
        if self.poller.is_some() && (round.needs_sockets || is_due(IDLE_SOCKETS_PERIOD)) {
            advanced |= self.take_edges();
        }
        if self.unsent.is_filled() {
            self.pump();
            advanced = true;
        }
        self.take_up_peers(round);
        let (now, mut needs_sockets) = (round.number, false);
        round.listed.retain_mut(|(peer, last)| {
            needs_sockets |= !peer.is_near;
            if self.visit(peer, shares) {
                (advanced, *last) = (true, now);
            } else if is_last || now.wrapping_sub(*last) >= QUIET_ROUNDS {
                *last = now;
                return !self.leave_alone(peer);
            }
            true
        });
        round.needs_sockets = needs_sockets;
        if self.is_copying() == shares.is_empty() {
            self.is_copying.store(!shares.is_empty(), Relaxed);
        }
        if self.cut_off.is_filled() || !round.draining.is_empty() {
            advanced |= self.see_off(round);
        }
        advanced
    }

    #[inline(always)]
    fn visit(&self, peer: &Arc<Peer>, shares: &mut Shares) -> bool {
        let received = self.receive(peer);
        received
            | (peer.attention().intersects(Attention::STEP | Attention::ROOM)
                && self.step(peer, shares))
    }

    #[inline]
    fn receive(&self, peer: &Arc<Peer>) -> bool {
        let mut deliver = |frame: Reader| {
            self.with_peer(peer, |state| {
                let is_taken = !peer.is_paused(state);
                is_taken.then(|| self.deliver(peer, state, frame));
                is_taken
            })
        };
        !peer.attention().contains(Attention::PAUSED)
            && peer.carrier.receive(&mut deliver).unwrap_or_else(|cause| {
                self.with_peer(peer, |state| {
                    (state.has_ended, state.link.is_stirred) = (true, true);
                    peer.lose(state, cause, &self.bulletin);
                });
                true
            })
    }

    #[inline(always)]
    fn deliver(&self, peer: &Peer, state: &mut PeerState, frame: Reader) {
        if let Err(cause) = peer.dispatch(state, frame, (&self.regions, &self.bulletin)) {
            peer.lose(state, cause, &self.bulletin);
        }
    }

    /// Takes the steps that need no wait. Gathered operations leave with them.
    #[inline(never)]
    fn step(&self, peer: &Arc<Peer>, shares: &mut Shares) -> bool {
        let (mut state, mut share) = (peer.state.lock(), None);
        let PeerState { channels, origins, link, .. } = &mut *state;
        let stepped = channels.step(link, &mut share);
        let resumed = origins.resume(link).unwrap_or_else(|cause| {
            peer.lose(&mut state, cause, &self.bulletin);
            true
        });
        let advanced = stepped || resumed || share.is_some();
        shares.extend(share.map(|share| (peer.clone(), share)));
        self.settle(peer, state) || advanced
    }

    /// Mostly there are none, and then no code that drops them is called.
    #[inline(always)]
    fn copy_any(&self, shares: Shares) -> bool {
        let shares = std::mem::ManuallyDrop::new(shares);
        shares.capacity() > 0 && self.copy(std::mem::ManuallyDrop::into_inner(shares))
    }

    #[inline(never)]
    fn copy(&self, shares: Shares) -> bool {
        let copied = shares.into_iter().map(|(peer, share)| {
            let (channel, is_copied) = (share.channel(), share.copy());
            self.with_peer(&peer, |it| it.channels.return_share(channel, is_copied, &mut it.link));
        });
        copied.count() > 0
    }

    /// Takes a quiet peer off the list, unless only rounds would notice what it waits for.
    #[inline(never)]
    fn leave_alone(&self, peer: &Arc<Peer>) -> bool {
        let needs_rounds = || match peer.role {
            Role::Rank => peer.has_work() || (peer.carrier.needs_polling() && peer.has_network()),
            _ if peer.address.get().is_some() => peer.has_work(),
            _ => peer.attention().contains(Attention::STEP),
        };
        if needs_rounds() {
            return false;
        }
        peer.is_listed.store(false, SeqCst);
        peer.carrier.arm(peer.attention().contains(Attention::ROOM));
        // What came before the carrier was armed has made no edge.
        if self.poll_peer(peer) || needs_rounds() {
            self.list(peer);
        }
        true
    }

    /// Lists the peers that have new work, or have begun to write to a ring.
    #[inline(always)]
    fn take_up_peers(&self, round: &mut Round) {
        let announcements = self.process.header().announcements();
        if announcements != round.announcements
            || !round.unadopted.is_empty()
            || self.joining.is_filled()
        {
            self.take_up_new_peers(round, announcements);
        }
    }

    #[inline(never)]
    fn take_up_new_peers(&self, round: &mut Round, announcements: usize) {
        if announcements != round.announcements || !round.unadopted.is_empty() {
            round.announcements = announcements;
            round.unadopted.extend(self.process.header().collect_rings());
            round.unadopted.retain(|&(from, place)| {
                let Some(rings) = round.rings.get(&PeerId(from as u32)) else { return false };
                let is_adopted = rings.adopt(place);
                self.list(self.rank(PeerId(from as u32)));
                !is_adopted
            });
        }
        while let Some(peer) = self.joining.pop() {
            round.listed.push((peer, round.number));
        }
    }

    /// Unless it `insists`, it leaves the network to a thread that is posting.
    #[inline]
    fn drive_network(&self, insists: bool) -> bool {
        let worker = if insists { Some(self.worker.lock()) } else { self.worker.try_lock() };
        let Some(mut worker) = worker.filter(|_| !self.has_ended.load(Relaxed)) else {
            return false;
        };
        let received = worker.receive(|from, frame| {
            let peer = self.rank(from);
            if peer.has_network() {
                self.with_peer_later(peer, |state| self.deliver(peer, state, frame));
            }
        });
        let mut latest: Option<Arc<Peer>> = None;
        let finished = worker.take_receipts(|id, receipt| {
            latest = latest.take().filter(|peer| peer.id == id).or_else(|| self.find(id));
            if let Some(peer) = &latest {
                self.with_peer_later(peer, |state| peer.absorb(state, receipt, &self.bulletin));
            }
        });
        if (received || finished) && !self.is_networked.load(Relaxed) {
            self.is_networked.store(true, Relaxed);
        }
        received || finished
    }

    fn take_edges(&self) -> bool {
        let take = |token, edge| {
            if token >= FIRST_CLIENT_TOKEN {
                self.bulletin.news.push(News::Edge(token));
            } else if let Some(peer) = self.find(PeerId(token as u32)) {
                peer.carrier.note_edge(edge);
                self.list(&peer);
            }
        };
        self.poller.as_ref().is_some_and(|poller| poller.take_edges(take))
    }

    /// Closes the connections of peers that are cut off, and in time takes their posts for ended.
    #[cold]
    fn see_off(&self, round: &mut Round) -> bool {
        let mut advanced = false;
        while let Some(peer) = self.cut_off.pop() {
            if self.worker.lock().disconnect(peer.id) {
                round.draining.push_back((peer, platform::now()));
            } else {
                self.forget_if_lost(&peer);
            }
            advanced = true;
        }
        let is_over = |(peer, since): &mut (Arc<Peer>, Instant)| {
            platform::now() - *since >= DRAINING || !self.worker.lock().has_posts(peer.id)
        };
        while let Some((peer, _)) = round.draining.pop_front_if(is_over) {
            // An answer may have been waiting for a poll all that time.
            (0..EMPTYING_ROUNDS).all(|_| self.drive_network(true));
            let receipts = self.worker.lock().write_off(peer.id);
            self.with_peer(&peer, |state| {
                receipts.into_iter().for_each(|each| peer.absorb(state, each, &self.bulletin));
            });
            self.forget_if_lost(&peer);
            advanced = true;
        }
        advanced
    }

    fn forget_if_lost(&self, peer: &Peer) {
        let state = peer.state.lock();
        let stats = state.failure.is_some().then_some(state.link.stats);
        drop(state);
        if let Some(stats) = stats
            && let Some(peer) = { self.strangers.lock().remove(&peer.id) }
        {
            self.past_stats.lock().add(&stats);
            peer.carrier.close();
        }
    }
}
