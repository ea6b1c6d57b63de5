//! All that the runtime asks of a network and a clock. UCX is one implementation, and the
//! simulator in `tests/sim` is the other.

use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use crate::error::{Error, Result};

/// The caller's name for the far end of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PeerId(pub u32);

impl fmt::Display for PeerId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Where a socket listens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SocketPlace {
    Network(SocketAddr),
    /// Under this name, for the processes of one host.
    Host(u128),
}

/// A change in a socket's state. With any, it may have room to send.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub readable: bool,
    /// The far end has gone, though what it sent may yet be read.
    pub ending: bool,
}

/// An operation on one remote word. Each also fetches the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    Add,
    And,
    Or,
    Xor,
    Swap,
    /// The operand is the expected value; the reply buffer holds the new one going in.
    CompareSwap,
}

/// One operation on an endpoint. None is ordered with any other.
///
/// `registered` holds the local buffer, if that is known, which spares the network a look-up.
pub(crate) enum Post<'a, Key, Registration> {
    /// One message, whose header has from 1 to 72 bytes. Finishing does not mean that it arrived.
    Send { header: &'a [u8], payload: *const u8, len: usize },
    /// Finishing means that the source may be reused; only a flush makes the data visible.
    Put { from: *const u8, len: usize, to: u64, key: &'a Key, registered: Option<&'a Registration> },
    /// Finishing means that the data has arrived.
    Get { into: *mut u8, len: usize, from: u64, key: &'a Key, registered: Option<&'a Registration> },
    /// On an aligned word of `width` bytes, 4 or 8. The old value goes to `reply`.
    Atomic { op: Atomic, width: usize, operand: *const u8, reply: *mut u8, at: u64, key: &'a Key },
    /// Finishes once earlier puts are visible and earlier gets have arrived. It does not
    /// acknowledge messages.
    Flush,
}

/// How the posting of an operation ended.
#[derive(Debug)]
#[must_use]
pub(crate) enum Posted {
    /// Finished at once; no event follows.
    Done,
    /// [`Event::Completed`] follows, unless the peer dies.
    Pending,
    /// Not started; no event follows.
    Failed(Error),
}

/// What [`Network::poll`] has found.
#[derive(Debug)]
pub(crate) enum Event {
    /// An operation that was [`Posted::Pending`] has finished.
    Completed { token: u64, status: Result<()> },
    /// The connection to `peer` is lost.
    Failed { peer: PeerId, cause: Error },
}

/// What a network can do.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// Whether puts and gets can be served without the target's CPU.
    pub native_rma: bool,
    /// Whether work that arrives can end a sleep. If not, a sleeper has to look for it.
    pub events: bool,
    /// Whether [`Atomic::And`], [`Atomic::Or`] and [`Atomic::Xor`] may be posted.
    pub bitwise_atomics: bool,
    /// Whether senders on this host share one queue into this process, which a death can jam.
    pub shared_queue: bool,
    /// The bytes of header and payload worth sending as one message. Longer ones work too.
    pub max_message: usize,
}

/// One process's access to the network. Its user holds one lock around every call, but endpoints,
/// keys and registrations may be dropped on any thread, in any order, without it.
///
/// Errors name no peer, since only the caller knows what to call it.
pub(crate) trait Network: Send {
    /// A connection to one peer.
    type Endpoint;
    /// Access to a peer's registered memory. It must outlive the operations that use it.
    type RemoteKey;
    /// Memory that peers can reach until this is dropped. Its bytes are what they
    /// [unpack](Self::unpack), and are empty for no memory.
    type Registration: AsRef<[u8]>;

    fn now() -> Instant;

    fn abilities(&self) -> Abilities;

    /// Starts connecting. Losing the connection later is an [`Event::Failed`] that names `peer`.
    fn connect(&self, address: &[u8], peer: PeerId) -> Result<Self::Endpoint>;

    /// # Safety
    /// The range stays mapped for as long as the registration lives.
    unsafe fn register(&self, base: *mut u8, len: usize) -> Result<Self::Registration>;

    /// As [`Self::register`], for a range that peers only read, and that may not be writable at all.
    ///
    /// # Safety
    /// As there.
    unsafe fn register_read_only(&self, base: *mut u8, len: usize) -> Result<Self::Registration> {
        // SAFETY: the caller keeps the range mapped while the registration lives.
        unsafe { self.register(base, len) }
    }

    /// Takes in a registration of the endpoint's peer.
    fn unpack(&self, endpoint: &Self::Endpoint, key: &[u8]) -> Result<Self::RemoteKey>;

    /// Starts an operation, whose completion will carry `token`.
    ///
    /// # Safety
    /// The endpoint and the key come from this network. The key and every local buffer, a header
    /// too, stay valid until completion. The key covers the remote range, which nobody may check.
    unsafe fn post(
        &self,
        endpoint: &Self::Endpoint,
        post: Post<Self::RemoteKey, Self::Registration>,
        token: u64,
    ) -> Posted;

    /// Flushes every endpoint. `None` where the call is missing or refused.
    ///
    /// Fewer than 255 may be pending. Success says nothing about operations that failed.
    fn flush_all(&self, token: u64) -> Option<Posted>;

    /// Drives the network once, and says whether anything happened.
    ///
    /// `receive` gets each message's header and payload, unaligned. It may post, and must not poll.
    fn poll(&self, receive: &mut dyn FnMut(&[u8], &[u8])) -> bool;

    fn next_event(&self) -> Option<Event>;

    /// Has new work end the next sleep on the process's bell. False if there is work already.
    fn arm(&self) -> bool;

    /// Sends this process an echo through each of its shared queues, behind all that is in them.
    fn send_echo(&self) -> Result<()>;

    /// Whether [`Self::poll`] has yet to see some echo.
    fn awaits_echo(&self) -> bool;
}
