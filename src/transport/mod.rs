//! Moves bytes between this process and its peers. It knows no window and no handle.
//!
//! A client adds peers to an [`Engine`], exposes a [`Region`] of its memory, and sends that region's
//! [`Descriptor`] to others by any means. They open it as an [`OpenRegion`], and
//! [issue](Engine::issue) operations on that. Nothing here ever waits for a peer.

mod apply;
mod attached;
mod census;
mod channel;
mod channels;
mod control;
mod descriptor;
mod engine;
mod link;
pub(crate) mod listing;
mod lock_attempt;
mod losses;
mod mailbox;
mod news;
mod operation;
mod peer;
mod region;
mod remote;
mod roster;
mod route;
mod schedule;
mod stripes;
mod table;
mod target;
mod terms;
mod trials;
mod worker;

pub(crate) use census::{Fact, RegionName, Relation};
pub(crate) use channel::{Channel, Issued};
pub(crate) use control::ControlBlock;
pub(crate) use descriptor::Descriptor;
pub(crate) use engine::{DRAINING, Engine, FIRST_CLIENT_TOKEN, Local, OpenRegion, Rest};
pub(crate) use link::{Position, RingLine, StreamLine};
pub(crate) use lock_attempt::{CpuAttempt, LockWaits};
pub(crate) use losses::{LossClock, Losses, Mark};
pub(crate) use mailbox::{Mail, Message, Stamp, Subject};
pub(crate) use news::News;
pub(crate) use operation::{ListOperation, Operation, PlainOperation};
pub(crate) use peer::{Peer, Role};
pub(crate) use region::{Contents, Region, Served};
pub(crate) use remote::RemoteRegion;
pub(crate) use roster::Roster;
pub(crate) use route::{Bypass, dynamic, lease, mapped};
pub(crate) use terms::{Access, Atomics, Distance, Site, Terms};
