//! The regions that an agent exposes, who holds each of them, and how each comes to its end.
//!
//! A revocation shuts frames out at once. It is over when no holder can still reach the memory by
//! itself: one with keys has given them back, and one with a mapping is outside any write. Nor
//! may a transfer of this agent's own still use it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::addresses::AddressMap;
use super::flight::Flights;
use super::greeting::Refusal;
use super::handle::Key;
use super::inbox::Inbox;
use super::line::{Line, MALFORMED};
use super::message::{LONGEST_MESSAGE, Message, Way};
use super::source::Source;
use crate::config::Route;
use crate::network::PeerId;
use crate::platform::{self, Mutex, SealedFile, Token};
use crate::transport::{DRAINING, Descriptor, Distance, Engine, Region, Terms, lease};

const MOST_GRANTS: usize = 1 << 16;

pub(super) struct Export {
    pub source: Arc<Source>,
    pub region: Arc<Region>,
    pub descriptor: Descriptor,
    /// Present if neighbours may map it.
    pub file: Option<Arc<SealedFile>>,
    /// Present if the kernel may read it for neighbours.
    pub token: Option<Token>,
}

/// What an origin has been given.
#[derive(Clone, Copy, PartialEq)]
enum Hold {
    /// Nothing that could change the memory without this process.
    Frames,
    Keys,
    /// A mapping for writing, with the number of its count.
    Mapping(usize),
}

struct Entry {
    export: Export,
    /// By guest and grant.
    holds: FxHashMap<(PeerId, u32), Hold>,
    /// How many counts have been handed out, and those that are free again, the oldest first.
    writers: usize,
    free_writers: VecDeque<usize>,
    quiet_from: Option<Instant>,
    is_revoked: bool,
}

/// A peer that has shown a secret.
struct Guest {
    line: Line,
    /// The number of the region that each is for.
    grants: FxHashMap<u32, u64>,
}

pub(super) struct Exports {
    /// The empty region whose holders may notify. It is made with the first metadata.
    pub door: Option<Arc<Source>>,
    /// Kept until a region comes or goes.
    sources: Option<Arc<AddressMap<Arc<Source>>>>,
    inbox: Arc<Mutex<Inbox>>,
    flights: Arc<Flights>,
    entries: FxHashMap<u64, Entry>,
    guests: FxHashMap<PeerId, Guest>,
    /// Those for whose end nobody waits, with what keeps their memory valid until then.
    abandoned: Vec<(u64, Box<dyn Send>)>,
    last_number: u64,
}

impl Exports {
    pub fn new(inbox: Arc<Mutex<Inbox>>, flights: Arc<Flights>) -> Self {
        let (door, sources, entries, guests, abandoned, last_number) = Default::default();
        Self { door, sources, inbox, flights, entries, guests, abandoned, last_number }
    }

    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// Its key has the next number.
    pub fn insert(&mut self, export: Export) {
        (self.last_number, self.sources) = (self.next_number(), None);
        let (holds, writers, free_writers, quiet_from, is_revoked) = Default::default();
        let entry = Entry { export, holds, writers, free_writers, quiet_from, is_revoked };
        self.entries.insert(self.last_number, entry);
    }

    /// The program's regions that stand.
    pub fn sources(&mut self) -> Arc<AddressMap<Arc<Source>>> {
        let door = self.door_number();
        let list = || {
            let standing =
                self.entries.iter().filter(|&(&it, entry)| !entry.is_revoked && Some(it) != door);
            let mut sources = Vec::from_iter(standing.map(|(_, it)| it.export.source.clone()));
            sources.sort_unstable_by_key(|source| source.handle.key.number);
            Arc::new(AddressMap::new(
                sources.into_iter().map(|it| (it.addresses.clone(), it)).collect(),
            ))
        };
        self.sources.get_or_insert_with(list).clone()
    }

    fn door_number(&self) -> Option<u64> {
        self.door.as_ref().map(|door| door.handle.key.number)
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.entries.keys().copied().collect()
    }

    /// Whether `key` opens a region.
    pub fn check(&self, key: Key) -> Result<(), Refusal> {
        match self.entries.get(&key.number).filter(|entry| !entry.is_revoked) {
            // Whole words are compared, so the time taken says nothing about single bytes.
            Some(entry) if entry.export.source.handle.key.secret == key.secret => Ok(()),
            None if (1..=self.last_number).contains(&key.number) => Err(Refusal::Revoked),
            _ => Err(Refusal::Secret),
        }
    }

    pub fn add_guest(&mut self, line: Line) {
        self.guests.insert(line.peer.id, Guest { line, grants: FxHashMap::default() });
    }

    pub fn guests(&self) -> impl Iterator<Item = &Line> {
        self.guests.values().map(|guest| &guest.line)
    }

    /// Acts on a message, if it is a guest's. Returns that guest's line.
    pub fn hear(
        &mut self,
        from: PeerId,
        grant: u32,
        bytes: &[u8],
        transport: &Engine,
    ) -> Option<&Line> {
        let guest = self.guests.get(&from)?;
        let (peer, is_new) = (guest.line.peer.clone(), !guest.grants.contains_key(&grant));
        let has_door = !is_new && guest.grants.get(&grant).copied() == self.door_number();
        match Message::from_bytes(bytes) {
            Some(Message::Open { mapped, rdma, key }) if is_new => {
                if let Err(refusal) = self.open((from, grant), key, (mapped, rdma), transport) {
                    Message::Refused(refusal).send(grant, &peer, transport);
                }
            }
            Some(Message::Close) => self.release((from, grant), false, transport),
            // The sender will hear that it came too late.
            Some(_) if has_door && self.door.iter().any(|door| door.check().is_err()) => {}
            Some(message)
                if has_door
                    && self.inbox.lock().hear((&peer, grant), message, transport).is_some() => {}
            _ => transport.lose(&peer, MALFORMED),
        }
        Some(&self.guests[&from].line)
    }

    fn open(
        &mut self,
        (from, grant): (PeerId, u32),
        key: Key,
        (mapped, rdma): (bool, bool),
        transport: &Engine,
    ) -> Result<(), Refusal> {
        self.check(key)?;
        let guest = self.guests.get_mut(&from).filter(|guest| guest.grants.len() < MOST_GRANTS);
        let Guest { line, grants } = guest.ok_or(Refusal::Full)?;
        let entry = self.entries.get_mut(&key.number).ok_or(Refusal::Secret)?;
        let address = rdma.then(|| transport.with_network(|network| network.address().to_vec()));
        let Export { region, descriptor, file, token, .. } = &entry.export;
        let fits =
            |address: &Vec<u8>| address.len() + descriptor.to_bytes().len() < LONGEST_MESSAGE;
        let mut terms = Terms::among_strangers(None);
        terms.rdma = region.is_registered && address.as_ref().is_some_and(fits);
        let distance =
            if line.rings.is_some() { Distance::SharedMemory } else { Distance::OtherHost };
        let proof =
            token.as_ref().filter(|_| mapped && line.own_process().is_some()).map(Token::proof);
        let (hold, way) = match terms.route(distance, mapped && file.is_some()).0 {
            Route::Mapped if let Some(lent) = entry.lend_file(line) => lent,
            Route::Rdma => (Hold::Keys, Way::Adapter(address.as_deref().unwrap_or_default())),
            _ => (Hold::Frames, proof.map_or(Way::Frames, Way::Kernel)),
        };
        let Export { region, descriptor, .. } = &entry.export;
        let bare = || descriptor.bare(matches!(way, Way::Kernel(_)));
        let descriptor = if hold == Hold::Keys { descriptor.clone() } else { bare() };
        transport.grant(region, &line.peer, grant);
        grants.insert(grant, key.number);
        entry.holds.insert((from, grant), hold);
        let descriptor = &descriptor.renumbered(grant).to_bytes();
        Message::Granted { descriptor, way }.send(grant, &line.peer, transport);
        Ok(())
    }

    /// Ends a grant that its guest has closed, or has been `lost` with.
    fn release(&mut self, (from, grant): (PeerId, u32), lost: bool, transport: &Engine) {
        let Some(guest) = self.guests.get_mut(&from) else { return };
        let Some(number) = guest.grants.remove(&grant) else { return };
        transport.dismiss(&guest.line.peer, grant);
        if Some(number) == self.door_number() {
            self.inbox.lock().forget((from, grant));
        }
        let Some(entry) = self.entries.get_mut(&number) else { return };
        let Some(hold) = entry.holds.remove(&(from, grant)) else { return };
        if entry.can_write(hold) && (lost || hold != Hold::Keys) {
            entry.quiet_from = Some(platform::now() + DRAINING);
        }
        if let Hold::Mapping(writer) = hold {
            entry.free_writers.push_back(writer);
        }
    }

    pub fn lose_guest(&mut self, id: PeerId, transport: &Engine) {
        let grants = self.guests.get(&id).map(|guest| Vec::from_iter(guest.grants.keys().copied()));
        grants.into_iter().flatten().for_each(|grant| self.release((id, grant), true, transport));
        self.guests.remove(&id);
    }

    /// Starts a revocation, unless that has been done. True once it is over, and the region withdrawn.
    pub fn revoke(&mut self, number: u64, transport: &Engine) -> bool {
        let Some(entry) = self.entries.get_mut(&number) else { return true };
        let is_recalled = self.flights.recall(&entry.export.source, transport);
        if !std::mem::replace(&mut entry.is_revoked, true) {
            self.sources = None;
            entry.export.file.iter().for_each(|file| lease::revoke(file.view()));
            entry.export.token.iter().for_each(Token::clear);
            for (&(id, grant), &hold) in &entry.holds {
                let peer = &self.guests[&id].line.peer;
                // What an adapter has been given cannot be withdrawn, so its holder is served to the end.
                if hold != Hold::Keys {
                    transport.dismiss(peer, grant);
                }
                Message::Revoked.send(grant, peer, transport);
            }
        }
        let is_draining = entry.quiet_from.is_some_and(|time| time > platform::now());
        if !is_recalled || is_draining || entry.holds.values().any(|&hold| entry.can_write(hold)) {
            return false;
        }
        // SAFETY: every holder has been dismissed, and none can reach the memory by itself.
        unsafe { transport.withdraw(entry.export.region.id) };
        self.entries.remove(&number);
        true
    }

    /// Has `keeper` dropped once a revocation that has begun is over.
    pub fn abandon(&mut self, number: u64, keeper: Box<dyn Send>) {
        self.abandoned.push((number, keeper));
    }

    pub fn sweep(&mut self, transport: &Engine) {
        for (number, keeper) in std::mem::take(&mut self.abandoned) {
            match self.revoke(number, transport) {
                true => transport.bulletin.keepers.push(keeper),
                false => self.abandon(number, keeper),
            }
        }
    }
}

impl Entry {
    /// Sends the region's file ahead of the answer, if it can go.
    fn lend_file(&mut self, line: &Line) -> Option<(Hold, Way<'static>)> {
        let (file, rings) = self.export.file.as_ref().zip(line.rings.as_ref())?;
        if self.export.descriptor.is_read_only() {
            return rings.send_file(file).then_some((Hold::Frames, Way::File(0)));
        }
        if self.writers < lease::WRITERS {
            self.free_writers.push_front(self.writers);
            self.writers += 1;
        }
        let writer = self.free_writers.pop_front_if(|_| rings.send_file(file))?;
        lease::admit(file.view(), writer);
        Some((Hold::Mapping(writer), Way::File(writer)))
    }

    /// Whether a holder may be writing now, though the region is revoked.
    fn can_write(&self, hold: Hold) -> bool {
        match (hold, &self.export.file) {
            (Hold::Mapping(writer), Some(file)) => lease::is_writing(file.view(), writer),
            _ => hold == Hold::Keys,
        }
    }
}
