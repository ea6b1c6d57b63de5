//! The one place where routes are told apart.

use std::sync::Arc;

use super::bypass::{LongCopy, Share};
use super::driver::{Driver, OnRefusal};
use super::dynamic::Dynamic;
use super::framed::Frames;
use super::mapped::Backlog;
use super::rdma::Rdma;
use crate::config::Route;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Lock;
use crate::protocol::{Control, Ticket};
use crate::transport::descriptor::Descriptor;
use crate::transport::link::Address;
use crate::transport::link::Link;
use crate::transport::link::posts::Finished;
use crate::transport::lock_attempt::LockWaits;
use crate::transport::operation::{ListOperation, Operation, PlainOperation};
use crate::transport::remote::RemoteRegion;
use crate::transport::schedule::Need;
use crate::transport::terms::Access;

/// An enum, where a trait object would cost a small put a fifth of its time.
pub(in crate::transport) enum AnyDriver {
    Mapped(Box<Backlog>),
    Framed(Box<Frames>),
    Dynamic(Box<Dynamic>),
    Rdma(Box<Rdma>),
}

impl AnyDriver {
    pub fn new(remote: &Arc<RemoteRegion>, descriptor: &Descriptor, link: &Link) -> Self {
        let to = Address { region: descriptor.region(), channel: remote.channel };
        // Where any pair uses the network's atomics, a mapped one must too.
        match if remote.terms.network_atomics { Route::Rdma } else { remote.route() } {
            Route::Rdma => Self::Rdma(Box::new(Rdma::new(to, remote, descriptor, link))),
            _ if remote.has(Access::DIRECT) => Self::Mapped(Box::new(Backlog::new(remote.clone()))),
            _ if remote.has(Access::ATTACHED) => {
                Self::Dynamic(Box::new(Dynamic::new(Frames::new(to, link), remote.clone())))
            }
            _ => Self::Framed(Box::new(Frames::new(to, link))),
        }
    }

    /// A quick way to see that it needs nothing. False proves nothing.
    #[inline(always)]
    pub fn is_plainly_idle(&self) -> bool {
        match self {
            Self::Framed(frames) => frames.is_idle(),
            Self::Dynamic(dynamic) => dynamic.is_idle(),
            _ => false,
        }
    }

    /// Adds a small operation to a message that is gathering, if that takes nothing else.
    #[inline(always)]
    pub fn top_up(&mut self, operation: &PlainOperation) -> bool {
        let frames = match self {
            Self::Framed(frames) => frames,
            Self::Dynamic(dynamic) => &mut dynamic.frames,
            _ => return false,
        };
        frames.top_up(operation)
    }
}

macro_rules! forward {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {$(
        #[inline(always)]
        fn $name($this: $receiver $(, $argument: $type)*) -> $output {
            match $this {
                Self::Mapped(driver) => driver.$name($($argument),*),
                Self::Framed(driver) => driver.$name($($argument),*),
                Self::Dynamic(driver) => driver.$name($($argument),*),
                Self::Rdma(driver) => driver.$name($($argument),*),
            }
        }
    )*};
}

impl Driver for AnyDriver {
    forward! {
        fn last(self: &Self) -> Ticket;
        fn has_room(self: &Self) -> bool;
        fn need(self: &Self, link: &Link) -> Need;
        fn issue(self: &mut Self, operation: &Operation, requested: bool, link: &mut Link) -> Option<Ticket>;
        fn gather(self: &mut Self, operation: &PlainOperation, link: &mut Link) -> bool;
        fn gather_list(self: &mut Self, operation: &ListOperation, link: &mut Link) -> Option<Ticket>;
        fn clear_way(self: &mut Self, operation: &Operation, only_alone: bool, link: &mut Link) -> bool;
        fn control(self: &mut Self, control: Control, link: &mut Link) -> Ticket;
        fn stop(self: &mut Self, ticket: Ticket, link: &mut Link) -> bool;
        fn step(self: &mut Self, link: &mut Link) -> bool;
        fn flush(self: &mut Self, ticket: Ticket, depth: Depth, link: &mut Link) -> bool;
        fn resume(self: &mut Self, link: &mut Link) -> ();
        fn issue_copy(self: &mut Self, copy: LongCopy, link: &mut Link) -> Ticket;
        fn take_share(self: &mut Self) -> Option<Box<Share>>;
        fn return_share(self: &mut Self, is_copied: bool, link: &mut Link) -> ();
        fn is_released_early(self: &Self, ticket: Ticket) -> Option<bool>;
        fn is_fetching(self: &Self) -> bool;
        fn has_reached(self: &Self, ticket: Ticket, depth: Depth, link: &Link) -> bool;
        fn holds_buffers(self: &Self, link: &Link) -> bool;
        fn unfinished(self: &Self) -> u64;
        fn lock(self: &Self) -> Option<(Lock, bool)>;
        fn lock_waits(self: &Self) -> LockWaits;
        fn receive(self: &mut Self, header: Header, records: Reader, refused: OnRefusal) -> Result<(), Malformed>;
        fn finish_post(self: &mut Self, finished: Finished) -> ();
        fn abandon(self: &mut Self, link: &mut Link) -> [Ticket; 2];
    }
}
