//! The regions that this agent has opened, and its lines to their owners.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::*, fence};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::exports::{FLAG_PAGE, revoked_flag};
use super::handle::Handle;
use super::message::{Means, Message, Wishes};
use crate::config::Route;
use crate::data::fence_streams;
use crate::error::{Error, Result, error};
use crate::memory::{Loan, SealedFile, own_process_at};
use crate::network::PeerId;
use crate::platform::View;
use crate::protocol::Ticket;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::transport::{Descriptor, Engine, Line, RemoteRegion, Terms};

/// How many frames one owner gets in before the others have a turn.
const BURST: usize = 64;

/// An open region, as any thread sees it.
pub(crate) struct Import {
    /// What errors call its owner.
    pub owner: String,
    pub writable: bool,
    /// By frames or by `rdma`.
    pub region: Arc<RemoteRegion>,
    /// For puts and gets, if its file is mapped. All else goes by frames even then, so that no origin
    /// ever holds a lock which its death would leave taken.
    pub mapped: Option<(RemoteRegion, View)>,
    /// For long gets from its owner's own memory, if the kernel allows them.
    pub loan: Option<Loan>,
    /// Why no more work is taken.
    failure: OnceLock<Error>,
    /// Once its channel has ended, the last ticket that took effect.
    confirmed: AtomicU64,
}

impl Import {
    /// Fails once it is revoked or lost. What this thread did through the mapping before a success
    /// was done before the revocation.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if let Some((_, file)) = &self.mapped {
            fence(SeqCst);
            if revoked_flag(file).load(Relaxed) != 0 {
                return Err(revoked(&self.owner));
            }
        }
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// `Some` once the work up to `ticket` has taken effect, or has failed and let go of its buffers.
    /// With `fetched`, only the data of that one ticket has to be here.
    #[inline]
    pub fn outcome(
        &self,
        ticket: Ticket,
        fetched: bool,
        transport: &mut Engine,
    ) -> Option<Result<()>> {
        let lost = match transport.used_channel(&self.region) {
            Some(mut channel) => match channel.check() {
                Ok(()) if fetched => return channel.flush_request(ticket),
                Ok(()) => return channel.flush(ticket, Depth::Remote).then_some(Ok(())),
                Err(_) if channel.holds_buffers() => return None,
                lost => lost,
            },
            None => Ok(()),
        };
        Some(if ticket <= self.confirmed.load(Relaxed) { Ok(()) } else { self.check().and(lost) })
    }

    /// Gives up what the owner has not confirmed.
    fn fail(&self, error: &Error, transport: &mut Engine) {
        self.failure.get_or_init(|| error.clone());
        let Some(mut channel) = transport.used_channel(&self.region) else { return };
        if channel.check().is_ok() {
            let (mut done, mut undone) = (0, channel.last() + 1);
            while done + 1 < undone {
                let middle = done.midpoint(undone);
                *(if channel.flush(middle, Depth::Remote) { &mut done } else { &mut undone }) =
                    middle;
            }
            self.confirmed.store(done, Relaxed);
            channel.fail(error);
        }
    }

    /// Closes its channel, unless that still has work or buffers.
    fn try_close(&self, transport: &mut Engine) -> bool {
        if let Some(mut channel) = transport.used_channel(&self.region) {
            let last = channel.last();
            if !channel.flush(last, Depth::Remote) {
                return false;
            }
            if channel.check().is_ok() {
                self.confirmed.store(last, Relaxed);
            }
        }
        transport.close(&self.region);
        true
    }
}

fn revoked(owner: &str) -> Error {
    error!(Revoked, "{owner} has revoked the region")
}

/// Set when the owner has answered a wish to open a region, or has been lost.
pub(crate) type Answer = Arc<OnceLock<Result<Arc<Import>>>>;

pub(super) struct Owner {
    pub line: Rc<Line>,
    agent: u128,
    name: String,
    grants: usize,
}

#[derive(Default)]
pub(super) struct Imports {
    pub owners: FxHashMap<PeerId, Owner>,
    grants: FxHashMap<u32, (PeerId, Answer)>,
    /// The grants that are closed as soon as their work has ended.
    ending: Vec<u32>,
    last_grant: u32,
}

impl Imports {
    pub fn add_owner(&mut self, peer: PeerId, line: Rc<Line>, handle: &Handle) {
        self.owners
            .insert(peer, Owner { line, agent: handle.agent, name: handle.owner(), grants: 0 });
    }

    /// The line to a handle's owner, if there is one.
    pub fn find(&self, handle: &Handle) -> Option<(PeerId, &Line)> {
        let found = self.owners.iter().find(|(_, owner)| owner.agent == handle.agent);
        found.map(|(&peer, owner)| (peer, &*owner.line))
    }

    /// Asks a known owner for a region, and returns the grant's number.
    pub fn ask(
        &mut self,
        peer: PeerId,
        handle: &Handle,
        wishes: Wishes,
        transport: &mut Engine,
    ) -> (u32, Answer) {
        let mut numbers = (1..).map(|step| self.last_grant.wrapping_add(step));
        let grant = numbers.find(|number| !self.grants.contains_key(number)).expect("some is free");
        let answer = Answer::default();
        self.last_grant = grant;
        self.grants.insert(grant, (peer, answer.clone()));
        self.owners.entry(peer).and_modify(|owner| owner.grants += 1);
        Message::Open(handle.key, wishes).send(grant, peer, transport);
        (grant, answer)
    }

    pub fn close(&mut self, grant: u32) {
        self.ending.push(grant);
    }

    /// Takes in replies and messages, and lists the lines that have ended. True if there were any.
    #[inline]
    pub fn poll(
        &mut self,
        transport: &mut Engine,
        ended: &mut Vec<(PeerId, &'static str)>,
    ) -> bool {
        let mut advanced = false;
        for (&peer, owner) in &self.owners {
            for _ in 0..BURST {
                let mut outcome = Ok(());
                let received = owner.line.receive(|frame| {
                    let mut frame = Reader::new(frame, &[]);
                    outcome = frame.read::<Header>().and_then(|header| match header.kind {
                        // SAFETY: the fence follows these loops.
                        Header::REPLY => unsafe { transport.take_reply((peer, header, frame)) },
                        Header::MESSAGE => {
                            let bytes = frame.to_vec();
                            let (grant, message) = Message::read(header, &bytes)?;
                            let known = self.grants.get(&grant).filter(|(from, _)| *from == peer);
                            let Some((_, answer)) = known else { return Ok(()) };
                            self.ending.extend((message == Message::Revoked).then_some(grant));
                            owner.hear(message, (peer, grant, answer), transport)
                        }
                        _ => Err(Malformed),
                    });
                });
                match outcome.and(received) {
                    Ok(true) => {
                        advanced = true;
                        continue;
                    }
                    Ok(false) if owner.line.has_ended() => {
                        ended.push((peer, "its connection was lost"))
                    }
                    Ok(false) => {}
                    Err(Malformed) => ended.push((peer, "it sent a malformed frame")),
                }
                break;
            }
        }
        fence_streams();
        advanced | (!self.ending.is_empty() && self.finish_closes(transport, ended))
    }

    #[cold]
    fn finish_closes(
        &mut self,
        transport: &mut Engine,
        ended: &mut Vec<(PeerId, &'static str)>,
    ) -> bool {
        let before = self.ending.len();
        self.ending.retain(|grant| {
            let Some(&(peer, ref answer)) = self.grants.get(grant) else { return false };
            let is_over = |answer: &Result<Arc<Import>>| {
                answer.as_ref().map_or(true, |import| import.try_close(transport))
            };
            if !answer.get().is_some_and(is_over) {
                return true;
            }
            self.grants.remove(grant);
            if let Some(owner) = self.owners.get_mut(&peer) {
                Message::Close.send(*grant, peer, transport);
                owner.grants -= 1;
                ended.extend((owner.grants == 0).then_some((peer, "nothing of it is open")));
            }
            false
        });
        transport.pump();
        self.ending.len() < before
    }

    /// Fails all that is open of an owner, before the transport lets go of it.
    pub fn lose(&mut self, peer: PeerId, cause: &str, transport: &mut Engine) {
        let Some(owner) = self.owners.remove(&peer) else { return };
        let error = error!(PeerFailed, "{} has ended or failed ({cause})", owner.name);
        for (&grant, (_, answer)) in self.grants.iter().filter(|(_, (from, _))| *from == peer) {
            if let Ok(import) = answer.get_or_init(|| Err(error.clone())) {
                import.fail(&error, transport);
            }
            self.ending.push(grant);
        }
    }
}

impl Owner {
    #[cold]
    fn hear(
        &self,
        message: Message,
        (peer, grant, answer): (PeerId, u32, &Answer),
        transport: &mut Engine,
    ) -> Result<(), Malformed> {
        match (message, answer.get()) {
            (Message::Granted { len, writable, means }, None) => {
                let import = self.open((peer, grant), (len, writable, means), transport);
                answer.get_or_init(|| import.map(Arc::new));
            }
            (Message::Refused(refusal), None) => _ = answer.set(Err(refusal.error(&self.name))),
            // What an adapter has been given cannot be withdrawn, so the owner waits for it.
            (Message::Revoked, Some(Ok(import))) if import.region.route() == Route::Rdma => {
                import.failure.get_or_init(|| revoked(&self.name));
            }
            (Message::Revoked, Some(Ok(import))) => import.fail(&revoked(&self.name), transport),
            (Message::Revoked, Some(Err(_))) => {}
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn open(
        &self,
        (peer, grant): (PeerId, u32),
        (len, writable, means): (u64, bool, Means),
        transport: &mut Engine,
    ) -> Result<Import> {
        let (descriptor, route) = match means {
            Means::Keys(descriptor, address) => {
                transport.set_address(peer, address);
                (Descriptor::from_bytes(descriptor)?, Route::Rdma)
            }
            _ => (Descriptor::bare(len), Route::Framed),
        };
        // Without a descriptor or address space for the file, frames do as well.
        let file = (means == Means::File).then(|| self.line.take_file()).flatten();
        let view = file.and_then(|file| {
            SealedFile::map(file.as_fd(), FLAG_PAGE + len as usize, writable).ok()
        });
        let mapped =
            view.map(|view| (RemoteRegion::of_mapping(&view.part(FLAG_PAGE, len as usize)), view));
        let region =
            transport.open(peer, &descriptor.renumbered(grant), Terms::on_route(route), None)?;
        let loan = match means {
            Means::Loan(terms) => {
                own_process_at(self.line.socket.as_fd()).and_then(|owner| Loan::new(owner, terms))
            }
            _ => None,
        };
        let (failure, confirmed) = Default::default();
        Ok(Import { owner: self.name.clone(), writable, region, mapped, loan, failure, confirmed })
    }
}
