//! The regions that this process has opened. Each gets its channel on first use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::census::{Fact, Relation};
use super::channel::{Channel, ChannelState};
use super::descriptor::Descriptor;
use super::losses::LossClock;
use super::remote::RemoteRegion;
use super::route::{AnyDriver, Driver, Sender};
use super::schedule::{Need, Schedule};
use super::table::Table;
use crate::error::{Error, Result, error};
use crate::network::PeerId;
use crate::platform::View;
use crate::protocol::Ticket;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;

#[derive(Default)]
pub(super) struct Channels {
    table: Table<Opened>,
    schedule: Schedule,
    pub clock: LossClock,
}

struct Opened {
    remote: Arc<RemoteRegion>,
    state: Option<Box<ChannelState>>,
    descriptor: Box<Descriptor>,
    /// Keeps the region's memory mapped here.
    _mapping: Option<View>,
}

impl Channels {
    /// `make` gets the id of the new channel.
    pub fn insert(
        &mut self,
        descriptor: &Descriptor,
        mapping: Option<View>,
        make: impl FnOnce(u32) -> RemoteRegion,
    ) -> Result<Arc<RemoteRegion>> {
        let descriptor = Box::new(descriptor.clone());
        let open =
            |id| Opened { remote: Arc::new(make(id)), state: None, descriptor, _mapping: mapping };
        Ok(self.table.insert_with(open)?.remote.clone())
    }

    /// Returns the requests that were lost and have not been told.
    pub fn remove(
        &mut self,
        remote: &RemoteRegion,
        sender: &mut Sender,
    ) -> BTreeMap<Ticket, Error> {
        let is_open = self.is_open(remote);
        let opened = is_open.then(|| self.table.remove(remote.channel)).flatten();
        opened.and_then(|opened| opened.state).map_or_else(BTreeMap::new, |mut state| {
            if state.is_working() {
                state.driver.abandon(sender);
            }
            self.schedule.file(remote.channel, &mut state.filed, Need::Nothing);
            state.into_lost_requests()
        })
    }

    /// Ids come round again, so the holder of an old one is told apart by its address.
    #[inline(always)]
    pub fn is_open(&mut self, remote: &RemoteRegion) -> bool {
        self.table.get(remote.channel).is_some_and(|opened| std::ptr::eq(&*opened.remote, remote))
    }

    /// The channel, if the region is open and has been used.
    #[inline(always)]
    pub fn get<'a>(
        &'a mut self,
        remote: &RemoteRegion,
        sender: &'a mut Sender,
    ) -> Option<Channel<'a>> {
        let (id, schedule, clock) = (remote.channel, &mut self.schedule, &self.clock);
        let opened = self.table.get(id).filter(|opened| std::ptr::eq(&*opened.remote, remote))?;
        Some(Channel { id, state: opened.state.as_mut()?, sender, schedule, clock })
    }

    #[inline(always)]
    pub fn connect<'a>(
        &'a mut self,
        remote: &RemoteRegion,
        sender: &'a mut Sender,
    ) -> Result<Channel<'a>> {
        let (id, schedule, clock) = (remote.channel, &mut self.schedule, &self.clock);
        let opened = self.table.get(id).filter(|opened| std::ptr::eq(&*opened.remote, remote));
        let opened = opened.ok_or_else(|| error!(Epoch, "the memory has been freed"))?;
        if opened.state.is_none() {
            opened.connect(sender)?;
        }
        let state = opened.state.as_mut().expect("the channel was just made");
        Ok(Channel { id, state, sender, schedule, clock })
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        !self.schedule.is_empty()
    }

    pub fn census(&mut self, me: PeerId, sender: &Sender) -> Vec<Fact> {
        let mut facts = Vec::new();
        for Opened { remote, state, .. } in self.table.values() {
            let driver =
                state.as_ref().filter(|state| state.is_working()).map(|state| &state.driver);
            let unsettled = driver.filter(|driver| !driver.is_settled(Depth::Remote, sender));
            let work = unsettled.map(|driver| Relation::Unfinished(driver.unfinished().max(1)));
            let lock = driver.and_then(|driver| driver.lock());
            let lock = lock.map(|(lock, granted)| Relation::to_lock(lock, granted));
            let (region, origin) = (remote.name(), me.0 as usize);
            let relations = remote.marks.relations().chain(lock).chain(work);
            facts.extend(relations.map(|relation| Fact { region, origin, relation }));
        }
        facts
    }

    /// When the first pause ends, if all channels with work are pausing.
    pub fn pause_end(&self) -> Option<Instant> {
        self.schedule.pause_end()
    }

    /// Steps the channels that are ready. True if any did something.
    pub fn step(&mut self, sender: &mut Sender) -> bool {
        while let Some(id) = self.schedule.pop_rested() {
            if let Some(state) = self.table.get(id).and_then(|opened| opened.state.as_mut()) {
                self.schedule.file(id, &mut state.filed, Need::Step);
            }
        }
        let (mut ready, mut advanced) = (std::mem::take(&mut self.schedule.ready), false);
        ready.retain(|&id| {
            let Some(state) = self.table.get(id).and_then(|opened| opened.state.as_mut()) else {
                return false;
            };
            advanced |= state.is_working() && state.driver.step(sender);
            let need = state.need(sender);
            self.schedule.file(id, &mut state.filed, need);
            need == Need::Step
        });
        self.schedule.ready = ready;
        advanced
    }

    /// Hands a reply to its channel. One for a channel that is closed is a late confirmation.
    #[inline]
    pub fn receive(
        &mut self,
        (from, header, records): (PeerId, Header, Reader),
        sender: &Sender,
    ) -> Result<(), Malformed> {
        let Some(opened) = self.table.get(header.channel) else { return Ok(()) };
        if opened.remote.peer != from {
            return Err(Malformed);
        }
        let Some(state) = opened.state.as_mut().filter(|state| state.is_working()) else {
            return Ok(());
        };
        state.driver.receive(header, records, &mut |address, request| {
            let peer = sender.outbox.peers.name(from);
            let error = error!(
                Range,
                "{peer} refused an access at {address:#x}: it has not attached all of that memory"
            );
            state.losses.record(error, request, &self.clock);
        })?;
        state.reschedule(header.channel, &mut self.schedule, sender);
        Ok(())
    }

    /// Hands a finished post to its channel. A failure makes its peer unreachable.
    pub fn finish_post(&mut self, token: u64, status: Result<()>, sender: &mut Sender) {
        let Some(finished) = sender.posts.finish(token) else { return };
        let (id, schedule, clock) = (finished.channel, &mut self.schedule, &self.clock);
        let Some(Opened { remote, state: Some(state), .. }) = self.table.get(id) else { return };
        if let Err(cause) = status {
            // A failed worker flush proves nothing either way, and an endpoint flush stands in.
            if !finished.on_endpoint {
                return;
            }
            // The channel fails first, or its next step would take the post for a success.
            state.fail(&sender.outbox.peers.failure(remote.peer, &cause), sender, clock);
            sender.outbox.unreachable.push((remote.peer, cause));
        }
        Channel { id, state, sender, schedule, clock }.state.driver.finish_post(finished);
    }

    /// Ends all work with a peer that is lost. True if buffers stay held until [`Self::release_peer`].
    pub fn fail_peer(&mut self, peer: PeerId, error: &Error, sender: &mut Sender) -> bool {
        let mut holds_buffers = false;
        for opened in self.table.values().filter(|opened| opened.remote.peer == peer) {
            opened.remote.fail(error);
            if let Some(state) = &mut opened.state {
                state.fail(error, sender, &self.clock);
                state.reschedule(opened.remote.channel, &mut self.schedule, sender);
                state.was_cut_off = state.holds_buffers(sender);
                holds_buffers |= state.was_cut_off;
            }
        }
        holds_buffers
    }

    /// Takes note that the network will touch no more buffers for a peer that is lost.
    pub fn release_peer(&mut self, peer: PeerId) {
        let opened = self.table.values().filter(|opened| opened.remote.peer == peer);
        for state in opened.filter_map(|opened| opened.state.as_mut()) {
            state.peer_is_gone = !state.is_working();
        }
    }

    /// Ends all work. A channel stays only as the record that the network may hold its buffers.
    pub fn fail_all(&mut self, error: &Error, sender: &mut Sender) {
        self.schedule = Schedule::default();
        for opened in self.table.values() {
            opened.remote.fail(error);
            opened.state.take_if(|state| {
                state.fail(error, sender, &self.clock);
                state.filed = Need::Nothing;
                !state.holds_buffers(sender)
            });
        }
    }
}

impl Opened {
    #[cold]
    fn connect(&mut self, sender: &mut Sender) -> Result<()> {
        self.remote.check()?;
        let driver = AnyDriver::new(&self.remote, &self.descriptor, sender)?;
        self.state = Some(Box::new(ChannelState::new(driver)));
        Ok(())
    }
}
