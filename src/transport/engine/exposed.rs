//! This process's own regions: serving one, letting peers in, and taking it back.

use std::sync::Arc;

use super::Engine;
use crate::data::LentMut;
use crate::error::Result;
use crate::transport::descriptor::Descriptor;
use crate::transport::link::Position;
use crate::transport::peer::Peer;
use crate::transport::region::{Region, Served};
use crate::transport::target::register;

/// Who may still touch memory that has been detached.
pub(crate) struct Detachment<'a> {
    /// Replies may read it until each of these peers has been sent its position.
    pub loans: Vec<(&'a Arc<Peer>, Position)>,
    /// Origins on this host may, until they [know](crate::transport::listing::knows) of this.
    pub change: Option<u64>,
}

impl Engine {
    /// Serves a region until it is withdrawn. With `rdma`, adapters can reach it too.
    pub fn expose(&self, mut served: Served, rdma: bool) -> Result<(Arc<Region>, Descriptor)> {
        if rdma {
            self.with_network(|network| served.register(network))?;
        }
        self.regions.insert(served)
    }

    /// By the id in its descriptor.
    pub fn region(&self, id: u32) -> Option<Arc<Region>> {
        self.regions.get(id)
    }

    /// Adds memory to a dynamic region.
    pub fn attach(&self, region: &Region, memory: LentMut) -> Result<()> {
        let register = || self.with_network(|network| register(network, memory, false));
        region.attach(memory, region.is_registered.then(register).transpose()?)
    }

    /// Ends the exposure of what was attached at `address`.
    pub fn detach(&self, region: &Region, address: usize) -> Result<Detachment<'_>> {
        let (ranks, change) = region.detach(address)?;
        let peers = ranks.into_iter().map(|rank| self.rank(rank));
        let loans = peers.map(|peer| (peer, peer.state.lock().origins.lent_until(region.id)));
        Ok(Detachment { loans: loans.collect(), change })
    }

    /// Lets a rank's frames past the next point at which they await admission to a region.
    pub fn admit(&self, region: &Arc<Region>, peer: &Arc<Peer>) {
        self.with_peer(peer, |state| {
            if state.failure.is_none() {
                state.origins.admit(region);
            }
        });
    }

    /// Lets a guest reach a region, which its frames call `number`.
    pub fn grant(&self, region: &Arc<Region>, guest: &Peer, number: u32) {
        guest.state.lock().origins.grant(number, region);
    }

    /// Afterwards, nothing is read or written for that grant.
    pub fn dismiss(&self, guest: &Arc<Peer>, number: u32) {
        self.with_peer(guest, |state| state.origins.remove(number, &mut state.link));
        self.end_loans(guest);
    }

    /// Stops serving a region, and drops what it owns.
    ///
    /// # Safety
    /// No peer still reaches it through a mapping or an adapter, and no reply still reads it.
    pub unsafe fn withdraw(&self, id: u32) {
        let Some(served) = self.regions.remove(id) else { return };
        for &rank in &served.ranks {
            self.with_peer(self.rank(rank), |state| state.origins.remove(id, &mut state.link));
        }
    }
}
