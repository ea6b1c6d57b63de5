//! All of an agent's connections, driven by the runtime's rounds of progress.

use std::any::Any;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use rustc_hash::FxHashMap;

use super::call::Call;
use super::exports::{Export, Exports};
use super::greeting::Refusal;
use super::handle::{Handle, Key};
use super::imports::{Answer, Imports};
use super::listener::{FIRST_TOKEN, Listener, Place};
use super::message::Wishes;
use super::sockets::{Edge, Sockets};
use super::visitor::Visitor;
use crate::config::Route;
use crate::error::{Error, Result, error};
use crate::network::PeerId;
use crate::transport::{Engine, Line};
use crate::wait::{Core, Switchboard};

/// While all lines are rings, the sockets are looked at once in this many rounds.
const SOCKET_PERIOD: u32 = 64;
/// An agent that never sleeps looks at the clock once in this many.
const TIDY_PERIOD: u32 = 1 << 14;

pub(crate) struct Hub {
    pub agent: u128,
    place: Place,
    sockets: Sockets,
    /// Made with the first region, so that an agent which only opens others' has no open port.
    listener: Option<Listener>,
    exports: Exports,
    visitors: FxHashMap<PeerId, Visitor>,
    imports: Imports,
    /// Those of both sides.
    lines: FxHashMap<PeerId, Rc<Line>>,
    streams: usize,
    /// The route that the settings force, and whether the network has `rdma`.
    routes: (Option<Route>, bool),
    last_peer: u32,
    rounds: u32,
}

// SAFETY: the reference counts inside are shared only with the engine, under the same lock.
unsafe impl Send for Hub {}

impl Hub {
    pub fn new(agent: u128, place: Place, sockets: Sockets, routes: (Option<Route>, bool)) -> Self {
        let (listener, exports, visitors, imports, lines, streams, last_peer, rounds) =
            Default::default();
        Self {
            agent,
            place,
            sockets,
            listener,
            exports,
            visitors,
            imports,
            lines,
            streams,
            routes,
            last_peer,
            rounds,
        }
    }

    /// The hub of an agent's runtime, and its transport.
    pub fn of(core: &mut Core) -> (&mut Self, &mut Engine) {
        let hub =
            core.switchboard.as_deref_mut().and_then(|hub| (hub as &mut dyn Any).downcast_mut());
        (hub.expect("an agent has a hub until it is dropped"), &mut core.transport)
    }

    /// Listens, unless it does already.
    pub fn listen(&mut self) -> Result<SocketAddr> {
        let listener = match self.listener.take() {
            Some(listener) => listener,
            None => Listener::new(self.place, self.agent, &self.sockets)?,
        };
        Ok(self.listener.insert(listener).address)
    }

    pub fn export(&mut self, export: Export) -> Key {
        self.exports.insert(export)
    }

    /// Starts a revocation. True if some peer has been given the region's file.
    pub fn revoke(&mut self, number: u64, transport: &mut Engine) -> bool {
        if self.exports.revoke(number) {
            self.visitors.values_mut().for_each(|visitor| visitor.revoke(number, transport));
        }
        let was_mapped = self.exports.get(number).is_some_and(|listed| listed.was_mapped);
        self.withdraw_ended(transport);
        was_mapped
    }

    /// The transport's id of a region, until its revocation has ended.
    pub fn region(&self, number: u64) -> Option<u32> {
        self.exports.get(number).map(|listed| listed.export.descriptor.region())
    }

    /// Asks a handle's owner for its region, along a line that exists. Returns the grant's number.
    pub fn ask(&mut self, handle: &Handle, transport: &mut Engine) -> Option<(u32, Answer)> {
        let (peer, line) = self.imports.find(handle)?;
        let (forced, has_rdma) = self.routes;
        let rdma = has_rdma && (forced == Some(Route::Rdma) || !line.is_shared());
        Some(self.imports.ask(peer, handle, Wishes { mapped: forced.is_none(), rdma }, transport))
    }

    /// As [`Self::ask`], after a call that has succeeded.
    pub fn ask_by(
        &mut self,
        call: Call,
        handle: &Handle,
        transport: &mut Engine,
    ) -> Result<(u32, Answer)> {
        // Another thread's call may have got there first.
        if self.imports.find(handle).is_none() {
            let (peer, line) = self.add_line(call.into_line()?, transport)?;
            self.imports.add_owner(peer, line, handle);
        }
        Ok(self.ask(handle, transport).expect("there is a line"))
    }

    /// Gives a grant back once its work has ended.
    pub fn close(&mut self, grant: u32, transport: &mut Engine) {
        self.imports.close(grant);
        self.poll(transport);
    }

    fn add_line(&mut self, line: Line, transport: &mut Engine) -> Result<(PeerId, Rc<Line>)> {
        let mut peers = (1..).map(|step| PeerId(self.last_peer.wrapping_add(step)));
        let peer = peers.find(|peer| !self.lines.contains_key(peer)).expect("some is free");
        (self.sockets.watch(&line.socket, peer.0.into()))
            .map_err(|cause| error!(Resource, "cannot watch another socket: {cause}"))?;
        let line = Rc::new(line);
        self.last_peer = peer.0;
        self.streams += usize::from(!line.is_shared());
        self.lines.insert(peer, line.clone());
        transport.add_line(peer, line.clone());
        Ok((peer, line))
    }

    /// Lets go of all that is held for a peer.
    #[cold]
    fn hang_up(&mut self, peer: PeerId, cause: &str, transport: &mut Engine) {
        let Some(line) = self.lines.remove(&peer) else { return };
        log::debug!("line {peer} has ended: {cause}");
        self.streams -= usize::from(!line.is_shared());
        self.imports.lose(peer, cause, transport);
        self.visitors
            .remove(&peer)
            .into_iter()
            .for_each(|visitor| visitor.leave(&mut self.exports));
        transport.remove_line(peer);
    }

    fn take_edges(&mut self) -> bool {
        self.sockets.take_edges(|Edge { token, readable, ending }| {
            if token >= FIRST_TOKEN {
                self.listener.iter_mut().for_each(|listener| listener.note_edge(token));
            } else if let Some(line) = self.lines.get(&PeerId(token as u32)) {
                line.socket.note_edge(readable, ending);
            }
        })
    }

    #[cold]
    fn take_calls(&mut self, transport: &mut Engine) {
        let Some(listener) = &mut self.listener else { return };
        for (stranger, greeting) in listener.poll(&self.sockets) {
            let verdict = match greeting.agent == self.agent {
                true => self.exports.unlock(greeting.key).map(drop),
                false => Err(Refusal::OtherAgent),
            };
            if let Err(refusal) = verdict {
                stranger.refuse(refusal);
            } else if let Some(Ok((peer, line))) =
                stranger.welcome().map(|line| self.add_line(line, transport))
            {
                self.visitors.insert(peer, Visitor::new(peer, line));
            }
        }
    }

    /// True if some revocation has ended.
    #[inline]
    fn withdraw_ended(&mut self, transport: &mut Engine) -> bool {
        let mut withdrawn = false;
        while let Some(export) = self.exports.take_ended() {
            self.visitors.keys().for_each(|&peer| transport.end_loans(peer));
            transport.withdraw(export.descriptor.region());
            withdrawn = true;
        }
        withdrawn
    }
}

impl Switchboard for Hub {
    fn poll(&mut self, transport: &mut Engine) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        let looks = self.streams > 0 || self.rounds.is_multiple_of(SOCKET_PERIOD);
        let mut advanced = looks && self.take_edges();
        if let Some(listener) = &mut self.listener {
            if self.rounds.is_multiple_of(TIDY_PERIOD) {
                listener.tidy(&self.sockets);
            }
            if listener.has_work() {
                self.take_calls(transport);
                advanced = true;
            }
        }
        let mut ended = Vec::new();
        for (&peer, visitor) in &mut self.visitors {
            match visitor.serve(&mut self.exports, transport) {
                Ok(true) => advanced = true,
                Ok(false) if visitor.line.has_ended() => ended.push((peer, "it has gone")),
                Ok(false) => {}
                Err(_) => ended.push((peer, "it sent a malformed or forbidden frame")),
            }
        }
        advanced |= self.imports.poll(transport, &mut ended) || !ended.is_empty();
        ended.into_iter().for_each(|(peer, cause)| self.hang_up(peer, cause, transport));
        advanced | self.withdraw_ended(transport)
    }

    fn poll_before_sleep(&mut self, transport: &mut Engine) -> bool {
        self.lines.values().for_each(|line| line.arm());
        fence(SeqCst);
        self.listener.iter_mut().for_each(|listener| listener.tidy(&self.sockets));
        let advanced = self.take_edges() | self.poll(transport);
        // The round after a sleep has to find what ended it.
        self.rounds |= SOCKET_PERIOD - 1;
        advanced
    }

    fn note_loss(&mut self, peer: PeerId, error: Error, transport: &mut Engine) {
        if self.lines.contains_key(&peer) {
            self.hang_up(peer, &error.to_string(), transport);
        }
    }
}
