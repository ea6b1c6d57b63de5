//! The regions that an agent has asked for, and its lines to their owners.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::contact::Contact;
use super::handle::Handle;
use super::line::{Line, MALFORMED};
use super::message::{Message, Way};
use crate::config::Route;
use crate::error::{Error, Result, ensure, error};
use crate::memory::Proof;
use crate::network::PeerId;
use crate::platform::{self, ForeignMemory, SealedFile};
use crate::transport::{Bypass, Descriptor, Engine, OpenRegion, lease};

/// A line with nothing open on it is kept this long, for a program that opens a region per request.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// With more lines than this, none is kept idle.
const FEW_LINES: usize = 64;

/// Set when the owner has answered, or has been lost.
pub(super) type Answer = Arc<OnceLock<Result<OpenRegion>>>;

struct Owner {
    line: Line,
    agent: u128,
    grants: FxHashSet<u32>,
    last_used: Instant,
}

#[derive(Default)]
pub(super) struct Imports {
    owners: FxHashMap<PeerId, Owner>,
    by_agent: FxHashMap<u128, PeerId>,
    /// Each stays until the transport has closed its region.
    grants: FxHashMap<u32, (PeerId, Answer)>,
    last_grant: u32,
    /// Closed regions that lost something of which the program had not heard.
    doubtful: Vec<OpenRegion>,
    /// By the grants of their doors. Each stays while the program or a transfer has it, or it owes.
    contacts: FxHashMap<u32, Arc<Contact>>,
    /// What those that are gone have lost.
    pub lost: Option<Error>,
}

impl Imports {
    pub fn add_owner(&mut self, line: Line, agent: u128) {
        let (id, grants, last_used) = (line.peer.id, FxHashSet::default(), platform::now());
        self.by_agent.insert(agent, id);
        self.owners.insert(id, Owner { line, agent, grants, last_used });
    }

    pub fn owners(&self) -> impl Iterator<Item = &Line> {
        self.owners.values().map(|owner| &owner.line)
    }

    /// From now on the door's grant is given back with the contact.
    pub fn add_contact(&mut self, contact: &Arc<Contact>) {
        self.contacts.insert(contact.door.name().id, contact.clone());
    }

    pub fn contacts(&self) -> Vec<Arc<Contact>> {
        self.contacts.values().cloned().collect()
    }

    pub fn sweep_contacts(&mut self, transport: &Engine) {
        let is_over = |_: &u32, it: &mut Arc<Contact>| Arc::strong_count(it) == 1 && !it.owes();
        for (_, contact) in self.contacts.extract_if(is_over) {
            self.lost = self.lost.take().or(contact.tell_all());
            transport.retire(&contact.door, &closed());
        }
    }

    /// All that are open, or closed with a loss that may be untold.
    pub fn regions(&self) -> Vec<OpenRegion> {
        let open = self.grants.values().filter_map(|(_, answer)| answer.get()?.as_ref().ok());
        open.chain(&self.doubtful).cloned().collect()
    }

    /// Asks a handle's owner for its region, if there is a line to it. Returns the grant's number.
    pub fn ask(
        &mut self,
        handle: &Handle,
        (forced, has_rdma): (Option<Route>, bool),
        transport: &Engine,
    ) -> Option<(u32, Answer)> {
        let Owner { line, grants, .. } = self.owners.get_mut(self.by_agent.get(&handle.agent)?)?;
        let mut numbers = (1..).map(|step| self.last_grant.wrapping_add(step));
        let grant = numbers.find(|number| !self.grants.contains_key(number)).expect("some is free");
        let answer = Answer::default();
        self.last_grant = grant;
        self.grants.insert(grant, (line.peer.id, answer.clone()));
        grants.insert(grant);
        let pays = forced == Some(Route::Rdma) || line.rings.is_none();
        let (mapped, rdma) = (forced.is_none(), has_rdma && pays && line.peer.has_network());
        Message::Open { mapped, rdma, key: handle.key }.send(grant, &line.peer, transport);
        Some((grant, answer))
    }

    /// Acts on a message, if it is an owner's. Returns that owner's line.
    pub fn hear(
        &mut self,
        from: PeerId,
        grant: u32,
        bytes: &[u8],
        transport: &Engine,
    ) -> Option<&Line> {
        let line = &self.owners.get(&from)?.line;
        // A grant that has been given up takes its answer all the same, and its file with it.
        let unwanted = Answer::default();
        let wanted = self.grants.get(&grant).filter(|(owner, _)| *owner == from);
        let answer = wanted.map_or(&unwanted, |(_, answer)| answer);
        match (Message::from_bytes(bytes), answer.get()) {
            (Some(Message::Granted { descriptor, way }), None) => {
                let opened = open(line, (grant, descriptor), way, transport);
                opened.iter().filter(|_| wanted.is_none()).for_each(|it| transport.close(it));
                answer.get_or_init(|| opened);
            }
            (Some(Message::Refused(refusal)), None) => {
                answer.get_or_init(|| Err(refusal.error(&line.peer.name)));
            }
            (Some(Message::Revoked), Some(Ok(region))) => {
                let error = error!(Revoked, "{} has revoked the region", line.peer.name);
                match region.route() {
                    // The owner waits for what an adapter has been given.
                    Route::Rdma => transport.retire(region, &error),
                    _ => transport.cancel(region, &error),
                }
            }
            (Some(Message::Revoked), _) => {}
            (Some(Message::Receipt { arrived, allowed }), _) => {
                if let Some(contact) = self.contacts.get(&grant).filter(|_| wanted.is_some()) {
                    contact.outbox.lock().hear_receipt(arrived, allowed, transport);
                }
            }
            _ => transport.lose(&line.peer, MALFORMED),
        }
        Some(line)
    }

    /// Gives a grant back, as soon as its work has ended.
    pub fn give_back(&mut self, grant: u32, answer: &Answer, transport: &Engine) {
        match answer.get() {
            Some(Ok(region)) => transport.retire(region, &closed()),
            _ => self.forget(grant, transport),
        }
    }

    /// For a grant under which nothing is under way.
    pub fn forget(&mut self, grant: u32, transport: &Engine) {
        let Some((id, answer)) = self.grants.remove(&grant) else { return };
        self.contacts.get(&grant).iter().for_each(|contact| contact.lose_notifications(transport));
        if let Some(Ok(region)) =
            answer.get().filter(|it| it.iter().any(|it| it.untold().is_some()))
        {
            // Of those that the program can no longer ask, one is enough.
            let mut orphans = 0;
            self.doubtful.retain(|it| {
                orphans += usize::from(it.untold().is_some() && Arc::strong_count(&it.remote) == 1);
                it.untold().is_some() && (orphans <= 1 || Arc::strong_count(&it.remote) > 1)
            });
            self.doubtful.push(region.clone());
        }
        let has_many = self.owners.len() > FEW_LINES;
        if let Some(owner) = self.owners.get_mut(&id) {
            owner.grants.remove(&grant);
            owner.last_used = platform::now();
            Message::Close.send(grant, &owner.line.peer, transport);
            if has_many && owner.grants.is_empty() {
                self.hang_up(id, transport);
            }
        }
    }

    /// Gives back the grants of closed regions, whose news may not have been heard yet.
    pub fn forget_closed(&mut self, transport: &Engine) {
        let is_closed =
            |answer: &Answer| answer.get().into_iter().flatten().any(|it| it.is_closed());
        let closed = self.grants.iter().filter(|(_, (_, answer))| is_closed(answer));
        let closed = Vec::from_iter(closed.map(|(&grant, _)| grant));
        closed.into_iter().for_each(|grant| self.forget(grant, transport));
    }

    pub fn hang_up_idle(&mut self, now: Instant, transport: &Engine) {
        let is_idle = |owner: &&Owner| owner.grants.is_empty() && now - owner.last_used > IDLE_TIME;
        let idle = Vec::from_iter(self.owners.values().filter(is_idle).map(|it| it.line.peer.id));
        idle.into_iter().for_each(|id| self.hang_up(id, transport));
    }

    fn hang_up(&mut self, id: PeerId, transport: &Engine) {
        self.remove_owner(id)
            .iter()
            .for_each(|it| transport.lose(&it.line.peer, "it was not needed"));
    }

    /// The transport has failed all work with the owner.
    pub fn lose_owner(&mut self, id: PeerId, error: &Error, transport: &Engine) {
        for grant in self.remove_owner(id).into_iter().flat_map(|owner| owner.grants) {
            let answer = self.grants[&grant].1.get_or_init(|| Err(error.clone()));
            answer.iter().for_each(|region| transport.retire(region, error));
        }
    }

    fn remove_owner(&mut self, id: PeerId) -> Option<Owner> {
        let owner = self.owners.remove(&id)?;
        if self.by_agent.get(&owner.agent) == Some(&id) {
            self.by_agent.remove(&owner.agent);
        }
        Some(owner)
    }
}

pub(super) fn closed() -> Error {
    error!(Argument, "the region has been closed")
}

fn open(
    line: &Line,
    (grant, descriptor): (u32, &[u8]),
    way: Way,
    transport: &Engine,
) -> Result<OpenRegion> {
    let file =
        line.rings.as_ref().filter(|_| matches!(way, Way::File(_))).and_then(|it| it.take_file());
    let descriptor = Descriptor::from_bytes(descriptor)?;
    let is_sound = descriptor.is_plain(grant) && !matches!(way, Way::File(lease::WRITERS..));
    ensure!(is_sound, Protocol, "{} sent a malformed grant", line.peer.name);
    let (route, bypass) = match way {
        Way::Frames => (Route::Framed, None),
        Way::File(writer) => {
            let (len, writable) =
                (SealedFile::PREFIX + descriptor.len(), !descriptor.is_read_only());
            // Without a descriptor or address space for the file, frames do as well.
            let view = file.and_then(|file| SealedFile::map(&file, len, writable).ok());
            (Route::Framed, view.map(|view| Bypass::File(view, writer)))
        }
        Way::Kernel(proof) => {
            // The owner's own idea of its id may be from another namespace.
            let memory = |pid: u32| ForeignMemory::new(Proof { pid: pid.into(), ..proof });
            (Route::Framed, line.own_process().map(memory).map(Bypass::Lender))
        }
        Way::Adapter(address) => {
            line.peer.address.get_or_init(|| address.into());
            (Route::Rdma, None)
        }
    };
    transport.open_granted(&line.peer, &descriptor, route, bypass)
}
