//! The first bytes each way on a connection. Their form is the same in every release.

use serde::{Deserialize, Serialize};

use super::handle::{Key, take};
use crate::error::{Error, error};
use crate::protocol::WIRE_VERSION;

const MAGIC: [u8; 8] = *b"onesided";

/// Why an owner does not open a region.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Refusal {
    Version = 1,
    OtherAgent,
    Revoked,
    Secret,
    Full,
}

impl Refusal {
    fn from_code(code: u8) -> Option<Self> {
        let all = [Self::Version, Self::OtherAgent, Self::Revoked, Self::Secret, Self::Full];
        all.into_iter().find(|&refusal| refusal as u8 == code)
    }

    pub fn error(self, owner: &str) -> Error {
        match self {
            Self::Version => {
                error!(Protocol, "{owner} speaks another wire version; run one release on both")
            }
            Self::OtherAgent => {
                error!(
                    PeerFailed,
                    "the handle is stale: {owner} has ended, and another has its port"
                )
            }
            Self::Revoked => error!(Revoked, "the handle is stale: {owner} has revoked its region"),
            Self::Secret => error!(Handle, "{owner} refused the handle's secret"),
            Self::Full => error!(Resource, "{owner} has no room for another peer or open region"),
        }
    }
}

/// What a caller says first. Until its key has been checked, nothing else is read.
#[derive(Debug, PartialEq)]
pub(super) struct Greeting {
    pub agent: u128,
    pub key: Key,
}

impl Greeting {
    pub const LEN: usize = 52;

    /// The version is in the host's byte order, as frames are, so hosts that differ are refused.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes =
            [&MAGIC[..], &WIRE_VERSION.to_ne_bytes(), &self.agent.to_le_bytes()].concat();
        self.key.write(&mut bytes);
        bytes
    }

    /// `None` if the caller is no agent.
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Result<Self, Refusal>> {
        let bytes = &mut bytes;
        take(bytes).filter(|magic| *magic == MAGIC)?;
        if u32::from_ne_bytes(take(bytes)?) != WIRE_VERSION {
            return Some(Err(Refusal::Version));
        }
        Some(Ok(Self { agent: u128::from_le_bytes(take(bytes)?), key: Key::read(bytes)? }))
    }
}

pub(super) const ANSWER_LEN: usize = MAGIC.len() + 1;

pub(super) fn write_answer(refusal: Option<Refusal>) -> Vec<u8> {
    [&MAGIC[..], &[refusal.map_or(0, |refusal| refusal as u8)]].concat()
}

/// `None` if it is no agent's.
pub(super) fn read_answer(bytes: &[u8]) -> Option<Result<(), Refusal>> {
    match bytes.strip_prefix(&MAGIC)? {
        [0] => Some(Ok(())),
        &[code] => Refusal::from_code(code).map(Err),
        _ => None,
    }
}
