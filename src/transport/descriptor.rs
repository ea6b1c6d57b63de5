//! All that a peer needs to reach a region, as plain bytes.

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::error::{Result, error};
use crate::platform::FileRange;

// The kinds of memory. See `Contents`.
pub(super) const SHAREABLE: u16 = 0;
pub(super) const PRIVATE: u16 = 1;
pub(super) const ADDRESSES: u16 = 2;
pub(super) const DYNAMIC: u16 = 3;
/// Dynamic, in a process that has memory which neighbours could map if it were attached.
pub(super) const DYNAMIC_SHAREABLE: u16 = 4;

/// A range of the owner's memory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Area {
    pub address: u64,
    pub len: u64,
    /// For neighbours, if the memory is shareable.
    pub in_file: FileRange,
    /// The length of the remote key, which is 0 if the range is not registered.
    pub key_len: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Summary {
    pub region: u32,
    pub kind: u16,
    /// Non-zero if peers can only get.
    pub read_only: u16,
    pub control: Area,
    pub data: Area,
}

/// A summary, followed by the remote keys of the control words and of the data.
#[derive(Clone)]
pub(crate) struct Descriptor {
    pub(super) summary: Summary,
    pub(super) keys: Box<[u8]>,
}

impl Descriptor {
    pub fn to_bytes(&self) -> Vec<u8> {
        [bytes_of(&self.summary), &self.keys].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (summary, keys) = bytes.split_at_checked(size_of::<Summary>())?;
            let summary: Summary = bytemuck::pod_read_unaligned(summary);
            let keys_len = summary.control.key_len.checked_add(summary.data.key_len)?;
            isize::try_from(summary.data.len).ok()?;
            (summary.kind <= DYNAMIC_SHAREABLE && keys_len == keys.len() as u64)
                .then(|| Self { summary, keys: keys.into() })
        };
        parse()
            .ok_or_else(|| error!(Protocol, "{} bytes are not a region's descriptor", bytes.len()))
    }

    /// Without the keys and the control words, and with the address only if that is `needed`.
    pub fn bare(&self, needed: bool) -> Self {
        let Area { address, len, .. } = self.summary.data;
        let data = Area { address: if needed { address } else { 0 }, len, ..Area::zeroed() };
        let summary = Summary { control: Area::zeroed(), data, ..self.summary };
        Self { summary, keys: Box::default() }
    }

    pub fn len(&self) -> usize {
        self.summary.data.len as usize
    }

    /// Has frames call the region `region`, for an owner that translates.
    pub fn renumbered(self, region: u32) -> Self {
        Self { summary: Summary { region, ..self.summary }, ..self }
    }

    /// The owner's id of the region.
    pub fn region(&self) -> u32 {
        self.summary.region
    }

    /// Whether it is one range of its owner's memory, under this id.
    pub fn is_plain(&self, region: u32) -> bool {
        (self.summary.kind, self.region()) == (PRIVATE, region)
    }

    pub fn is_read_only(&self) -> bool {
        self.summary.read_only != 0
    }

    pub fn is_shareable(&self) -> bool {
        matches!(self.summary.kind, SHAREABLE | DYNAMIC_SHAREABLE)
    }

    pub(super) fn is_dynamic(&self) -> bool {
        self.summary.kind >= DYNAMIC
    }

    /// Those of the control words and of the data.
    pub(super) fn split_keys(&self) -> (&[u8], &[u8]) {
        self.keys.split_at(self.summary.control.key_len as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_as_bytes_and_refuses_any_other_length() {
        let mut summary = Summary { region: 7, kind: PRIVATE, ..Summary::zeroed() };
        (summary.control.key_len, summary.data.key_len) = (2, 1);
        let mut bytes = Descriptor { summary, keys: [1, 2, 3].into() }.to_bytes();
        let read = Descriptor::from_bytes(&bytes).unwrap();
        assert_eq!((read.region(), read.split_keys()), (7, (&[1, 2][..], &[3][..])));
        assert!((0..bytes.len()).all(|len| Descriptor::from_bytes(&bytes[..len]).is_err()));
        bytes.push(0);
        assert!(Descriptor::from_bytes(&bytes).is_err());
    }
}
