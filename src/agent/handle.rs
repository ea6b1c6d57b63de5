//! A handle: all that opens one region, as bytes that later releases still read.
//!
//! Numbers are little-endian. Every version begins with the first three fields and ends with the last.
//!
//! | bytes | version 1 |
//! |---|---|
//! | 4 | `1SDH` |
//! | 2 | the version |
//! | 2 | the length of the whole handle |
//! | 1 | the kind of memory: 0 for a host's |
//! | 16, 2 | the owner's IP address, as IPv6, and its port |
//! | 8 | a digest of its running kernel's id |
//! | 16 | its agent's random id |
//! | 8, 16 | the region's number and its secret |
//! | 4, any | the size of an element, and the name of its type, which may be empty |
//! | 4 | the CRC-32 of all before |

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::data::ElementType;
use crate::error::{Result, ensure, error};

const MAGIC: &[u8; 4] = b"1SDH";
const VERSION: u16 = 1;
const HOST_MEMORY: u8 = 0;
/// The three fields in front, and the checksum.
const FRONT: usize = 8;
const CHECKSUM: usize = 4;
const LONGEST_NAME: usize = 160;

/// What the peers that open a region may do to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Get, and notify.
    Read,
    /// Put and accumulate too.
    ReadWrite,
}

/// Names a region among its agent's, none of which ever has the same number, and opens it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Key {
    #[serde(with = "postcard::fixint::le")]
    pub number: u64,
    #[serde(with = "postcard::fixint::le")]
    pub secret: u128,
}

impl Key {
    pub(super) fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.number.to_le_bytes());
        bytes.extend(self.secret.to_le_bytes());
    }

    pub(super) fn read(bytes: &mut &[u8]) -> Option<Self> {
        let number = u64::from_le_bytes(take(bytes)?);
        Some(Self { number, secret: u128::from_le_bytes(take(bytes)?) })
    }
}

/// Takes a field off the front.
pub(super) fn take<const LEN: usize>(bytes: &mut &[u8]) -> Option<[u8; LEN]> {
    bytes.split_off(..LEN)?.try_into().ok()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Handle {
    pub address: SocketAddr,
    pub kernel: u64,
    pub agent: u128,
    pub key: Key,
    pub element_size: u32,
    pub element_name: String,
}

impl Handle {
    /// What a handle calls a type.
    pub fn name_of(element: ElementType) -> String {
        let mut name: String = element.words().collect();
        name.truncate(name.floor_char_boundary(LONGEST_NAME));
        name
    }

    /// What errors call its owner.
    pub fn owner(&self) -> String {
        format!("the agent at {}", self.address)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut body = vec![HOST_MEMORY];
        body.extend(ip.octets());
        body.extend(self.address.port().to_le_bytes());
        body.extend(self.kernel.to_le_bytes());
        body.extend(self.agent.to_le_bytes());
        self.key.write(&mut body);
        body.extend(self.element_size.to_le_bytes());
        body.extend(self.element_name.as_bytes());
        seal(VERSION, &body)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut body = unseal(bytes)?;
        let corrupt = || error!(Handle, "the handle is corrupt: its fields make no sense");
        let [kind] = take(&mut body).ok_or_else(corrupt)?;
        ensure!(
            kind == HOST_MEMORY,
            Handle,
            "the handle is for memory of kind {kind}, such as a GPU's, and this release reaches only a host's"
        );
        Self::read(&mut body).ok_or_else(corrupt)
    }

    fn read(body: &mut &[u8]) -> Option<Self> {
        let ip = Ipv6Addr::from(take::<16>(body)?).to_canonical();
        Some(Self {
            address: SocketAddr::new(ip, u16::from_le_bytes(take(body)?)),
            kernel: u64::from_le_bytes(take(body)?),
            agent: u128::from_le_bytes(take(body)?),
            key: Key::read(body)?,
            element_size: Some(u32::from_le_bytes(take(body)?)).filter(|&size| size > 0)?,
            element_name: str::from_utf8(body).ok()?.to_owned(),
        })
    }
}

pub(super) fn seal(version: u16, body: &[u8]) -> Vec<u8> {
    let len = (FRONT + body.len() + CHECKSUM) as u16;
    let mut bytes = [&MAGIC[..], &version.to_le_bytes(), &len.to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Returns what lies between the front and the checksum.
fn unseal(bytes: &[u8]) -> Result<&[u8]> {
    let (given, begun) = (bytes.len(), bytes.len().min(MAGIC.len()));
    ensure!(
        bytes[..begun] == MAGIC[..begun],
        Handle,
        "the {given} bytes are foreign: they do not begin as a handle of onesided does"
    );
    ensure!(given >= FRONT + CHECKSUM, Handle, "the handle is truncated: it has {given} bytes");
    let [version, len] = [4, 6].map(|at| u16::from_le_bytes([bytes[at], bytes[at + 1]]));
    let len = usize::from(len);
    ensure!(given >= len, Handle, "the handle is truncated: it has {given} of its {len} bytes");
    ensure!(given == len, Handle, "the handle is corrupt: it has {given} bytes, and says {len}");
    let (checked, checksum) = bytes.split_at(given - CHECKSUM);
    ensure!(
        crc32fast::hash(checked).to_le_bytes() == checksum,
        Handle,
        "the handle is corrupt: its checksum does not match"
    );
    ensure!(
        version == VERSION,
        Handle,
        "the handle has version {version}, and this release reads version {VERSION}; upgrade onesided"
    );
    Ok(&checked[FRONT..])
}
