//! The processes that can be reached now. One that is lost leaves the table, with all held for it.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::terms::Distance;
use crate::error::{Error, Result, ensure, error};
use crate::network::{Network, PeerId};
use crate::platform::{Endpoint, Neighbour, Net};

/// How to reach a peer.
pub(crate) struct Contact {
    pub distance: Distance,
    /// Its address on the network, or empty for the one in the roster.
    pub address: Box<[u8]>,
    /// Present unless it is on another host.
    pub neighbour: Option<Arc<Neighbour>>,
}

/// The addresses of the peers numbered from 0 on, packed, since most are never used.
#[derive(Default)]
pub(crate) struct Roster {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Roster {
    pub fn new<'a>(addresses: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Result<Self> {
        let len = addresses.clone().map(<[u8]>::len).sum();
        ensure!(u32::try_from(len).is_ok(), Resource, "the peers' addresses take {len} bytes");
        let (mut bytes, mut ends) = (Vec::with_capacity(len), Vec::with_capacity(addresses.len()));
        for address in addresses {
            bytes.extend_from_slice(address);
            ends.push(bytes.len() as u32);
        }
        Ok(Self { bytes, ends })
    }

    pub(super) fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    fn address(&self, PeerId(peer): PeerId) -> Option<&[u8]> {
        let end = *self.ends.get(peer as usize)?;
        let start = peer.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        Some(&self.bytes[start as usize..end as usize])
    }
}

pub(super) struct Peers {
    pub network: Rc<Net>,
    contacts: FxHashMap<PeerId, Contact>,
    /// Those of its peers that have no contact of their own are on other hosts, or have been `lost`.
    roster: Roster,
    lost: FxHashSet<PeerId>,
    /// Stands for each of those on other hosts.
    far: Contact,
    /// Made on first use.
    endpoints: FxHashMap<PeerId, Rc<Endpoint>>,
    /// What the client calls a peer, in front of its number.
    noun: &'static str,
}

impl Peers {
    pub fn new(network: Rc<Net>, noun: &'static str) -> Self {
        let (contacts, endpoints, lost) = Default::default();
        let far =
            Contact { distance: Distance::OtherHost, address: Box::default(), neighbour: None };
        Self { network, contacts, roster: Roster::default(), lost, far, endpoints, noun }
    }

    pub fn set_roster(&mut self, roster: Roster) {
        self.roster = roster;
    }

    fn is_listed(&self, peer: PeerId) -> bool {
        peer.0 < self.roster.len() && !self.lost.contains(&peer)
    }

    pub fn insert(&mut self, peer: PeerId, contact: Contact) {
        self.contacts.insert(peer, contact);
    }

    /// False if it was gone already.
    pub fn remove(&mut self, peer: PeerId) -> bool {
        self.endpoints.remove(&peer);
        let was_listed = self.is_listed(peer) && self.lost.insert(peer);
        self.contacts.remove(&peer).is_some() || was_listed
    }

    pub fn clear(&mut self) {
        self.endpoints.clear();
        self.contacts.clear();
        self.roster = Roster::default();
    }

    pub fn contains(&self, peer: PeerId) -> bool {
        self.is_listed(peer) || self.contacts.contains_key(&peer)
    }

    pub fn contact(&self, peer: PeerId) -> Result<&Contact> {
        let contact = self.contacts.get(&peer).or(self.is_listed(peer).then_some(&self.far));
        contact.ok_or_else(|| self.failure(peer, "it is no longer a peer"))
    }

    /// The peer's process, if messages to it go through shared memory.
    pub fn near(&self, peer: PeerId) -> Option<&Arc<Neighbour>> {
        self.contacts.get(&peer).filter(|contact| contact.distance.is_near())?.neighbour.as_ref()
    }

    pub fn endpoint(&mut self, peer: PeerId) -> Result<Rc<Endpoint>> {
        if let Some(endpoint) = self.endpoints.get(&peer) {
            return Ok(endpoint.clone());
        }
        let address = match &*self.contact(peer)?.address {
            [] => self.roster.address(peer).unwrap_or_default(),
            own => own,
        };
        let endpoint = Rc::new(self.network.connect(address, peer)?);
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
