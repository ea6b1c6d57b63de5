//! The regions that this process exposes, and those among them that have parked frames.

use super::census::{Fact, RegionName};
use super::descriptor::Descriptor;
use super::link::Outbox;
use super::region::Region;
use super::table::Table;
use crate::error::Result;
use crate::network::PeerId;
use crate::protocol::frame::{Header, Malformed, Reader};

#[derive(Default)]
pub(super) struct Regions {
    table: Table<Box<Listed>>,
    blocked: Vec<u32>,
}

struct Listed {
    region: Region,
    id: u32,
    is_on_blocked_list: bool,
}

impl Regions {
    pub fn insert(&mut self, region: Region) -> Result<Descriptor> {
        let listed = self
            .table
            .insert_with(|id| Box::new(Listed { region, id, is_on_blocked_list: false }))?;
        Ok(listed.region.describe(listed.id))
    }

    pub fn get(&mut self, id: u32) -> Option<&mut Region> {
        self.table.get(id).map(|listed| &mut listed.region)
    }

    pub fn remove(&mut self, id: u32) {
        self.table.remove(id);
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Hands a frame to its region. One for a region that is withdrawn holds only late signals.
    #[inline]
    pub fn receive(
        &mut self,
        frame: (PeerId, Header, Reader),
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        let Some(listed) = self.table.get(frame.1.region) else { return Ok(()) };
        listed.region.receive(frame, outbox)?;
        if listed.region.is_blocked() && !std::mem::replace(&mut listed.is_on_blocked_list, true) {
            self.blocked.push(listed.id);
        }
        Ok(())
    }

    /// Retries the parked frames. True if any record was applied.
    pub fn step(&mut self, outbox: &mut Outbox) -> bool {
        let mut advanced = false;
        self.blocked.retain(|&id| {
            let Some(listed) = self.table.get(id) else { return false };
            advanced |= listed.region.resume(outbox);
            listed.is_on_blocked_list = listed.region.is_blocked();
            listed.is_on_blocked_list
        });
        advanced
    }

    pub fn census(&mut self, me: PeerId) -> impl Iterator<Item = Fact> {
        self.table.values().flat_map(move |listed| {
            let region = RegionName { owner: me.0 as usize, id: listed.id };
            let relations = listed.region.origins().relations();
            relations.map(move |(origin, relation)| Fact {
                region,
                origin: origin.0 as usize,
                relation,
            })
        })
    }

    /// Leaves the parked frames where they are, for good, and ends the kernel's copies.
    pub fn stop(&mut self) {
        self.blocked.clear();
        self.table.values().for_each(|listed| listed.region.begin_generation());
    }

    pub fn forget(&mut self, peer: PeerId, outbox: &mut Outbox) {
        self.table.values().for_each(|listed| listed.region.forget(peer, outbox));
    }
}
