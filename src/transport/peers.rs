//! The processes that can be reached now. One that is lost leaves the table, with all held for it.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::terms::Distance;
use crate::error::{Error, Result, error};
use crate::network::{Network, PeerId};
use crate::platform::{Endpoint, Neighbour, Net};

/// How to reach a peer.
pub(crate) struct Contact {
    pub distance: Distance,
    /// Its address on the network.
    pub address: Box<[u8]>,
    /// Present unless it is on another host.
    pub neighbour: Option<Arc<Neighbour>>,
}

pub(super) struct Peers {
    pub network: Rc<Net>,
    contacts: FxHashMap<PeerId, Contact>,
    /// Made on first use.
    endpoints: FxHashMap<PeerId, Rc<Endpoint>>,
    /// What the client calls a peer, in front of its number.
    noun: &'static str,
}

impl Peers {
    pub fn new(network: Rc<Net>, noun: &'static str) -> Self {
        Self { network, contacts: FxHashMap::default(), endpoints: FxHashMap::default(), noun }
    }

    pub fn insert(&mut self, peer: PeerId, contact: Contact) {
        self.contacts.insert(peer, contact);
    }

    /// False if it was gone already.
    pub fn remove(&mut self, peer: PeerId) -> bool {
        self.endpoints.remove(&peer);
        self.contacts.remove(&peer).is_some()
    }

    pub fn clear(&mut self) {
        self.endpoints.clear();
        self.contacts.clear();
    }

    pub fn contains(&self, peer: PeerId) -> bool {
        self.contacts.contains_key(&peer)
    }

    pub fn contact(&self, peer: PeerId) -> Result<&Contact> {
        self.contacts.get(&peer).ok_or_else(|| self.failure(peer, "it is no longer a peer"))
    }

    /// The peer's process, if messages to it go through shared memory.
    pub fn near(&self, peer: PeerId) -> Option<&Arc<Neighbour>> {
        self.contacts.get(&peer).filter(|contact| contact.distance.is_near())?.neighbour.as_ref()
    }

    pub fn endpoint(&mut self, peer: PeerId) -> Result<Rc<Endpoint>> {
        if let Some(endpoint) = self.endpoints.get(&peer) {
            return Ok(endpoint.clone());
        }
        let endpoint = Rc::new(self.network.connect(&self.contact(peer)?.address, peer)?);
        self.endpoints.insert(peer, endpoint.clone());
        Ok(endpoint)
    }

    pub fn endpoints(&self) -> impl ExactSizeIterator<Item = &Endpoint> {
        self.endpoints.values().map(|endpoint| &**endpoint)
    }

    pub fn name(&self, peer: PeerId) -> String {
        format!("{} {peer}", self.noun)
    }

    /// The error of everything that needed a peer that is lost.
    #[cold]
    pub fn failure(&self, peer: PeerId, cause: impl Display) -> Error {
        error!(PeerFailed, "{} has failed ({cause})", self.name(peer)).about(peer.0 as usize)
    }
}
