//! The sending side of every link. A link is made on first use.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use rustc_hash::FxHashMap;

use super::limits::Limits;
use super::line::Line;
use super::packet::{Envelope, Packet};
use super::ring;
use crate::error::{Error, Result};
use crate::network::{Network, PeerId, Post, Posted};
use crate::platform::{Arena, Endpoint, FileRange, Neighbour, View};
use crate::protocol::frame::Header;
use crate::stats::Stats;
use crate::transport::peers::Peers;

/// Counts the messages sent to one peer, from 1.
pub(crate) type Position = u64;

/// Marks the completion tokens of sends. The peer and the position make up the rest.
const SEND: u64 = 1 << 63;
const SPARE_BUFFERS: usize = 32;
/// A stream has at most this many pieces on the network: one that leaves, and the next.
const STREAM_DEPTH: usize = 2;

pub(in crate::transport) struct Outbox {
    pub peers: Peers,
    /// Peers that could not be reached, until the engine collects them.
    pub unreachable: Vec<(PeerId, Error)>,
    /// Set when a message leaves, for whoever wants to know and clears it.
    pub moved: bool,
    pub stats: Stats,
    me: PeerId,
    links: FxHashMap<PeerId, Link>,
    /// Peers with messages that have not been handed to their carrier.
    congested: Vec<PeerId>,
    /// Sends that the network has not completed.
    sending: usize,
    spare: SpareBuffers,
    /// Sends to lost peers. The network may never complete them, and so they last as long as it does.
    abandoned: Vec<Packet>,
    /// Untouched memory for a ring to each near peer, so that none can be refused later. It is
    /// never freed, since that would erase a last message that the reader has yet to see.
    unused_rings: Vec<(FileRange, View)>,
}

#[derive(Default)]
struct Link {
    carrier: Option<Carrier>,
    waiting: VecDeque<Packet>,
    /// On the network, oldest first, and `None` once complete.
    posted: VecDeque<Option<Packet>>,
    released: Position,
}

impl Link {
    fn last_position(&self) -> Position {
        self.released + (self.posted.len() + self.waiting.len()) as u64
    }
}

enum Carrier {
    Ring(ring::Writer, Arc<Neighbour>),
    Network(Rc<Endpoint>),
    Line(Rc<Line>),
}

#[derive(Default)]
struct SpareBuffers(Vec<Vec<u8>>);

impl SpareBuffers {
    #[inline]
    fn keep(&mut self, packet: Packet) {
        if self.0.len() < SPARE_BUFFERS {
            self.0.push(packet.bytes);
        }
    }
}

impl Outbox {
    /// `me` is this process's id among its peers, of which `near` will be reached by rings.
    pub fn new(peers: Peers, me: PeerId, arena: &Arena, near: usize) -> Result<Self> {
        let size = ring::size_for(near, arena.capacity());
        Ok(Self {
            peers,
            unreachable: Vec::new(),
            moved: false,
            stats: Stats::default(),
            me,
            links: FxHashMap::default(),
            congested: Vec::new(),
            sending: 0,
            spare: SpareBuffers::default(),
            abandoned: Vec::new(),
            unused_rings: (0..near)
                .map(|_| arena.allocate_for_good(size))
                .collect::<Result<_>>()?,
        })
    }

    pub fn limits(&self, peer: PeerId) -> Limits {
        match self.peers.near(peer) {
            Some(_) => Limits::RING,
            None => match self.links.get(&peer).and_then(|link| link.carrier.as_ref()) {
                Some(Carrier::Line(line)) => line.limits(),
                _ => Limits::network(self.peers.network.abilities().max_message),
            },
        }
    }

    /// Has all messages to a new peer go by `line`.
    pub fn use_line(&mut self, peer: PeerId, line: Rc<Line>) {
        self.links.insert(peer, Link { carrier: Some(Carrier::Line(line)), ..Link::default() });
    }

    /// Copies what the messages that wait for a peer's line have borrowed.
    pub fn end_loans(&mut self, peer: PeerId) {
        let waiting = self.links.get_mut(&peer).into_iter().flat_map(|link| &mut link.waiting);
        waiting.for_each(Packet::end_loan);
    }

    #[inline]
    pub fn packet(&mut self) -> Packet {
        Packet::new(self.spare.0.pop().unwrap_or_else(|| Vec::with_capacity(128)))
    }

    /// Writes a message to a ring that has room, or else queues it for the next [`Self::pump`].
    /// So it is safe inside the network's callback. One to a peer that is lost goes nowhere.
    #[inline]
    pub fn send(&mut self, peer: PeerId, header: Header, mut packet: Packet) -> Position {
        let link = match self.links.get_mut(&peer) {
            Some(link) => link,
            None if self.peers.contains(peer) => self.links.entry(peer).or_default(),
            None => return 0,
        };
        let earlier = link.last_position();
        packet.address(Envelope { from: self.me.0, sequence: earlier as u32 }, header);
        if link.waiting.is_empty()
            && let Some(Carrier::Ring(ring, reader)) = &mut link.carrier
            && ring.write(packet.split().1, packet.lent)
        {
            alert(reader);
            link.released += 1;
            self.moved = true;
            self.spare.keep(packet);
        } else {
            if link.waiting.is_empty() {
                self.congested.push(peer);
            }
            link.waiting.push_back(packet);
        }
        self.stats.messages += 1;
        self.stats.frames += u64::from(header.kind == Header::REQUEST);
        self.stats.replies += u64::from(header.kind == Header::REPLY);
        earlier + 1
    }

    /// As [`Self::send`], for bytes that are not in a packet. Returns no position if they have left.
    #[inline]
    pub fn send_bytes(&mut self, peer: PeerId, header: Header, bytes: &[u8]) -> Option<Position> {
        (!self.write_to_ring(peer, &header, bytes)).then(|| self.send_copy(peer, header, bytes))
    }

    /// As [`Self::send_bytes`], unless they would have to queue behind others, or for room.
    pub fn try_send_bytes(&mut self, peer: PeerId, header: Header, bytes: &[u8]) -> bool {
        let takes_a_copy = self.links.get(&peer).is_none_or(|link| {
            let has_ring = matches!(link.carrier, Some(Carrier::Ring(..)));
            !has_ring && link.waiting.len() + link.posted.len() < STREAM_DEPTH
        });
        if takes_a_copy {
            self.send_copy(peer, header, bytes);
        }
        takes_a_copy || self.write_to_ring(peer, &header, bytes)
    }

    #[inline(always)]
    fn write_to_ring(&mut self, peer: PeerId, header: &Header, bytes: &[u8]) -> bool {
        let Some(link) = self.links.get_mut(&peer) else { return false };
        let Some(Carrier::Ring(ring, reader)) = &mut link.carrier else { return false };
        let written =
            link.waiting.is_empty() && ring.write(bytemuck::bytes_of(header), bytes.into());
        if written {
            alert(reader);
            link.released += 1;
            self.stats.messages += 1;
        }
        written
    }

    #[inline(never)]
    fn send_copy(&mut self, peer: PeerId, header: Header, bytes: &[u8]) -> Position {
        let mut packet = self.packet();
        packet.bytes.extend_from_slice(bytes);
        self.send(peer, header, packet)
    }

    /// Whether the messages up to `position` need nothing more from this process.
    #[inline]
    pub fn has_released(&self, peer: PeerId, position: Position) -> bool {
        position == 0 || self.links.get(&peer).is_none_or(|link| link.released >= position)
    }

    pub fn last_position(&self, peer: PeerId) -> Position {
        self.links.get(&peer).map_or(0, Link::last_position)
    }

    /// Whether some message still needs progress.
    #[inline]
    pub fn is_sending(&self) -> bool {
        !self.congested.is_empty() || self.sending > 0
    }

    /// Hands queued messages to their carriers. True if any left.
    #[inline]
    pub fn pump(&mut self) -> bool {
        !self.congested.is_empty() && self.pump_congested()
    }

    fn pump_congested(&mut self) -> bool {
        let (mut congested, mut moved) = (std::mem::take(&mut self.congested), false);
        congested.retain(|&peer| match self.pump_link(peer) {
            Ok((sent, left)) => {
                moved |= sent > 0;
                left > 0
            }
            Err(cause) => {
                self.unreachable.push((peer, cause));
                false
            }
        });
        self.congested = congested;
        self.moved |= moved;
        moved
    }

    /// Returns how many messages went, and how many still wait.
    fn pump_link(&mut self, peer: PeerId) -> Result<(usize, usize)> {
        let Some(link) = self.links.get_mut(&peer) else { return Ok((0, 0)) };
        if link.carrier.is_none() {
            link.carrier = match self.peers.near(peer) {
                // The reader may have too many new rings to take note of this one yet.
                Some(reader) => (self.unused_rings)
                    .pop_if(|(range, _)| reader.header().announce_ring(self.me.0 as usize, *range))
                    .map(|(range, memory)| ring::Writer::new(memory, range.len()))
                    .map(|ring| Carrier::Ring(ring, reader.clone())),
                None => Some(Carrier::Network(self.peers.endpoint(peer)?)),
            };
        }
        let before = link.waiting.len();
        match &mut link.carrier {
            None => {}
            Some(Carrier::Ring(ring, reader)) => {
                while let Some(packet) =
                    link.waiting.pop_front_if(|next| ring.write(next.split().1, next.lent))
                {
                    link.released += 1;
                    self.spare.keep(packet);
                }
                alert(reader);
            }
            Some(Carrier::Line(line)) => {
                let sent = line.send(&mut link.waiting);
                link.released += sent as u64;
                link.waiting.drain(..sent).for_each(|packet| self.spare.keep(packet));
            }
            Some(Carrier::Network(endpoint)) => {
                while let Some(packet) = link.waiting.front() {
                    let position = link.released + link.posted.len() as u64;
                    let token = SEND | u64::from(peer.0) << 32 | u64::from(position as u32);
                    let (header, payload) = packet.header_and_payload();
                    let post = Post::Send { header, payload: payload.start(), len: payload.len() };
                    // SAFETY: the packet is kept until completion, and so its loan is not released.
                    match unsafe { self.peers.network.post(endpoint, post, token) } {
                        Posted::Failed(cause) => return Err(cause),
                        Posted::Pending => {
                            self.sending += 1;
                            link.posted.push_back(link.waiting.pop_front());
                        }
                        Posted::Done => {
                            link.waiting
                                .pop_front()
                                .into_iter()
                                .for_each(|sent| self.spare.keep(sent));
                            match link.posted.is_empty() {
                                true => link.released += 1,
                                false => link.posted.push_back(None),
                            }
                        }
                    }
                }
            }
        }
        Ok((before - link.waiting.len(), link.waiting.len()))
    }

    pub fn is_send(token: u64) -> bool {
        token & SEND != 0
    }

    pub fn complete(&mut self, token: u64, status: Result<()>) {
        let peer = PeerId(((token & !SEND) >> 32) as u32);
        let Some(link) = self.links.get_mut(&peer) else { return };
        let index = (token as u32).wrapping_sub(link.released as u32) as usize;
        let Some(packet) = link.posted.get_mut(index).and_then(Option::take) else { return };
        while link.posted.pop_front_if(|packet| packet.is_none()).is_some() {
            link.released += 1;
        }
        self.sending -= 1;
        self.spare.keep(packet);
        self.unreachable.extend(status.err().map(|cause| (peer, cause)));
    }

    /// Drops the messages to the peers that have left the table.
    pub fn forget_lost_peers(&mut self) {
        self.congested.retain(|&peer| self.peers.contains(peer));
        for (_, link) in self.links.extract_if(|&peer, _| !self.peers.contains(peer)) {
            for packet in link.posted.into_iter().flatten() {
                self.sending -= 1;
                self.abandoned.push(packet);
            }
        }
    }
}

/// Sees to it that the reader of a ring notices what was just written.
#[inline(always)]
fn alert(reader: &Neighbour) {
    fence(SeqCst);
    reader.wake();
}
