//! The one place where routes are told apart.

use std::sync::Arc;

use super::driver::{Driver, OnRefusal};
use super::framed::Frames;
use super::mapped::Backlog;
use super::posts::Finished;
use super::rdma::Rdma;
use super::sender::Sender;
use crate::config::Route;
use crate::error::Result;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Lock;
use crate::protocol::{Control, Ticket};
use crate::transport::descriptor::Descriptor;
use crate::transport::link::Address;
use crate::transport::lock_attempt::LockWaits;
use crate::transport::operation::{ListOperation, Operation, PlainOperation};
use crate::transport::remote::RemoteRegion;
use crate::transport::schedule::Need;

/// An enum, where a trait object would cost a small put a fifth of its time.
pub(in crate::transport) enum AnyDriver {
    Mapped(Box<Backlog>),
    Framed(Box<Frames>),
    Rdma(Box<Rdma>),
}

impl AnyDriver {
    pub fn new(
        remote: &Arc<RemoteRegion>,
        descriptor: &Descriptor,
        sender: &mut Sender,
    ) -> Result<Self> {
        let to =
            Address { peer: remote.peer, region: descriptor.region(), channel: remote.channel };
        // Where any pair uses the network's atomics, a mapped one must too.
        Ok(match if remote.terms.network_atomics { Route::Rdma } else { remote.route() } {
            Route::Mapped => Self::Mapped(Box::new(Backlog::new(remote.clone()))),
            Route::Framed => Self::Framed(Box::new(Frames::new(to, sender))),
            Route::Rdma => Self::Rdma(Box::new(Rdma::connect(to, remote, descriptor, sender)?)),
        })
    }
}

macro_rules! forward {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {$(
        #[inline(always)]
        fn $name($this: $receiver $(, $argument: $type)*) -> $output {
            match $this {
                Self::Mapped(driver) => driver.$name($($argument),*),
                Self::Framed(driver) => driver.$name($($argument),*),
                Self::Rdma(driver) => driver.$name($($argument),*),
            }
        }
    )*};
}

impl Driver for AnyDriver {
    forward! {
        fn last(self: &Self) -> Ticket;
        fn has_room(self: &Self) -> bool;
        fn need(self: &Self, sender: &Sender) -> Need;
        fn issue(self: &mut Self, operation: &Operation, requested: bool, sender: &mut Sender) -> Option<Ticket>;
        fn gather(self: &mut Self, operation: &PlainOperation, sender: &mut Sender) -> bool;
        fn gather_list(self: &mut Self, operation: &ListOperation, sender: &mut Sender) -> Option<Ticket>;
        fn clear_way(self: &mut Self, operation: &Operation, sender: &mut Sender) -> bool;
        fn control(self: &mut Self, control: Control, sender: &mut Sender) -> Ticket;
        fn step(self: &mut Self, sender: &mut Sender) -> bool;
        fn flush(self: &mut Self, ticket: Ticket, depth: Depth, sender: &mut Sender) -> bool;
        fn flush_request(self: &mut Self, ticket: Ticket, sender: &mut Sender) -> bool;
        fn is_fetching(self: &Self) -> bool;
        fn is_settled(self: &Self, depth: Depth, sender: &Sender) -> bool;
        fn holds_buffers(self: &Self, peer_is_gone: bool, sender: &Sender) -> bool;
        fn unfinished(self: &Self) -> u64;
        fn lock(self: &Self) -> Option<(Lock, bool)>;
        fn lock_waits(self: &Self) -> LockWaits;
        fn receive(self: &mut Self, header: Header, records: Reader, refused: OnRefusal) -> Result<(), Malformed>;
        fn finish_post(self: &mut Self, finished: Finished) -> ();
        fn abandon(self: &mut Self, sender: &mut Sender) -> Ticket;
    }
}
