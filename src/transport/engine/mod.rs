//! The transport's one entry point. Its calls for progress are in [`progress`].

mod lines;
mod progress;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::census::Fact;
use super::channel::Channel;
use super::channels::Channels;
use super::control::ControlBlock;
use super::descriptor::{Area, Descriptor};
use super::link::{Inbox, Outbox, Position};
use super::losses::LossClock;
use super::mailbox::{self, Correspondent, Mailbox, Stamp};
use super::messages::{self, Message, Messages, Subject};
use super::peers::{Contact, Peers, Roster};
use super::region::Region;
use super::regions::Regions;
use super::remote::{Mapped, RemoteRegion};
use super::route::Sender;
use super::terms::{Access, Distance, Terms};
use crate::config::{Route, Settings};
use crate::data::LentMut;
use crate::error::{Error, Result, ensure, error};
use crate::network::PeerId;
use crate::platform::{self, Arena, Neighbour, Net, View};
use crate::protocol::Ticket;
use crate::stats::Stats;

/// This process, as a transport needs it.
pub(crate) struct Local<'a> {
    /// What its peers call it.
    pub id: PeerId,
    /// The word in front of a peer's number in errors.
    pub noun: &'static str,
    pub process: Arc<Neighbour>,
    pub arena: &'a Arena,
    pub network: Net,
    /// How many peers, itself among them, it will reach through shared memory.
    pub near: usize,
}

/// What a client has to hear of.
pub(crate) enum News {
    Message(Message),
    /// All work with the peer has failed with this error, and it has left the table.
    Lost(PeerId, Error),
}

/// How long a thread that has nothing to do may sleep.
pub(crate) enum Rest {
    /// Something has just happened.
    None,
    /// Work is in flight, and some of it rings no bell.
    Brief,
    Until(Instant),
    UntilWoken,
}

/// Everything that moves. One thread at a time has it, and never while it waits.
///
/// To drive it, [`pump`](Self::pump) after each use, and [`poll`](Self::poll) while it
/// [is active](Self::is_active) or peers may need answers. After a poll, take its
/// [news](Self::next_news). Sleep only as [`Self::poll_before_sleep`] allows.
pub(crate) struct Engine {
    channels: Channels,
    regions: Regions,
    sender: Sender,
    inbox: Inbox,
    messages: Messages,
    mailbox: Mailbox,
    lost: VecDeque<(PeerId, Error)>,
    /// Lost peers for which the network may still touch buffers, each with the time of its loss.
    draining: VecDeque<(PeerId, Instant)>,
    network: Rc<Net>,
    rounds: u32,
    /// Whether some peer may reach this process over the network.
    networked: bool,
    /// The endpoints whose last flush is under way.
    last_flushes: usize,
    shut_down: bool,
}

// SAFETY: the reference counts and pointers inside are shared with nothing outside the engine, and
// the network may be used by any one thread at a time.
unsafe impl Send for Engine {}

impl Engine {
    pub fn new(local: Local, settings: &Settings) -> Result<Self> {
        let network = Rc::new(local.network);
        let peers = Peers::new(network.clone(), local.noun);
        Ok(Self {
            channels: Channels::default(),
            regions: Regions::default(),
            sender: Sender::new(Outbox::new(peers, local.id, local.arena, local.near)?, settings),
            inbox: Inbox::new(local.process),
            messages: Messages::default(),
            mailbox: Mailbox::default(),
            lost: VecDeque::new(),
            draining: VecDeque::new(),
            network,
            rounds: 0,
            networked: settings.route == Some(Route::Rdma),
            last_flushes: 0,
            shut_down: false,
        })
    }

    pub fn network(&self) -> &Net {
        &self.network
    }

    pub fn stats(&self) -> Stats {
        self.sender.outbox.stats
    }

    /// What this process, which is `me`, knows of locks and unfinished work.
    pub fn census(&mut self, me: PeerId) -> Vec<Fact> {
        let mut facts = self.channels.census(me, &self.sender);
        facts.extend(self.regions.census(me));
        facts
    }

    pub fn loss_clock(&self) -> LossClock {
        self.channels.clock.clone()
    }

    /// Makes a peer known. It costs no connection until it is used.
    pub fn add_peer(&mut self, peer: PeerId, contact: Contact) {
        self.networked |= !contact.distance.is_near();
        self.inbox.expect(peer);
        self.sender.outbox.peers.insert(peer, contact);
    }

    /// Makes many peers known at the cost of their addresses. They are on other hosts, but for `local`
    /// of them, which are [added](Self::add_peer) with an empty address.
    pub fn add_roster(&mut self, roster: Roster, local: usize) {
        self.networked |= local < roster.len() as usize;
        self.inbox.expect_all(roster.len());
        self.sender.outbox.peers.set_roster(roster);
    }

    /// Fails all work with a peer, and lets go of all that was held for it.
    pub fn remove_peer(&mut self, peer: PeerId, cause: impl Display) {
        let outbox = &mut self.sender.outbox;
        if outbox.peers.remove(peer) {
            let error = outbox.peers.failure(peer, cause);
            if self.channels.fail_peer(peer, &error, &mut self.sender) {
                self.draining.push_back((peer, platform::now()));
            }
            self.sender.outbox.forget_lost_peers();
            self.inbox.forget(peer);
            self.messages.forget(peer);
            self.regions.forget(peer, &mut self.sender.outbox);
            self.lost.push_back((peer, error));
        }
    }

    /// Sends a message of any size. Messages and frames to one peer arrive in order.
    pub fn send(&mut self, to: PeerId, subject: Subject, bytes: &[u8]) -> Position {
        messages::send(&mut self.sender.outbox, to, subject, bytes)
    }

    /// Sends a letter to a peer's mailbox. Returns its position, unless it has left already.
    #[inline]
    pub fn send_letter(
        &mut self,
        to: Correspondent,
        stamp: Stamp,
        body: &[u8],
    ) -> Option<Position> {
        mailbox::send_letter(&mut self.sender.outbox, to, stamp, body)
    }

    /// Takes as much off the front of `data` as can go now, in pieces that split no `grain`.
    pub fn send_stream(&mut self, to: Correspondent, data: &mut &[u8], grain: usize) {
        mailbox::send_stream(&mut self.sender.outbox, to, data, grain)
    }

    #[inline]
    pub fn mailbox(&mut self) -> &mut Mailbox {
        &mut self.mailbox
    }

    /// The position of the last message so far to a peer.
    pub fn last_position(&self, to: PeerId) -> Position {
        self.sender.outbox.last_position(to)
    }

    pub fn last_sent(&self, to: PeerId) -> Position {
        self.sender.outbox.last_position(to)
    }

    /// Whether all up to `position`, or else all so far, has left for the peer or been dropped.
    pub fn has_sent(&self, to: PeerId, position: Option<Position>) -> bool {
        let outbox = &self.sender.outbox;
        outbox.has_released(to, position.unwrap_or_else(|| outbox.last_position(to)))
    }

    #[inline]
    pub fn next_news(&mut self) -> Option<News> {
        let message = self.messages.arrived.pop_front().map(News::Message);
        message.or_else(|| self.lost.pop_front().map(|(peer, error)| News::Lost(peer, error)))
    }

    /// Serves a region until it is withdrawn. With `rdma`, adapters can reach it too.
    pub fn expose(&mut self, mut region: Region, rdma: bool) -> Result<Descriptor> {
        if rdma {
            region.register(&self.network)?;
        }
        self.regions.insert(region)
    }

    /// A region of this process's, by the id in its descriptor.
    pub fn region(&mut self, id: u32) -> Option<&mut Region> {
        self.regions.get(id)
    }

    /// Adds memory to a dynamic region.
    pub fn attach(&mut self, id: u32, memory: LentMut) -> Result<()> {
        self.regions.get(id).ok_or_else(withdrawn)?.attach(memory, &self.network)
    }

    /// Lets a peer's frames past the next point at which they await admission to a region.
    pub fn admit(&mut self, id: u32, peer: PeerId) {
        if let Some(region) = self.regions.get(id) {
            region.admit(peer, &self.sender.outbox);
        }
    }

    /// Drops a region. The client has seen to it that no peer still reaches it.
    pub fn withdraw(&mut self, id: u32) {
        self.regions.remove(id);
    }

    /// Opens a peer's region. `known` is its memory, if the client has that mapped already.
    pub fn open(
        &mut self,
        peer: PeerId,
        descriptor: &Descriptor,
        terms: Terms,
        known: Option<LentMut>,
    ) -> Result<Arc<RemoteRegion>> {
        let Contact { distance, neighbour, .. } = self.sender.outbox.peers.contact(peer)?;
        let (summary, route) =
            (descriptor.summary, terms.route(*distance, descriptor.is_shareable()).0);
        let mut data = known.map_or(std::ptr::null_mut(), LentMut::start);
        let by_kernel = terms.allows_kernel_copy(*distance, route);
        let (mut near, mut mapping) = (None, None);
        if let Some(owner) = neighbour {
            let control = if *distance == Distance::Itself {
                data = std::ptr::with_exposed_provenance_mut(summary.data.address as usize);
                self.regions.get(summary.region).ok_or_else(withdrawn)?.control().clone()
            } else {
                if terms.access(route).contains(Access::COPY)
                    && known.is_none()
                    && summary.data.len > 0
                {
                    data = mapping.insert(map(owner, summary.data)?).base();
                }
                ControlBlock::new(map(owner, summary.control)?, summary.control.len as usize)?
            };
            near = Some((control, owner.clone()));
        }
        self.channels.insert(descriptor, mapping, |channel| {
            RemoteRegion::new(
                (peer, channel),
                descriptor,
                (terms, route),
                Mapped { data, by_kernel, near },
            )
        })
    }

    /// The channel to an open region, which is made on first use.
    #[inline(always)]
    pub fn channel(&mut self, remote: &RemoteRegion) -> Result<Channel<'_>> {
        self.channels.connect(remote, &mut self.sender)
    }

    /// As [`Self::channel`], but makes none.
    #[inline(always)]
    pub fn used_channel(&mut self, remote: &RemoteRegion) -> Option<Channel<'_>> {
        self.channels.get(remote, &mut self.sender)
    }

    /// Closes a region whose work has ended. Returns the requests that are yet to hear of a loss.
    pub fn close(&mut self, remote: &RemoteRegion) -> BTreeMap<Ticket, Error> {
        self.channels.remove(remote, &mut self.sender)
    }

    /// Fails all work with `error`, now and later. No exposed memory is touched again.
    pub fn shut_down(&mut self, error: &Error) {
        self.shut_down = true;
        self.draining.clear();
        self.regions.stop();
        self.sender.outbox.peers.clear();
        self.sender.outbox.forget_lost_peers();
        self.channels.fail_all(error, &mut self.sender);
    }
}

fn map(owner: &Neighbour, area: Area) -> Result<View> {
    let view = owner.map(area.in_file)?;
    ensure!(view.len() as u64 >= area.len, Protocol, "a region is longer than its memory");
    Ok(view)
}

fn withdrawn() -> Error {
    error!(Epoch, "the memory has been freed")
}
