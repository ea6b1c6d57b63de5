//! Peers whose frames travel by a [`Line`], which the client reads and screens.

use std::rc::Rc;

use super::Engine;
use crate::network::PeerId;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::transport::link::Line;
use crate::transport::peers::Contact;
use crate::transport::terms::Distance;

impl Engine {
    /// Makes a peer known. No message from the network is taken for one of its own.
    pub fn add_line(&mut self, peer: PeerId, line: Rc<Line>) {
        self.set_address(peer, &[]);
        self.sender.outbox.use_line(peer, line);
    }

    /// Says where the `rdma` route finds a peer that has a line.
    pub fn set_address(&mut self, peer: PeerId, address: &[u8]) {
        let contact =
            Contact { distance: Distance::OtherHost, address: address.into(), neighbour: None };
        self.sender.outbox.peers.insert(peer, contact);
    }

    /// Drives the network in every round, for peers that reach this process by `rdma`.
    pub fn expect_adapters(&mut self) {
        self.networked = true;
    }

    /// As [`Self::remove_peer`]. A line holds no buffer, so only one with an endpoint has to drain.
    pub fn remove_line(&mut self, peer: PeerId) {
        let contact = self.sender.outbox.peers.contact(peer);
        let is_only_a_line = contact.is_ok_and(|contact| contact.address.is_empty());
        self.remove_peer(peer, "its connection has ended");
        if is_only_a_line {
            self.draining.retain(|(other, _)| *other != peer);
            self.channels.release_peer(peer);
        }
    }

    /// Applies a request to the region that its header names.
    #[inline]
    pub fn take_request(&mut self, frame: (PeerId, Header, Reader)) -> Result<(), Malformed> {
        self.regions.receive(frame, &mut self.sender.outbox)
    }

    /// # Safety
    /// The caller calls [`fence_streams`](crate::data::fence_streams) before it lets go of the engine.
    #[inline]
    pub unsafe fn take_reply(&mut self, frame: (PeerId, Header, Reader)) -> Result<(), Malformed> {
        self.channels.receive(frame, &self.sender)
    }

    /// Afterwards, no message that waits for the peer's line reads a region or a buffer.
    pub fn end_loans(&mut self, peer: PeerId) {
        self.sender.outbox.end_loans(peer);
    }
}
