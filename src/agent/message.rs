//! What agents say to each other along a line, besides frames. Each message is about one grant: the
//! use of one region by one origin, which chooses its number.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::greeting::Refusal;
use super::handle::Key;
use crate::error::{Result, ensure};
use crate::memory::Proof;
use crate::transport::{Engine, Peer, Subject};

/// Every line carries a message with so many bytes whole.
pub(super) const LONGEST_MESSAGE: usize = 8 << 10;
pub(super) const LONGEST_NAME: usize = 1 << 10;
pub(super) const LONGEST_PAYLOAD: usize = 16 << 20;
/// What a sender may spend before its first receipt. No inbox has less room.
pub(super) const FIRST_ALLOWANCE: u64 = 64 << 10;

/// What a notification takes of its sender's allowance, with about what it takes to keep one.
pub(super) fn cost_of(payload: &[u8]) -> u64 {
    payload.len() as u64 + 128
}

/// A copy of a payload that is not too long.
pub(crate) fn checked_payload(payload: &[u8]) -> Result<Vec<u8>> {
    let (len, most) = (payload.len(), LONGEST_PAYLOAD >> 20);
    ensure!(
        len <= LONGEST_PAYLOAD,
        Argument,
        "a notification has at most {most} MiB, not {len} bytes"
    );
    Ok(payload.to_vec())
}

/// How an origin is to reach a region. Frames can always be sent as well.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Way<'a> {
    Frames,
    /// Its file was sent ahead. An origin that may write counts its writes under this number.
    File(usize),
    /// The kernel may read it.
    Kernel(Proof),
    /// The descriptor has keys, and this is its owner's address on the network.
    Adapter(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message<'a> {
    /// The flags are the routes besides `framed` that the origin would take.
    Open {
        mapped: bool,
        rdma: bool,
        key: Key,
    },
    Granted {
        descriptor: &'a [u8],
        way: Way<'a>,
    },
    Refused(Refusal),
    Revoked,
    /// Nothing of the origin's is under way, or will be.
    Close,
    /// The first from the holder of a door.
    Hello {
        name: &'a str,
    },
    /// The pieces of two notifications are never interleaved.
    Notify {
        #[serde(serialize_with = "as_bytes")]
        piece: &'a [u8],
        is_last: bool,
    },
    /// How many notifications are in the inbox or have been, and the running cost below which another
    /// may begin.
    Receipt {
        arrived: u64,
        allowed: u64,
    },
}

/// The same as a sequence gives, without a call for each byte.
fn as_bytes<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> Message<'a> {
    /// It leaves once the caller has let go of its locks.
    pub fn send(self, grant: u32, to: &Arc<Peer>, transport: &Engine) {
        transport.send(to, Subject { topic: grant, tag: 0 }, &self.to_bytes());
    }

    pub fn to_bytes(self) -> Vec<u8> {
        postcard::to_allocvec(&self).expect("a message is plain data")
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
        rest.is_empty().then_some(message)
    }
}
