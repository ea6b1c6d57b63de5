//! Moves bytes between this process and its peers. It knows no window and no rank.
//!
//! A client adds peers to an [`Engine`], exposes a [`Region`] of its memory, and sends that region's
//! [`Descriptor`] to others by any means. They open it as a [`RemoteRegion`], and issue operations
//! through its [`Channel`]. Nothing here ever waits.

mod apply;
mod census;
mod channel;
mod channels;
mod control;
mod descriptor;
mod engine;
mod link;
mod lock_attempt;
mod losses;
mod mailbox;
mod messages;
mod operation;
mod peers;
mod region;
mod regions;
mod remote;
mod route;
mod schedule;
mod stripes;
mod table;
mod target;
mod terms;

pub(crate) use census::{Fact, RegionName, Relation};
pub(crate) use channel::{Channel, Issued};
pub(crate) use control::ControlBlock;
pub(crate) use descriptor::Descriptor;
pub(crate) use engine::{Engine, Local, News, Rest};
pub(crate) use link::{Line, Position, Socket};
pub(crate) use lock_attempt::{CpuAttempt, LockWaits};
pub use losses::Mark;
pub(crate) use losses::{LossClock, Losses};
pub(crate) use mailbox::{Correspondent, Stamp};
pub(crate) use messages::{Message, Subject};
pub(crate) use operation::{ListOperation, Operation, PlainOperation};
pub(crate) use peers::{Contact, Roster};
pub(crate) use region::{Contents, Region};
pub(crate) use remote::RemoteRegion;
#[cfg(not(simulated))]
pub(crate) use route::long_copy;
pub(crate) use route::{kernel_copy, mapped};
pub(crate) use terms::{Access, Atomics, Distance, Site, Terms};
