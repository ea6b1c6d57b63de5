//! The untyped, thread-safe layer under the safe API, for this project's own language bindings.
//!
//! It counts in bytes, follows MPI's rules, and is not covered by the promise of stability.

#![expect(clippy::len_without_is_empty, reason = "it has only what the bindings call")]

mod agent;
mod array;
mod batch;
mod call;
mod collectives;
mod emulation;
mod ending;
mod fetching;
mod issue;
mod mailbox;
mod map;
mod operations;
mod overlap;
mod reach;
mod request;
mod staged;
mod startup;
mod watching;
mod window;
mod world;

pub use agent::{
    Access, Agent, BlockRun, Blocks, Exposed, Notification, Peer, Remote, Transfer, TransferStats,
};
pub(crate) use array::PerAxis;
pub use array::{Array, Coordinates, Distribution, Fetch, Partition};
pub use batch::{Batch, Lengths};
pub use call::{Call, Target};
pub use mailbox::{Handler, Mailbox, Outbox};
pub use map::{Answers, Map, Sizes, Write};
pub use operations::Targets;
pub use request::Request;
pub use window::Window;
pub use world::{Info, Memory, World};

pub use crate::bootstrap::Allgather;
pub use crate::config::{Completion, Config, Progress, Route, Settings, WaitMode};
pub use crate::data::{Buffer, Element, ElementType, Layout, Op, Shape};
pub use crate::health::{ForeignCall, Role};
pub use crate::memory::Heap;
pub use crate::profile::format as profile;
pub use crate::protocol::Action;
pub use crate::protocol::lock::Lock;
pub use crate::stats::Stats;
pub use crate::wait::Wait;
pub use crate::window::{
    Assert, Backing, Close, Hints, OpenEpochs, Options, SuspendedEpoch, WindowState,
};

/// How many notification counters each rank has in each window.
pub const NOTIFY_COUNTERS: usize = crate::transport::ControlBlock::NOTIFY_COUNTERS;
