//! The receiving side of every link.

use std::collections::HashMap;
use std::sync::Arc;

use super::packet::Envelope;
use super::{Host, ring};
use crate::network::Network as _;
use crate::platform::{FileRange, Net};
use crate::protocol::frame::Reader;

/// How many messages one sender gets in before the others have a turn.
const BURST: usize = 16;

pub(crate) struct Inbox {
    host: Arc<Host>,
    rings: Vec<(usize, ring::Reader)>,
    announcements: usize,
    /// Rings that could not be mapped yet, for want of address space.
    unmapped: Vec<(usize, FileRange)>,
    /// By sender, the sequence number that is due over UCX.
    due: Vec<u32>,
    early: HashMap<(u32, u32), Vec<u8>>,
}

impl Inbox {
    pub fn new(host: Arc<Host>, size: usize) -> Self {
        Self {
            host,
            rings: Vec::new(),
            announcements: 0,
            unmapped: Vec::new(),
            due: vec![0; size],
            early: HashMap::new(),
        }
    }

    /// Hands over frames from this host, with their senders. True if there were any.
    #[inline]
    pub fn poll_rings(&mut self, deliver: &mut impl FnMut(usize, Reader)) -> bool {
        if self.host.me().header().announcements() != self.announcements
            || !self.unmapped.is_empty()
        {
            self.map_rings();
        }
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
    fn map_rings(&mut self) {
        let host = &self.host;
        self.announcements = host.me().header().announcements();
        self.unmapped.extend(host.me().header().collect_rings());
        self.unmapped.retain(|&(from, place)| {
            let Some(sender) = host.neighbour(from) else { return false };
            let Ok(memory) = sender.map(place) else { return sender.is_alive() };
            self.rings.push((from, ring::Reader::new(memory)));
            false
        });
    }

    /// Drives UCX, and hands over its frames in the order in which each sender sent them.
    pub fn poll_network(&mut self, worker: &Net, deliver: &mut impl FnMut(usize, Reader)) -> bool {
        worker.poll(&mut |head, payload| {
            let Some((envelope, front)) = head.split_at_checked(size_of::<Envelope>()) else {
                return;
            };
            let Envelope { from, sequence } = bytemuck::pod_read_unaligned(envelope);
            let Some(due) = self.due.get_mut(from as usize) else { return };
            let frame = if front.is_empty() {
                Reader::new(payload, &[])
            } else {
                Reader::new(front, payload)
            };
            if sequence != *due {
                self.early.insert((from, sequence), frame.to_vec());
                return;
            }
            deliver(from as usize, frame);
            *due = due.wrapping_add(1);
            while !self.early.is_empty()
                && let Some(frame) = self.early.remove(&(from, *due))
            {
                deliver(from as usize, Reader::new(&frame, &[]));
                *due = due.wrapping_add(1);
            }
        })
    }
}
