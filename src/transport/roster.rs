//! The network addresses of a job's ranks, packed, since most are never used.

use crate::error::{Result, ensure};
use crate::network::PeerId;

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

    /// Empty for one that is no rank.
    pub(super) fn address(&self, PeerId(peer): PeerId) -> &[u8] {
        let Some(&end) = self.ends.get(peer as usize) else { return &[] };
        let start = peer.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start as usize..end as usize]
    }
}
