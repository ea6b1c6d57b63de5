//! The engine's table of windows, and of their parts that have work to do.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::failures::{Failures, death_of};
use crate::error::{Error, Result, error};
use crate::link::Address;
use crate::protocol::Ticket;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::route::mapped::Backlog;
use crate::route::{Atomics, Block, Channel, ChannelId, Keys, Network, Peer};
use crate::target::Exposure;

/// An id is a slot below this bit, and above it a count that tells the slot's users apart.
const SLOT_BITS: u32 = 22;

pub(crate) struct RdmaSetup {
    /// By rank in the window.
    pub keys: Vec<Keys>,
    pub atomics: Atomics,
}

pub(crate) struct OpenWindow {
    id: u32,
    /// This rank's place among `peers`.
    rank: usize,
    peers: Arc<[Peer]>,
    pub exposure: Exposure,
    pub rdma: Option<RdmaSetup>,
    /// By target, and empty until the first is used.
    lines: Vec<Option<Box<Line>>>,
    /// The targets whose channels may have work that no flush has seen finished.
    unflushed: Vec<usize>,
    /// Whether the window is listed as having parked frames.
    blocked: bool,
    /// The memory, mappings and registrations that the pointers above refer to.
    _resources: Box<dyn Any>,
}

/// A channel, and the lists that it is on.
struct Line {
    channel: Channel,
    busy: bool,
    unflushed: bool,
}

impl Line {
    #[inline(always)]
    fn enlist(
        &mut self,
        id: ChannelId,
        issued: bool,
        unflushed: &mut Vec<usize>,
        busy: &mut Vec<ChannelId>,
    ) {
        if !self.unflushed && issued {
            self.unflushed = true;
            unflushed.push(id.target as usize);
        }
        if !self.busy && self.channel.is_busy() {
            self.busy = true;
            busy.push(id);
        }
    }
}

impl OpenWindow {
    pub fn new(
        id: u32,
        rank: usize,
        peers: Arc<[Peer]>,
        exposure: Exposure,
        resources: Box<dyn Any>,
    ) -> Self {
        let (lines, unflushed) = Default::default();
        Self {
            id,
            rank,
            peers,
            exposure,
            rdma: None,
            lines,
            unflushed,
            blocked: false,
            _resources: resources,
        }
    }

    /// Ids come round again, so the holder of an old one must ask this too.
    pub fn has_peers(&self, peers: &Arc<[Peer]>) -> bool {
        Arc::ptr_eq(&self.peers, peers)
    }

    pub fn address_of(&self, target: usize) -> Address {
        let peer = &self.peers[target];
        Address { rank: peer.rank, window: peer.window, source: self.rank as u32 }
    }

    pub fn channel(&mut self, target: usize) -> Option<&mut Channel> {
        Some(&mut self.lines.get_mut(target)?.as_mut()?.channel)
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.lines.iter().flatten().map(|line| &line.channel)
    }

    /// The targets that a flush to `depth` must visit, each with its last ticket.
    pub fn unflushed(&mut self, depth: Depth, network: &Network) -> Vec<(usize, Ticket)> {
        let mut due = Vec::new();
        self.unflushed.retain(|&target| {
            let Some(line) = &mut self.lines[target] else { return false };
            let live = line.channel.check().is_ok();
            if live && !line.channel.is_settled(depth, network) {
                due.push((target, line.channel.last()));
            }
            line.unflushed = !line.channel.losses().is_empty()
                || (live && !line.channel.is_settled(Depth::Remote, network));
            line.unflushed
        });
        due
    }

    pub fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    pub fn unflushed_targets(&self) -> Vec<usize> {
        self.unflushed.clone()
    }

    /// The requests that were lost and have not been told, by target and ticket.
    pub fn into_refused_requests(self) -> HashMap<(usize, Ticket), Error> {
        let lines = self.lines.into_iter().enumerate();
        let of_line = |(target, mut line): (usize, Box<Line>)| {
            let lost = line.channel.losses().take_requests().into_iter();
            lost.map(move |(ticket, error)| ((target, ticket), error))
        };
        lines.filter_map(|(target, line)| Some((target, line?))).flat_map(of_line).collect()
    }

    #[cold]
    fn connect(&mut self, target: usize, network: &mut Network, failures: &Failures) -> Result<()> {
        let to = self.address_of(target);
        if let Some(error) = failures.of(to.rank) {
            return Err(error.clone());
        }
        let id = ChannelId { window: self.id, target: target as u32 };
        let channel = match &self.rdma {
            Some(setup) => {
                let endpoint = network.outbox.endpoint(to.rank).map_err(|cause| {
                    let error = death_of(to.rank, &cause);
                    network.outbox.unreachable.push((to.rank, cause));
                    error
                })?;
                Channel::rdma(id, to, endpoint, &setup.keys[target], setup.atomics, network)?
            }
            None if self.peers[target].direct => {
                Channel::mapped(to, Backlog::new(self.peers.clone(), target), network)
            }
            None => Channel::framed(to, network),
        };
        self.lines.resize_with(self.peers.len(), || None);
        self.lines[target] = Some(Box::new(Line { channel, busy: false, unflushed: false }));
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Windows {
    /// `None` while a window is being created.
    slots: Slab<Option<Box<OpenWindow>>>,
    created: u32,
    busy: Vec<ChannelId>,
    blocked: Vec<u32>,
}

impl Windows {
    /// Returns a new id, and the number by which messages name the window.
    pub fn reserve(&mut self) -> (u32, u32) {
        self.created = self.created.wrapping_add(1);
        (self.slots.insert(None) as u32 | self.created << SLOT_BITS, self.created)
    }

    pub fn open(&mut self, window: OpenWindow) {
        let slot = slot_of(window.id);
        self.slots[slot] = Some(Box::new(window));
    }

    pub fn close(&mut self, id: u32) -> Option<Box<OpenWindow>> {
        self.slots.try_remove(slot_of(id))?
    }

    #[inline(always)]
    pub fn get(&mut self, id: u32) -> Option<&mut OpenWindow> {
        find(&mut self.slots, id)
    }

    pub fn is_active(&self) -> bool {
        !self.busy.is_empty() || !self.blocked.is_empty()
    }

    /// When the first pause ends, if all that is active is channels that pause.
    pub fn pause_end(&mut self) -> Option<Instant> {
        let ends = self
            .busy
            .iter()
            .map(|id| find(&mut self.slots, id.window)?.channel(id.target as usize)?.pause_end());
        // `None` is the least of options, so one channel at work decides.
        ends.min()?.filter(|_| self.blocked.is_empty())
    }

    /// Lends a channel to `work`, made if need be, and then schedules what it has left to do.
    #[inline(always)]
    pub fn with_channel<R>(
        &mut self,
        id: ChannelId,
        network: &mut Network,
        failures: &Failures,
        work: impl FnOnce(&mut Channel, &mut Network) -> Result<R>,
    ) -> Result<R> {
        let target = id.target as usize;
        let window = find(&mut self.slots, id.window)
            .ok_or_else(|| error!(Epoch, "the window has been freed"))?;
        if window.channel(target).is_none() {
            window.connect(target, network, failures)?;
        }
        let line = window.lines[target].as_mut().expect("the channel was just made");
        let last = line.channel.last();
        let outcome = work(&mut line.channel, network);
        line.enlist(id, line.channel.last() != last, &mut window.unflushed, &mut self.busy);
        outcome
    }

    /// Appends to a channel's frame, if the channel exists. See [`Channel::gather`].
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn gather(&mut self, id: ChannelId, block: &Block, network: &mut Network) -> bool {
        let Some(window) = find(&mut self.slots, id.window) else { return false };
        let Some(Some(line)) = window.lines.get_mut(id.target as usize) else { return false };
        // SAFETY: as promised.
        let gathered = unsafe { line.channel.gather(block, network) };
        line.enlist(id, gathered, &mut window.unflushed, &mut self.busy);
        gathered
    }

    /// Hands a frame to its window. One for a window that has been freed is a late acknowledgement.
    #[inline]
    pub(super) fn receive(
        &mut self,
        from: usize,
        header: Header,
        records: Reader,
        network: &mut Network,
    ) -> Result<(), Malformed> {
        let Some(window) = find(&mut self.slots, header.window) else { return Ok(()) };
        let source = header.source as usize;
        if window.peers.get(source).is_none_or(|peer| peer.rank != from) {
            return Err(Malformed);
        }
        if header.kind == Header::REPLY {
            return window.channel(source).ok_or(Malformed)?.receive(header, records);
        }
        window.exposure.receive(header, records, window.address_of(source), &mut network.outbox)?;
        if !window.blocked && window.exposure.is_blocked() {
            window.blocked = true;
            self.blocked.push(window.id);
        }
        Ok(())
    }

    /// Steps the busy channels and retries parked frames. `garbled` takes senders of bad frames.
    pub(super) fn step(&mut self, network: &mut Network, garbled: &mut Vec<usize>) -> bool {
        let mut advanced = false;
        self.busy.retain(|id| {
            let window = find(&mut self.slots, id.window);
            let Some(line) = window.and_then(|window| window.lines[id.target as usize].as_mut())
            else {
                return false;
            };
            advanced |= line.channel.step(network);
            line.busy = line.channel.is_busy();
            line.busy
        });
        self.blocked.retain(|&id| {
            let Some(window) = find(&mut self.slots, id) else { return false };
            match window.exposure.resume(&mut network.outbox) {
                Ok(applied) => advanced |= applied,
                Err(sender) => garbled.push(sender),
            }
            window.blocked = window.exposure.is_blocked();
            window.blocked
        });
        advanced
    }

    /// Ends all work with a dead rank.
    pub(super) fn fail(&mut self, rank: usize, error: &Error, network: &mut Network) {
        for window in self.slots.iter_mut().filter_map(|(_, window)| window.as_mut()) {
            let Some(member) = window.peers.iter().position(|peer| peer.rank == rank) else {
                continue;
            };
            window.peers[member].fail();
            window.exposure.forget(member);
            if let Some(channel) = window.channel(member) {
                channel.fail(error.clone(), network);
            }
        }
    }

    /// Drops every channel, and with them their hold on endpoints.
    pub(super) fn disconnect(&mut self) {
        self.busy.clear();
        for window in self.slots.iter_mut().filter_map(|(_, window)| window.as_mut()) {
            window.peers.iter().for_each(Peer::fail);
            window.unflushed.clear();
            window.lines.clear();
        }
    }
}

fn slot_of(id: u32) -> usize {
    (id % (1 << SLOT_BITS)) as usize
}

#[inline(always)]
fn find(slots: &mut Slab<Option<Box<OpenWindow>>>, id: u32) -> Option<&mut OpenWindow> {
    slots.get_mut(slot_of(id))?.as_deref_mut().filter(|window| window.id == id)
}
