//! What agents say to each other along a line, besides frames. Each message is about one grant: the
//! use of one region by one origin, which chooses its number.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::greeting::Refusal;
use super::handle::Key;
use crate::memory::Proof;
use crate::transport::{Engine, Peer, Subject};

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
