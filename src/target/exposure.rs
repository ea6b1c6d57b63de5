//! One rank's part of a window, as the origins that send it frames meet it.
//!
//! Order is kept per origin: a frame that must wait, for a lock or a post, is parked with all that
//! follow it, and delays no other origin or window.

use std::collections::VecDeque;

use super::replier::Replier;
use super::session::Session;
use super::{Contender, Extent};
use crate::link::{Address, Limits, Outbox, Position};
use crate::memory::ControlBlock;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::lock::Lock;

pub(crate) struct Exposure {
    memory: Memory,
    /// By rank in the window, and empty until the first frame or post.
    origins: Vec<Option<Box<Origin>>>,
    ranks: usize,
    /// The origins with parked frames.
    blocked: Vec<usize>,
}

pub(super) struct Memory {
    pub extent: Extent,
    pub control: ControlBlock,
    pub words: usize,
    /// Whether atomics are single words, which need no lock.
    pub lock_free: bool,
}

/// An origin's place in the target's synchronisation.
#[derive(Default)]
pub(super) struct Standing {
    pub locking: Option<Contender>,
    pub holding: Option<Lock>,
    pub posted: bool,
}

struct Origin {
    reply_to: Address,
    limits: Limits,
    standing: Standing,
    lent_until: Position,
    parked: VecDeque<Parked>,
}

struct Parked {
    header: Header,
    records: Vec<u8>,
    applied: usize,
}

impl Exposure {
    /// `control` is for a window of `ranks` ranks.
    pub fn new(extent: Extent, control: ControlBlock, ranks: usize, lock_free: bool) -> Self {
        let memory = Memory { extent, control, words: ControlBlock::words(ranks), lock_free };
        Self { memory, origins: Vec::new(), ranks, blocked: Vec::new() }
    }

    pub fn extent(&mut self) -> &mut Extent {
        &mut self.memory.extent
    }

    pub fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// For each origin, the position in its link up to which replies read the exposed memory.
    pub fn loans(&self) -> impl Iterator<Item = (usize, Position)> {
        self.origins.iter().flatten().map(|origin| (origin.reply_to.rank, origin.lent_until))
    }

    /// Lets the origin's next start/complete epoch in.
    pub fn post(&mut self, rank: usize, reply_to: Address, outbox: &Outbox) {
        origin(&mut self.origins, self.ranks, rank, reply_to, outbox).standing.posted = true;
    }

    /// Applies a frame, or parks it. `header.source` has been checked.
    pub fn receive(
        &mut self,
        header: Header,
        mut records: Reader,
        reply_to: Address,
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        let rank = header.source as usize;
        let origin = origin(&mut self.origins, self.ranks, rank, reply_to, outbox);
        if origin.parked.is_empty() {
            origin.apply(&self.memory, &header, &mut records, outbox)?;
            if records.is_empty() {
                return Ok(());
            }
            self.blocked.push(rank);
        }
        origin.parked.push_back(Parked { header, records: records.to_vec(), applied: 0 });
        Ok(())
    }

    /// Tries the parked frames again. True if any record was applied; an error names the sender.
    pub fn resume(&mut self, outbox: &mut Outbox) -> Result<bool, usize> {
        let (mut advanced, mut malformed) = (false, None);
        self.blocked.retain(|&rank| {
            let Some(origin) = &mut self.origins[rank] else { return false };
            match origin.resume(&self.memory, outbox) {
                Ok(applied) => advanced |= applied,
                Err(Malformed) => malformed = Some(origin.reply_to.rank),
            }
            !origin.parked.is_empty()
        });
        malformed.map_or(Ok(advanced), Err)
    }

    /// Drops what a dead origin left parked, and its place in the queue for the lock.
    pub fn forget(&mut self, rank: usize) {
        let origin = self.origins.get_mut(rank).and_then(Option::take);
        if let Some(contender) = origin.and_then(|origin| origin.standing.locking) {
            contender.withdraw(self.memory.control.word(ControlBlock::WINDOW_LOCK));
        }
        self.blocked.retain(|&other| other != rank);
    }
}

fn origin<'a>(
    origins: &'a mut Vec<Option<Box<Origin>>>,
    ranks: usize,
    rank: usize,
    reply_to: Address,
    outbox: &Outbox,
) -> &'a mut Origin {
    if origins.is_empty() {
        origins.resize_with(ranks, || None);
    }
    origins[rank].get_or_insert_with(|| {
        let limits = outbox.limits(reply_to.rank);
        Box::new(Origin {
            reply_to,
            limits,
            standing: Standing::default(),
            lent_until: 0,
            parked: VecDeque::new(),
        })
    })
}

impl Origin {
    fn apply(
        &mut self,
        memory: &Memory,
        header: &Header,
        records: &mut Reader,
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        let replier = Replier::new(outbox, self.reply_to, self.limits, self.lent_until);
        let mut session = Session::new(memory, &mut self.standing, replier);
        session.run(records)?;
        session.replier.send(records.is_empty().then_some(header));
        self.lent_until = session.replier.lent_until;
        Ok(())
    }

    fn resume(&mut self, memory: &Memory, outbox: &mut Outbox) -> Result<bool, Malformed> {
        let mut advanced = false;
        while let Some(mut frame) = self.parked.pop_front() {
            let mut records = Reader::new(&frame.records[frame.applied..], &[]);
            self.apply(memory, &frame.header, &mut records, outbox)?;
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
