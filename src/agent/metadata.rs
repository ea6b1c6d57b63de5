//! Metadata: an agent and some of its regions, as bytes that later releases still read.
//!
//! Numbers are little-endian. Every version begins with the first three fields and ends with the last.
//!
//! | bytes | version 1 |
//! |---|---|
//! | 4 | `1SDM` |
//! | 2 | the version |
//! | 8 | the length of the whole |
//! | any | [`Fields`], in postcard's wire format |
//! | 4 | the CRC-32 of all before |

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::handle::{Handle, take};
use crate::error::{Result, ensure, error};

const MAGIC: &[u8; 4] = b"1SDM";
const VERSION: u16 = 1;
/// The three fields in front, and the checksum.
const FRONT: usize = 14;
const CHECKSUM: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Metadata {
    pub name: String,
    /// Opens the empty region through which its agent is notified.
    pub door: Handle,
    /// Where the agent listens, besides where its handles say.
    pub elsewhere: Vec<SocketAddr>,
    /// Each with the address that it has for its owner.
    pub regions: Vec<(usize, Handle)>,
}

#[derive(Serialize, Deserialize)]
struct Fields {
    name: String,
    door: Vec<u8>,
    elsewhere: Vec<SocketAddr>,
    regions: Vec<(usize, Vec<u8>)>,
}

impl Metadata {
    pub fn to_bytes(&self) -> Vec<u8> {
        let fields = Fields {
            name: self.name.clone(),
            door: self.door.to_bytes(),
            elsewhere: self.elsewhere.clone(),
            regions: self.regions.iter().map(|(at, handle)| (*at, handle.to_bytes())).collect(),
        };
        seal(VERSION, &postcard::to_allocvec(&fields).expect("the fields are plain data"))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let corrupt = || error!(Handle, "the metadata is corrupt: its fields make no sense");
        let Ok((Fields { name, door, elsewhere, regions }, [])) =
            postcard::take_from_bytes(unseal(bytes)?)
        else {
            return Err(corrupt());
        };
        let door = Handle::from_bytes(&door)?;
        let region = |(address, handle): (usize, Vec<u8>)| match Handle::from_bytes(&handle)? {
            handle if handle.agent == door.agent => Ok((address, handle)),
            _ => Err(corrupt()),
        };
        let regions = regions.into_iter().map(region).collect::<Result<_>>()?;
        Ok(Self { name, door, elsewhere, regions })
    }
}

pub(super) fn seal(version: u16, body: &[u8]) -> Vec<u8> {
    let len = (FRONT + body.len() + CHECKSUM) as u64;
    let mut bytes = [&MAGIC[..], &version.to_le_bytes(), &len.to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Returns what lies between the front and the checksum.
fn unseal(bytes: &[u8]) -> Result<&[u8]> {
    let given = bytes.len();
    ensure!(
        bytes.starts_with(MAGIC) || MAGIC.starts_with(bytes),
        Handle,
        "the {given} bytes are foreign: they do not begin as the metadata of onesided does, and both ends must run onesided"
    );
    let parts = || {
        let (checked, checksum) = bytes.split_last_chunk::<CHECKSUM>()?;
        let mut body = checked.get(MAGIC.len()..)?;
        let version = u16::from_le_bytes(take(&mut body)?);
        let len = u64::from_le_bytes(take(&mut body)?);
        let is_intact = len == given as u64 && crc32fast::hash(checked).to_le_bytes() == *checksum;
        (len <= given as u64).then_some((version, is_intact, body))
    };
    let (version, is_intact, body) =
        parts().ok_or_else(|| error!(Handle, "the metadata is truncated: it has {given} bytes"))?;
    ensure!(is_intact, Handle, "the metadata is corrupt: its length or checksum does not match");
    ensure!(
        version == VERSION,
        Handle,
        "the metadata has version {version}, and this release reads version {VERSION}; upgrade onesided"
    );
    Ok(body)
}
