//! The safe, typed API over [`raw`](crate::raw).
//!
//! These rules make it sound, whatever other threads and the safe code of other ranks do:
//!
//! 1. **Window memory holds [`Pod`](bytemuck::Pod) values**, because a peer may write any bytes.
//! 2. **A reference to window memory exists only under the owner's exclusive lock**, with the
//!    window borrowed mutably and not exposed, or while all ranks keep an array closed. Every
//!    other access goes through a raw pointer.
//! 3. **A buffer outlives its operation without help from a destructor that can be forgotten.**
//!    A borrowed one outlives a closure whose caller drains it; an owned one is leaked or kept until it is free.
//! 4. **Only success gives memory back.** After a timeout, a death or a call that the other ranks
//!    did not match, memory that a peer may still write is leaked, or no longer lent.

pub(crate) mod agent;
mod aim;
mod array;
mod atomic;
mod batch;
mod closing;
mod collective;
mod create;
mod element;
mod epoch;
mod fallible;
mod layout;
mod locked;
mod mailbox;
mod map;
mod memory;
mod operand;
mod ownership;
mod region;
mod release;
mod request;
mod scope;
mod transfer;
#[cfg(feature = "ndarray")]
mod views;
mod window;
mod world;

pub use array::{Array, Tile};
pub use batch::Batch;
pub use collective::Values;
pub use element::{Bool, Element, Integer, LongDouble, ValueIndex};
pub use epoch::Epoch;
pub use layout::{Layout, Place, View};
pub use locked::LockedWindow;
pub use mailbox::{Mailbox, Outbox, Sender};
pub use map::Map;
pub use memory::{Memory, Segment};
pub use operand::{Owned, Sink, Source};
pub use region::Region;
pub use request::Request;
pub use scope::Exposure;
pub use window::Window;
pub use world::{World, run};
