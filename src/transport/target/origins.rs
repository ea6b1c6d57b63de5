//! The peers that send frames to one region.
//!
//! Order is kept per origin: a frame that must wait, for a lock or to be admitted, is parked with
//! all that follow it, and delays no other origin or region.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::applier::{Applier, Exposed, Rights};
use super::queues::Queues;
use super::replier::Replier;
use crate::error::error;
use crate::network::PeerId;
use crate::protocol::Control;
use crate::protocol::frame::{Header, Malformed, Reader, Record};
use crate::protocol::lock::Queue;
use crate::transport::census::Relation;
use crate::transport::control::ControlBlock;
use crate::transport::link::{Address, Limits, Outbox, Position};
use crate::transport::lock_attempt::LockWaits;

#[derive(Default)]
pub(in crate::transport) struct Origins {
    /// Those that have sent a frame, or have been admitted.
    known: FxHashMap<PeerId, Origin>,
    /// Those with parked frames.
    blocked: Vec<PeerId>,
    queues: Queues,
}

struct Origin {
    peer: PeerId,
    limits: Limits,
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
    pub fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// For each origin, the position in its link up to which replies read the exposed memory.
    pub fn loans(&self) -> impl Iterator<Item = (PeerId, Position)> {
        self.known.values().map(|origin| (origin.peer, origin.lent_until))
    }

    /// The locks that origins hold here, and what their parked frames wait for.
    pub fn relations(&self) -> impl Iterator<Item = (PeerId, Relation)> {
        self.known.values().flat_map(|origin| {
            let holds = origin.rights.holding.map(|lock| Relation::to_lock(lock, true));
            holds.into_iter().chain(origin.obstacle()).map(|relation| (origin.peer, relation))
        })
    }

    /// What all origins have waited for the locks that their frames took.
    pub fn lock_waits(&self) -> LockWaits {
        let mut waits = LockWaits::default();
        self.known.values().for_each(|origin| waits.add(origin.rights.lock_waits));
        waits
    }

    /// Lets an origin past the next point at which it awaits admission.
    pub fn admit(&mut self, peer: PeerId, outbox: &Outbox) {
        if let Some(origin) = self.known.get_mut(&peer) {
            origin.rights.admitted = true;
        } else if self.meet(peer, outbox) {
            self.admit(peer, outbox);
        }
    }

    /// Applies a frame, or parks it.
    pub fn receive(
        &mut self,
        memory: &Exposed,
        (from, header, mut records): (PeerId, Header, Reader),
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        let Some(origin) = self.known.get_mut(&from) else {
            let frame = (from, header, records);
            return if self.meet(from, outbox) {
                self.receive(memory, frame, outbox)
            } else {
                Ok(())
            };
        };
        if origin.parked.is_empty() {
            origin.apply((memory, &mut self.queues), &header, &mut records, outbox)?;
            if records.is_empty() {
                return Ok(());
            }
            self.blocked.push(from);
        }
        origin.parked.push_back(Parked { header, records: records.to_vec(), applied: 0 });
        Ok(())
    }

    /// False for a peer that is lost, whose last frames are dropped.
    #[cold]
    fn meet(&mut self, peer: PeerId, outbox: &Outbox) -> bool {
        let (limits, (rights, lent_until, parked)) = (outbox.limits(peer), Default::default());
        let origin = Origin { peer, limits, rights, lent_until, parked };
        outbox.peers.contains(peer) && self.known.insert(peer, origin).is_none()
    }

    /// Tries the parked frames again. True if any record was applied.
    pub fn resume(&mut self, memory: &Exposed, outbox: &mut Outbox) -> bool {
        let mut advanced = false;
        self.blocked.retain(|peer| {
            let Some(origin) = self.known.get_mut(peer) else { return false };
            match origin.resume(memory, &mut self.queues, outbox) {
                Ok(applied) => advanced |= applied,
                Err(cause) => outbox.unreachable.push((*peer, error!(Protocol, "{cause}"))),
            }
            !origin.parked.is_empty()
        });
        advanced
    }

    /// Drops what a lost origin left parked, and its places in the queues for locks.
    pub fn forget(&mut self, peer: PeerId, control: &ControlBlock, outbox: &mut Outbox) {
        let Some(Origin { mut rights, .. }) = self.known.remove(&peer) else { return };
        if let Some(attempt) = rights.locking {
            attempt.withdraw(control.word(ControlBlock::LOCK));
        }
        for queue in Queue::ALL {
            self.queues.leave(queue, (peer, &mut rights.places), outbox);
        }
        self.blocked.retain(|&other| other != peer);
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
        (memory, queues): (&Exposed, &mut Queues),
        header: &Header,
        records: &mut Reader,
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        let to = Address { peer: self.peer, region: header.region, channel: header.channel };
        let replier = Replier::new(outbox, to, self.limits, self.lent_until);
        let mut applier = Applier::new(memory, &mut self.rights, queues, replier);
        applier.run(records)?;
        applier.replier.send(records.is_empty().then_some(header));
        self.lent_until = applier.replier.lent_until;
        Ok(())
    }

    fn resume(
        &mut self,
        memory: &Exposed,
        queues: &mut Queues,
        outbox: &mut Outbox,
    ) -> Result<bool, Malformed> {
        let mut advanced = false;
        while let Some(mut frame) = self.parked.pop_front() {
            let mut records = Reader::new(&frame.records[frame.applied..], &[]);
            self.apply((memory, queues), &frame.header, &mut records, outbox)?;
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
