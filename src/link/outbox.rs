//! The sending side of every link. Links and endpoints are made on first use.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use super::packet::Envelope;
use super::{Host, Limits, Packet, ring};
use crate::error::{Error, Result};
use crate::network::{Network, PeerId, Post, Posted};
use crate::platform::{Endpoint, FileRange, Neighbour, Net};
use crate::protocol::frame::Header;
use crate::stats::Stats;

/// Counts the messages sent to one peer, from 1.
pub(crate) type Position = u64;

/// Marks the completion tokens of sends. The rank and the position make up the rest.
const SEND: u64 = 1 << 63;
const SPARE_BUFFERS: usize = 32;

pub(crate) struct Outbox {
    host: Arc<Host>,
    pub worker: Rc<Net>,
    addresses: Vec<Box<[u8]>>,
    links: Vec<Option<Box<Link>>>,
    endpoints: BTreeMap<usize, Rc<Endpoint>>,
    /// Ranks with messages that have not been handed to their carrier.
    congested: Vec<usize>,
    /// Sends that UCX has not completed.
    sending: usize,
    spare: Vec<Vec<u8>>,
    /// Ranks that could not be reached, until the engine collects them.
    pub unreachable: Vec<(usize, Error)>,
    /// Set when a message leaves, for whoever wants to know and clears it.
    pub moved: bool,
    pub stats: Stats,
}

#[derive(Default)]
struct Link {
    carrier: Carrier,
    waiting: VecDeque<Packet>,
    /// With UCX, oldest first, and `None` once complete.
    posted: VecDeque<Option<Packet>>,
    released: Position,
}

impl Link {
    fn last_position(&self) -> Position {
        self.released + (self.posted.len() + self.waiting.len()) as u64
    }
}

#[derive(Default)]
enum Carrier {
    #[default]
    Unchosen,
    Ring(ring::Writer, Arc<Neighbour>),
    Network(Rc<Endpoint>),
    Severed,
}

impl Outbox {
    pub fn new(host: Arc<Host>, worker: Rc<Net>, addresses: Vec<Box<[u8]>>) -> Self {
        Self {
            host,
            worker,
            links: addresses.iter().map(|_| None).collect(),
            addresses,
            endpoints: BTreeMap::new(),
            congested: Vec::new(),
            sending: 0,
            spare: Vec::new(),
            unreachable: Vec::new(),
            moved: false,
            stats: Stats::default(),
        }
    }

    pub fn limits(&self, rank: usize) -> Limits {
        if self.host.near(rank).is_some() {
            Limits::RING
        } else {
            Limits::network(self.worker.abilities().max_message)
        }
    }

    #[inline]
    pub fn packet(&mut self) -> Packet {
        Packet::new(self.spare.pop().unwrap_or_else(|| Vec::with_capacity(128)))
    }

    /// Writes a message to a ring that has room, or else queues it for the next [`Self::pump`].
    /// So it is safe inside a UCX callback.
    #[inline]
    pub fn send(&mut self, rank: usize, header: Header, mut packet: Packet) -> Position {
        let link = self.links[rank].get_or_insert_default();
        let earlier = link.last_position();
        packet.address(Envelope { from: self.host.rank as u32, sequence: earlier as u32 }, header);
        if link.waiting.is_empty()
            && let Carrier::Ring(ring, reader) = &mut link.carrier
            && write(ring, &packet)
        {
            alert(reader);
            link.released += 1;
            self.moved = true;
            self.recycle(packet);
        } else {
            if link.waiting.is_empty() {
                self.congested.push(rank);
            }
            link.waiting.push_back(packet);
        }
        self.stats.messages += 1;
        self.stats.frames += u64::from(header.kind == Header::REQUEST);
        self.stats.replies += u64::from(header.kind == Header::REPLY);
        earlier + 1
    }

    /// Whether the messages up to `position` need nothing more from this rank.
    #[inline]
    pub fn has_released(&self, rank: usize, position: Position) -> bool {
        let link = self.links[rank].as_ref();
        link.is_none_or(|link| {
            link.released >= position || matches!(link.carrier, Carrier::Severed)
        })
    }

    pub fn last_position(&self, rank: usize) -> Position {
        self.links[rank].as_ref().map_or(0, |link| link.last_position())
    }

    pub fn is_severed(&self, rank: usize) -> bool {
        self.links[rank].as_ref().is_some_and(|link| matches!(link.carrier, Carrier::Severed))
    }

    pub fn is_drained(&self, rank: usize) -> bool {
        self.links[rank]
            .as_ref()
            .is_none_or(|link| link.waiting.is_empty() && link.posted.is_empty())
    }

    /// Whether some message still needs progress.
    pub fn is_sending(&self) -> bool {
        !self.congested.is_empty() || self.sending > 0
    }

    pub fn uses_network(&self) -> bool {
        !self.endpoints.is_empty()
    }

    /// Hands queued messages to their carriers. True if any left.
    #[inline]
    pub fn pump(&mut self) -> bool {
        !self.congested.is_empty() && self.pump_congested()
    }

    fn pump_congested(&mut self) -> bool {
        let mut moved = false;
        for index in (0..self.congested.len()).rev() {
            let rank = self.congested[index];
            let mut link = self.links[rank].take().expect("a congested rank has a link");
            let before = link.waiting.len();
            if let Err(cause) = self.pump_link(rank, &mut link) {
                self.unreachable.push((rank, cause));
                self.sever_link(&mut link);
            }
            moved |= link.waiting.len() < before;
            if link.waiting.is_empty() {
                self.congested.swap_remove(index);
            }
            self.links[rank] = Some(link);
        }
        self.moved |= moved;
        moved
    }

    fn pump_link(&mut self, rank: usize, link: &mut Link) -> Result<()> {
        if let Carrier::Unchosen = link.carrier {
            link.carrier = match self.host.near(rank) {
                Some(reader) => match self.open_ring(reader) {
                    Some(ring) => Carrier::Ring(ring, reader.clone()),
                    None => return Ok(()),
                },
                None => Carrier::Network(self.endpoint(rank)?),
            };
        }
        match &mut link.carrier {
            Carrier::Ring(ring, reader) => {
                while let Some(packet) = link.waiting.pop_front_if(|next| write(ring, next)) {
                    link.released += 1;
                    self.recycle(packet);
                }
                alert(reader);
            }
            Carrier::Network(endpoint) => {
                while let Some(packet) = link.waiting.pop_front() {
                    let position = link.released + link.posted.len() as u64;
                    let token = SEND | (rank as u64) << 32 | u64::from(position as u32);
                    let (envelope, frame) = packet.split();
                    let (head, (payload, len)) = match packet.lent {
                        (_, 0) => (envelope, (frame.as_ptr(), frame.len())),
                        lent => (&packet.bytes[..], lent),
                    };
                    // SAFETY: the packet is kept, and what it borrows stays readable, until completion.
                    match unsafe {
                        self.worker.post(endpoint, Post::Send { header: head, payload, len }, token)
                    } {
                        Posted::Failed(cause) => return Err(cause),
                        Posted::Pending => {
                            self.sending += 1;
                            link.posted.push_back(Some(packet));
                        }
                        Posted::Done => {
                            self.recycle(packet);
                            if link.posted.is_empty() {
                                link.released += 1
                            } else {
                                link.posted.push_back(None)
                            }
                        }
                    }
                }
            }
            Carrier::Unchosen | Carrier::Severed => link.waiting.clear(),
        }
        Ok(())
    }

    /// `None` while the reader has too many new rings to take note of.
    fn open_ring(&self, reader: &Neighbour) -> Option<ring::Writer> {
        let mut unused = self.host.unused_rings.lock();
        let announce =
            |(place, _): &mut (FileRange, _)| reader.header().announce_ring(self.host.rank, *place);
        unused.pop_if(announce).map(|(_, memory)| ring::Writer::new(memory))
    }

    pub fn endpoint(&mut self, rank: usize) -> Result<Rc<Endpoint>> {
        if let Some(endpoint) = self.endpoints.get(&rank) {
            return Ok(endpoint.clone());
        }
        let endpoint = Rc::new(self.worker.connect(&self.addresses[rank], PeerId(rank as u32))?);
        self.endpoints.insert(rank, endpoint.clone());
        Ok(endpoint)
    }

    pub fn is_send(token: u64) -> bool {
        token & SEND != 0
    }

    pub fn complete(&mut self, token: u64, status: Result<()>) {
        let rank = ((token & !SEND) >> 32) as usize;
        let Some(link) = &mut self.links[rank] else { return };
        let index = (token as u32).wrapping_sub(link.released as u32) as usize;
        // A severed link has forgotten its sends.
        let Some(packet) = link.posted.get_mut(index).and_then(Option::take) else { return };
        while link.posted.pop_front_if(|packet| packet.is_none()).is_some() {
            link.released += 1;
        }
        self.sending -= 1;
        self.recycle(packet);
        self.unreachable.extend(status.err().map(|cause| (rank, cause)));
    }

    /// Drops all messages to a dead rank, now and later.
    pub fn sever(&mut self, rank: usize) {
        let mut link = self.links[rank].take().unwrap_or_default();
        self.sever_link(&mut link);
        self.links[rank] = Some(link);
        self.congested.retain(|&other| other != rank);
    }

    fn sever_link(&mut self, link: &mut Link) {
        link.waiting.clear();
        // UCX may never complete these, and so may never be done with their buffers.
        for packet in link.posted.drain(..).flatten() {
            self.sending -= 1;
            std::mem::forget(packet);
        }
        link.carrier = Carrier::Severed;
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values().map(|endpoint| &**endpoint)
    }

    /// Nothing is sent afterwards.
    pub fn close(&mut self) {
        for link in self.links.iter_mut().flatten() {
            link.carrier = Carrier::Severed;
        }
        self.endpoints.clear();
    }

    #[inline]
    fn recycle(&mut self, packet: Packet) {
        if self.spare.len() < SPARE_BUFFERS {
            self.spare.push(packet.bytes);
        }
    }
}

#[inline(always)]
fn write(ring: &mut ring::Writer, packet: &Packet) -> bool {
    // SAFETY: whoever lent the bytes keeps them readable until they are released.
    unsafe { ring.write(packet.split().1, packet.lent) }
}

/// Sees to it that the reader of a ring notices what was just written.
#[inline(always)]
fn alert(reader: &Neighbour) {
    fence(SeqCst);
    reader.wake();
}
