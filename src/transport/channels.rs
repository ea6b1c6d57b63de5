//! The regions of one peer that this process has opened. Each gets its channel on first use.

use std::mem;
use std::sync::Arc;

use super::census::{Fact, Relation};
use super::channel::{Channel, ChannelState};
use super::descriptor::Descriptor;
use super::link::Link;
use super::link::posts::Finished;
use super::losses::LossClock;
use super::news::Bulletin;
use super::operation::PlainOperation;
use super::remote::RemoteRegion;
use super::route::bypass::Share;
use super::route::{AnyDriver, Bypass, Driver};
use super::schedule::{Need, Schedule};
use super::table::Table;
use crate::error::{Error, Result, error};
use crate::network::PeerId;
use crate::platform::View;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;

pub(super) struct Channels {
    table: Table<Opened>,
    pub schedule: Schedule,
    /// Those with futures or keepers, and those that are retiring.
    awaited: Vec<u32>,
    clock: LossClock,
}

/// Dropping it may unmap memory.
pub(super) struct Opened {
    pub remote: Arc<RemoteRegion>,
    state: Option<Box<ChannelState>>,
    /// Until the channel is made.
    makings: Option<Box<(Descriptor, Option<Bypass>)>>,
    /// Keeps the region's memory mapped here.
    _mapping: Option<View>,
}

impl Channels {
    pub fn new(clock: LossClock) -> Self {
        Self { table: Table::default(), schedule: Schedule::default(), awaited: Vec::new(), clock }
    }

    /// `make` gets the id of the new channel.
    pub fn insert(
        &mut self,
        descriptor: &Descriptor,
        (bypass, mapping): (Option<Bypass>, Option<View>),
        make: impl FnOnce(u32) -> RemoteRegion,
    ) -> Result<Arc<RemoteRegion>> {
        let makings = Some(Box::new((descriptor.clone(), bypass)));
        let open = |id| Opened { remote: make(id).into(), state: None, makings, _mapping: mapping };
        Ok(self.table.insert_with(open)?.remote.clone())
    }

    /// Closes a region whose work has ended, and leaves it what its requests have yet to hear.
    fn remove(&mut self, id: u32, link: &mut Link, bulletin: &Bulletin) -> Option<Opened> {
        let mut opened = self.table.remove(id)?;
        let mut losses = Default::default();
        if let Some(state) = &mut opened.state {
            state.release_waiters(true, link, bulletin);
            if state.is_working() {
                state.driver.abandon(link);
            }
            self.schedule.file(id, &mut state.filed, Need::Nothing);
            (losses, link.is_stirred) = (mem::take(&mut state.losses), true);
        }
        *opened.remote.remains.lock() = Some(Box::new(losses));
        Some(opened)
    }

    /// Ids come round again, so the holder of an old one is told apart by its address.
    #[inline(always)]
    fn find<'a>(table: &'a mut Table<Opened>, remote: &RemoteRegion) -> Option<&'a mut Opened> {
        table.get(remote.channel).filter(|opened| std::ptr::eq(&*opened.remote, remote))
    }

    pub fn close(
        &mut self,
        remote: &RemoteRegion,
        link: &mut Link,
        bulletin: &Bulletin,
    ) -> Option<Opened> {
        Self::find(&mut self.table, remote)?;
        self.remove(remote.channel, link, bulletin)
    }

    /// The channel, if the region is open, and has been used or is to be `made`.
    #[inline(always)]
    pub fn get<'a>(
        &'a mut self,
        remote: &RemoteRegion,
        made: bool,
        link: &'a mut Link,
    ) -> Option<Channel<'a>> {
        let Self { table, schedule, awaited, clock } = self;
        let opened = Self::find(table, remote)?;
        if made && opened.state.is_none() {
            opened.make_channel(link);
        }
        Some(Channel { state: opened.state.as_mut()?, link, schedule, awaited, clock })
    }

    /// See [`AnyDriver::top_up`]. A channel that has failed has no message that is gathering.
    #[inline(always)]
    pub fn top_up(&mut self, remote: &RemoteRegion, operation: &PlainOperation) -> bool {
        let state = Self::find(&mut self.table, remote).and_then(|it| it.state.as_mut());
        state.is_some_and(|state| state.driver.top_up(operation))
    }

    fn working(table: &mut Table<Opened>, id: u32) -> Option<&mut ChannelState> {
        table.get(id)?.state.as_deref_mut().filter(|state| state.is_working())
    }

    pub fn census(&mut self, me: PeerId, link: &Link, facts: &mut Vec<Fact>) {
        for Opened { remote, state, .. } in self.table.values() {
            let driver =
                state.as_ref().filter(|state| state.is_working()).map(|state| &state.driver);
            let unsettled = driver.filter(|driver| !driver.is_settled(Depth::Remote, link));
            let work = unsettled.map(|driver| Relation::Unfinished(driver.unfinished().max(1)));
            let lock = driver.and_then(|driver| driver.lock());
            let lock = lock.map(|(lock, granted)| Relation::to_lock(lock, granted));
            let (region, origin) = (remote.name(), me.0 as usize);
            let relations = remote.marks.relations().chain(lock).chain(work);
            facts.extend(relations.map(|relation| Fact { region, origin, relation }));
        }
    }

    /// Steps the channels that are ready, and takes a `share` if there is one. True if any did something.
    pub fn step(&mut self, link: &mut Link, share: &mut Option<Box<Share>>) -> bool {
        while let Some(id) = self.schedule.pop_rested() {
            if let Some(state) = Self::working(&mut self.table, id) {
                self.schedule.file(id, &mut state.filed, Need::Step);
            }
        }
        let mut advanced = false;
        self.for_each_ready(link, |driver, link| {
            advanced |= driver.step(link);
            if share.is_none() {
                *share = driver.take_share();
            }
        });
        advanced
    }

    /// Goes on with what had stopped for the link's turn.
    pub fn resume(&mut self, link: &mut Link) {
        self.for_each_ready(link, Driver::resume);
    }

    #[inline(always)]
    fn for_each_ready(&mut self, link: &mut Link, mut work: impl FnMut(&mut AnyDriver, &mut Link)) {
        let mut ready = mem::take(&mut self.schedule.ready);
        ready.retain(|&id| {
            let Some(state) = Self::working(&mut self.table, id) else { return false };
            work(&mut state.driver, link);
            let need = state.need(link);
            self.schedule.file(id, &mut state.filed, need);
            need == Need::Step
        });
        self.schedule.ready = ready;
    }

    pub fn return_share(&mut self, id: u32, is_copied: bool, link: &mut Link) {
        if let Some(state) = Self::working(&mut self.table, id) {
            state.driver.return_share(is_copied, link);
            state.reschedule(&mut self.schedule, link);
        }
        link.is_stirred = true;
    }

    /// Hands a reply to its channel. One for a channel that is closed is a late confirmation.
    #[inline(always)]
    pub fn receive(
        &mut self,
        (header, records): (Header, Reader),
        owner: &str,
        link: &mut Link,
    ) -> Result<(), Malformed> {
        let Some(state) = Self::working(&mut self.table, header.channel) else { return Ok(()) };
        state.driver.receive(header, records, &mut |address, read, under_way| {
            let cause = match state.remote.is_dynamic() {
                true => "it has not attached all of that memory",
                false => "that memory has vanished, as it does when a mapped file is cut short",
            };
            let error = error!(Range, "{owner} refused an access at {address:#x}: {cause}");
            if read.is_none() {
                state.losses.doubt_writes(under_way, error.clone());
            }
            state.losses.record(error, read, &self.clock);
        })?;
        state.reschedule(&mut self.schedule, link);
        link.is_stirred |= state.is_awaited;
        Ok(())
    }

    pub fn finish_post(&mut self, finished: Finished, link: &mut Link) {
        if let Some(Opened { state: Some(state), .. }) = self.table.get(finished.channel) {
            state.driver.finish_post(finished);
            state.reschedule(&mut self.schedule, link);
        }
    }

    /// Ends all work with the regions that are `affected`.
    pub fn fail(&mut self, error: &Error, link: &mut Link, affected: fn(&RemoteRegion) -> bool) {
        for opened in self.table.values().filter(|opened| affected(&opened.remote)) {
            opened.remote.fail(error);
            if let Some(state) = &mut opened.state {
                state.fail(error, link, &self.clock);
                state.reschedule(&mut self.schedule, link);
            }
        }
    }

    /// Wakes every future, for a peer that will never be looked at again.
    pub fn wake_all(&mut self, link: &Link, bulletin: &Bulletin) {
        for state in self.table.values().filter_map(|opened| opened.state.as_mut()) {
            state.release_waiters(true, link, bulletin);
        }
    }

    #[inline(always)]
    pub fn are_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Hands on what has waited long enough, and returns the regions whose retirement is over.
    pub fn release_waiters(&mut self, link: &mut Link, bulletin: &Bulletin) -> Vec<Opened> {
        let mut over = Vec::new();
        self.awaited.retain(|&id| {
            let Some(Opened { state: Some(state), .. }) = self.table.get(id) else { return false };
            let is_over = state.is_retiring
                && !state.is_copying()
                && state.has_ended(state.driver.last(), Depth::Remote, link);
            over.extend(is_over.then_some(id));
            state.is_awaited = state.release_waiters(false, link, bulletin) || state.is_retiring;
            state.is_awaited && !is_over
        });
        over.into_iter().filter_map(|id| self.remove(id, link, bulletin)).collect()
    }
}

impl Opened {
    #[cold]
    fn make_channel(&mut self, link: &Link) {
        if let Some(makings) = self.makings.take_if(|_| self.remote.check().is_ok()) {
            let driver = AnyDriver::new(&self.remote, &makings.0, link);
            self.state = Some(Box::new(ChannelState::new(driver, self.remote.clone(), makings.1)));
        }
    }
}
