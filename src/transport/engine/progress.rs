//! One round of progress: receive, take the steps that completions allow, and send.

use std::time::Duration;

use super::{Engine, Rest};
use crate::error::error;
use crate::network::{Event, Network, PeerId, Post, Posted};
use crate::platform;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::transport::link::Outbox;

/// While all traffic goes through rings, the network is driven once in this many rounds.
const IDLE_NETWORK_PERIOD: u32 = 256;
/// More than a ring or one of UCX's queues holds, so only a live sender keeps them all busy.
const EMPTYING_ROUNDS: usize = 8192;
/// How often a sleeper looks at a network that cannot wake it.
const LOOK_PERIOD: Duration = Duration::from_micros(400);
/// A death may be known before the network has given the peer up, which it may never do. By this
/// time, what was on its way has left or arrived.
const DRAINING: Duration = Duration::from_millis(100);
/// The completion token of an endpoint's last flush.
const LAST_FLUSH: u64 = 1 << 62;

impl Engine {
    /// Whether there is work that only more rounds can finish.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.channels.is_active()
            || self.regions.is_active()
            || self.sender.outbox.is_sending()
            || !self.draining.is_empty()
    }

    /// Runs one round. True if anything happened.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let mut advanced = self.receive();
        if self.channels.is_active() || self.regions.is_active() {
            advanced |= self.step();
        }
        advanced |= self.sender.outbox.pump();
        if !self.sender.outbox.unreachable.is_empty() {
            self.remove_unreachable();
            advanced = true;
        }
        if !self.draining.is_empty() {
            advanced |= self.finish_draining();
        }
        advanced
    }

    /// A round that leaves nothing out, after which new work rings the bell.
    pub fn poll_before_sleep(&mut self) -> Rest {
        let events = self.network.abilities().events;
        let quiet = self.shut_down || !events || self.network.arm();
        self.rounds = IDLE_NETWORK_PERIOD - 1;
        if self.poll() {
            return Rest::None;
        }
        let only_channels = !(self.regions.is_active() || self.sender.outbox.is_sending());
        let pause_end = self.channels.pause_end().filter(|_| only_channels);
        if !quiet || (self.is_active() && pause_end.is_none()) {
            return Rest::Brief;
        }
        let next_look = (!events).then(|| platform::now() + LOOK_PERIOD);
        pause_end.into_iter().chain(next_look).min().map_or(Rest::UntilWoken, Rest::Until)
    }

    /// The part of a round that receives nothing. Gathered operations leave with it.
    pub fn step(&mut self) -> bool {
        self.channels.step(&mut self.sender) | self.regions.step(&mut self.sender.outbox)
    }

    /// Hands queued messages to their carriers.
    #[inline(always)]
    pub fn pump(&mut self) {
        self.sender.outbox.pump();
    }

    /// Whether a message has left since the last call, which may have completed something.
    pub fn take_moved(&mut self) -> bool {
        std::mem::take(&mut self.sender.outbox.moved)
    }

    /// Receives until nothing is left. False if live senders keep that from happening.
    pub fn receive_all(&mut self) -> bool {
        self.networked |= self.network.awaits_echo();
        (0..EMPTYING_ROUNDS).any(|_| !self.receive())
    }

    /// Starts to flush every endpoint, which needs the peers to make progress.
    pub fn flush_endpoints(&mut self) {
        // SAFETY: the endpoints are this network's, and a flush has no buffers.
        let flush = |endpoint| unsafe { self.network.post(endpoint, Post::Flush, LAST_FLUSH) };
        let flushes = self.sender.outbox.peers.endpoints().map(flush);
        self.last_flushes = flushes.filter(|posted| matches!(posted, Posted::Pending)).count();
    }

    pub fn are_endpoints_flushed(&self) -> bool {
        self.last_flushes == 0
    }

    #[inline]
    fn receive(&mut self) -> bool {
        if self.shut_down {
            return false;
        }
        self.rounds = self.rounds.wrapping_add(1);
        self.inbox.update_rings(&self.sender.outbox.peers);
        let mut deliver = |from: PeerId, mut frame: Reader| {
            let outcome = frame.read::<Header>().and_then(|header| {
                let frame = (from, header, frame);
                match header.kind {
                    Header::REQUEST => self.regions.receive(frame, &mut self.sender.outbox)?,
                    Header::REPLY => self.channels.receive(frame, &self.sender)?,
                    Header::MESSAGE => self.messages.receive(frame),
                    Header::MAIL => self.mailbox.receive(frame),
                    _ => return Err(Malformed),
                }
                Ok(())
            });
            if let Err(cause) = outcome {
                self.sender.outbox.unreachable.push((from, error!(Protocol, "{cause}")));
            }
        };
        let from_rings = self.inbox.poll_rings(&mut deliver);
        if !self.networked && !self.rounds.is_multiple_of(IDLE_NETWORK_PERIOD) {
            return from_rings;
        }
        let mut from_network = self.inbox.poll_network(&self.network, &mut deliver);
        while let Some(event) = self.network.next_event() {
            match event {
                Event::Failed { peer, cause } => {
                    self.remove_peer(peer, cause);
                    self.draining.retain(|(other, _)| *other != peer);
                    self.channels.release_peer(peer);
                }
                Event::Completed { token, status } if Outbox::is_send(token) => {
                    self.sender.outbox.complete(token, status)
                }
                Event::Completed { token: LAST_FLUSH, .. } => self.last_flushes -= 1,
                Event::Completed { token, status } => {
                    self.channels.finish_post(token, status, &mut self.sender)
                }
            }
            from_network = true;
        }
        self.networked |= from_network;
        from_rings | from_network
    }

    #[cold]
    fn finish_draining(&mut self) -> bool {
        let now = platform::now();
        let Some((peer, _)) = self.draining.pop_front_if(|(_, lost)| now - *lost >= DRAINING)
        else {
            return false;
        };
        // An answer may have been waiting for a poll all that time.
        self.receive_all();
        self.channels.release_peer(peer);
        true
    }

    #[cold]
    fn remove_unreachable(&mut self) {
        for (peer, cause) in std::mem::take(&mut self.sender.outbox.unreachable) {
            self.remove_peer(peer, cause);
        }
    }
}
