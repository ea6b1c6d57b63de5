//! What one peer does to this process's regions.
//!
//! Order is kept per region: a frame that must wait, for a lock or to be admitted, is parked with
//! all that follow it, and delays no other peer or region.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::applier::{Applier, Rights};
use super::replier::Replier;
use crate::network::PeerId;
use crate::protocol::Control;
use crate::protocol::frame::{Header, Malformed, Reader, Record};
use crate::protocol::lock::Queue;
use crate::transport::census::{Fact, RegionName, Relation};
use crate::transport::control::ControlBlock;
use crate::transport::link::{Address, Link, Position};
use crate::transport::region::{Region, Regions, Served};

pub(in crate::transport) struct Origins {
    peer: PeerId,
    /// A guest reaches only what it has been granted, and a rank every region.
    is_guest: bool,
    /// By what its frames call the region.
    known: FxHashMap<u32, Origin>,
    /// Those with parked frames.
    blocked: Vec<u32>,
}

struct Origin {
    region: Arc<Region>,
    rights: Rights,
    lent_until: Position,
    parked: VecDeque<Parked>,
}

struct Parked {
    header: Header,
    records: Vec<u8>,
    applied: usize,
}

impl Origins {
    pub fn new(peer: PeerId, is_guest: bool) -> Self {
        Self { peer, is_guest, known: FxHashMap::default(), blocked: Vec::new() }
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// The position in the link up to which replies read a region.
    pub fn lent_until(&self, region: u32) -> Position {
        self.known.get(&region).map_or(0, |origin| origin.lent_until)
    }

    /// The locks that it holds of `me`, and what its parked frames wait for.
    pub fn census(&self, me: PeerId) -> impl Iterator<Item = Fact> {
        self.known.iter().flat_map(move |(&id, origin)| {
            let holds = origin.rights.holding.map(|lock| Relation::to_lock(lock, true));
            let region = RegionName { owner: me.0 as usize, id };
            let fact = move |relation| Fact { region, origin: self.peer.0 as usize, relation };
            holds.into_iter().chain(origin.obstacle()).map(fact)
        })
    }

    pub fn grant(&mut self, number: u32, region: &Arc<Region>) {
        let (rights, lent_until, parked) = Default::default();
        self.known.insert(number, Origin { region: region.clone(), rights, lent_until, parked });
    }

    /// For a rank's first use of a region. False if that has been withdrawn.
    #[cold]
    fn meet(&mut self, region: &Arc<Region>) -> bool {
        let is_served = region.served.lock().as_mut().map(|it| it.ranks.push(self.peer)).is_some();
        is_served.then(|| self.grant(region.id, region));
        is_served
    }

    /// Lets it past the next point at which it awaits admission.
    pub fn admit(&mut self, region: &Arc<Region>) {
        match self.known.get_mut(&region.id) {
            Some(origin) => origin.rights.admitted = true,
            None => _ = self.meet(region).then(|| self.admit(region)),
        }
    }

    /// Applies a frame, or parks it. One for a region that has ended holds only late work.
    #[inline(always)]
    pub fn receive(
        &mut self,
        (mut header, mut records): (Header, Reader),
        regions: &Regions,
        link: &mut Link,
    ) -> Result<(), Malformed> {
        let origin = loop {
            if let Some(origin) = self.known.get_mut(&header.region) {
                break origin;
            }
            if self.is_guest || regions.get(header.region).is_none_or(|it| !self.meet(&it)) {
                return Ok(());
            }
        };
        // Confirming every frame lets a guest know what was done before a revocation.
        header.flag |= if self.is_guest { Header::CONFIRM } else { 0 };
        if origin.parked.is_empty() {
            origin.apply((self.peer, self.is_guest), &header, &mut records, link)?;
            if records.is_empty() {
                return Ok(());
            }
            self.blocked.push(header.region);
        }
        origin.parked.push_back(Parked { header, records: records.to_vec(), applied: 0 });
        link.is_stirred = true;
        Ok(())
    }

    /// Tries the parked frames again. True if any record was applied.
    #[inline]
    pub fn resume(&mut self, link: &mut Link) -> Result<bool, Malformed> {
        let mut outcome = Ok(false);
        self.blocked.retain(|number| {
            let Some(origin) = self.known.get_mut(number) else { return false };
            match origin.resume((self.peer, self.is_guest), link) {
                Ok(false) => {}
                resumed => outcome = std::mem::replace(&mut outcome, Ok(false)).and(resumed),
            }
            !origin.parked.is_empty()
        });
        outcome
    }

    /// Drops what it has left parked for a region, and its places in the queues for locks.
    pub fn remove(&mut self, number: u32, link: &mut Link) {
        let Some(Origin { region, mut rights, .. }) = self.known.remove(&number) else { return };
        if let Some(Served { queues, .. }) = &mut *region.served.lock() {
            if let Some(attempt) = rights.locking {
                attempt.withdraw(region.control.word(ControlBlock::LOCK));
            }
            for queue in Queue::ALL {
                queues.leave(queue, (self.peer, &mut rights.places), link);
            }
        }
        self.blocked.retain(|&other| other != number);
        link.is_stirred = true;
    }

    /// For a peer that is lost.
    pub fn forget(&mut self, link: &mut Link) {
        Vec::from_iter(self.known.keys().copied()).into_iter().for_each(|it| self.remove(it, link));
    }

    /// Leaves the parked frames where they are, for good.
    pub fn stop(&mut self) {
        self.blocked.clear();
    }
}

impl Origin {
    fn obstacle(&self) -> Option<Relation> {
        let frame = self.parked.front()?;
        match Reader::new(&frame.records[frame.applied..], &[]).record().ok()? {
            Record::Control(Control::Lock(lock)) => Some(Relation::to_lock(lock, false)),
            Record::Control(Control::AwaitAdmission) => Some(Relation::AwaitsAdmission),
            _ => None,
        }
    }

    fn apply(
        &mut self,
        (peer, is_guest): (PeerId, bool),
        header: &Header,
        records: &mut Reader,
        link: &mut Link,
    ) -> Result<(), Malformed> {
        let mut served = self.region.served.lock();
        let Some(Served { exposed, queues, lock_waits, .. }) = &mut *served else {
            *records = Reader::new(&[], &[]);
            return Ok(());
        };
        let to = Address { region: header.region, channel: header.channel };
        let replier = Replier::new(link, (peer, to), self.lent_until);
        let mut applier = Applier::new(exposed, &mut self.rights, (queues, lock_waits), replier);
        applier.streams = header.flag & Header::STREAM != 0;
        applier.run(records, is_guest)?;
        applier.replier.send(records.is_empty().then_some(header));
        self.lent_until = applier.replier.lent_until;
        Ok(())
    }

    fn resume(
        &mut self,
        (peer, is_guest): (PeerId, bool),
        link: &mut Link,
    ) -> Result<bool, Malformed> {
        let mut advanced = false;
        while !(is_guest && link.is_sending())
            && let Some(mut frame) = self.parked.pop_front()
        {
            let mut records = Reader::new(&frame.records[frame.applied..], &[]);
            self.apply((peer, is_guest), &frame.header, &mut records, link)?;
            let applied = frame.records.len() - records.unread();
            advanced |= applied > frame.applied || records.is_empty();
            if !records.is_empty() {
                frame.applied = applied;
                self.parked.push_front(frame);
                break;
            }
        }
        Ok(advanced)
    }
}
