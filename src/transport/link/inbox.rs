//! The receiving side of every link.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::packet::Envelope;
use super::ring;
use crate::network::{Network, PeerId};
use crate::platform::{FileRange, Neighbour, Net};
use crate::protocol::frame::Reader;
use crate::transport::peers::Peers;

/// How many messages one sender gets in before the others have a turn.
const BURST: usize = 16;

pub(in crate::transport) struct Inbox {
    /// This process, where its neighbours announce their rings.
    me: Arc<Neighbour>,
    rings: Vec<(PeerId, ring::Reader)>,
    announcements: usize,
    /// Rings that could not be mapped yet, for want of address space.
    unmapped: Vec<(usize, FileRange)>,
    /// Whether the ring of a lost peer is kept for its last messages.
    has_orphans: bool,
    /// By sender, the sequence number that is due over the network, or `None` once it is lost.
    due: FxHashMap<PeerId, Option<u32>>,
    /// The peers below this are expected, and get their entry with their first message.
    listed: u32,
    early: FxHashMap<(PeerId, u32), Vec<u8>>,
}

impl Inbox {
    pub fn new(me: Arc<Neighbour>) -> Self {
        Self {
            me,
            rings: Vec::new(),
            announcements: 0,
            unmapped: Vec::new(),
            has_orphans: false,
            due: FxHashMap::default(),
            listed: 0,
            early: FxHashMap::default(),
        }
    }

    /// Lets a peer's messages in from the network.
    pub fn expect(&mut self, peer: PeerId) {
        self.due.insert(peer, Some(0));
    }

    /// As [`Self::expect`], for that many peers from 0 on.
    pub fn expect_all(&mut self, peers: u32) {
        self.listed = peers;
    }

    pub fn forget(&mut self, peer: PeerId) {
        match peer.0 < self.listed {
            true => self.due.insert(peer, None),
            false => self.due.remove(&peer),
        };
        self.early.retain(|(from, _), _| *from != peer);
        self.has_orphans = true;
    }

    /// Takes up the rings that are new, and lets go of those that have ended.
    #[inline]
    pub fn update_rings(&mut self, peers: &Peers) {
        let announcements = self.me.header().announcements();
        if announcements != self.announcements || !self.unmapped.is_empty() || self.has_orphans {
            self.announcements = announcements;
            self.map_rings(peers);
        }
    }

    /// Hands over frames from this host, with their senders. True if there were any.
    #[inline]
    pub fn poll_rings(&mut self, deliver: &mut impl FnMut(PeerId, Reader)) -> bool {
        let mut received = false;
        for (from, ring) in &mut self.rings {
            for _ in 0..BURST {
                let mut small = false;
                if !ring.read(|frame| {
                    small = frame.len() < 1024;
                    deliver(*from, Reader::new(frame, &[]));
                }) {
                    break;
                }
                received = true;
                // Looking for another message is a cache miss, which would delay the answer.
                if small {
                    break;
                }
            }
        }
        received
    }

    #[cold]
    fn map_rings(&mut self, peers: &Peers) {
        self.unmapped.extend(self.me.header().collect_rings());
        self.unmapped.retain(|&(from, range)| {
            let from = PeerId(from as u32);
            let Some(sender) = peers.near(from) else { return false };
            let Ok(memory) = sender.map(range) else { return sender.is_alive() };
            self.rings.push((from, ring::Reader::new(memory, range.len())));
            false
        });
        self.rings.retain(|(from, ring)| peers.contains(*from) || !ring.is_empty());
        self.has_orphans = self.rings.iter().any(|(from, _)| !peers.contains(*from));
    }

    /// Drives the network, and hands over its frames in the order in which each sender sent them.
    pub fn poll_network(
        &mut self,
        network: &Net,
        deliver: &mut impl FnMut(PeerId, Reader),
    ) -> bool {
        network.poll(&mut |head, payload| {
            let Some((envelope, front)) = head.split_at_checked(size_of::<Envelope>()) else {
                return;
            };
            let Envelope { from, sequence } = bytemuck::pod_read_unaligned(envelope);
            let from = PeerId(from);
            let due = match self.due.entry(from) {
                Entry::Vacant(_) if from.0 >= self.listed => return,
                entry => entry.or_insert(Some(0)),
            };
            let Some(due) = due else { return };
            let frame = if front.is_empty() {
                Reader::new(payload, &[])
            } else {
                Reader::new(front, payload)
            };
            if sequence != *due {
                self.early.insert((from, sequence), frame.to_vec());
                return;
            }
            deliver(from, frame);
            *due = due.wrapping_add(1);
            while !self.early.is_empty()
                && let Some(frame) = self.early.remove(&(from, *due))
            {
                deliver(from, Reader::new(&frame, &[]));
                *due = due.wrapping_add(1);
            }
        })
    }
}
