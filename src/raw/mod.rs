//! The untyped, thread-safe layer under the safe API, for this project's own language bindings.
//!
//! It counts in bytes, follows MPI's rules, and is not covered by the promise of stability.

mod agreement;
mod array;
mod backing;
mod batch;
mod call;
mod collectives;
mod creation;
mod ending;
mod operations;
mod request;
mod routing;
mod staged;
mod startup;
mod window;
mod world;

pub use array::{Array, Coordinates, Distribution, Fetch, Partition};
pub use backing::{Backing, Hints, Options};
pub use batch::Batch;
pub use call::{Call, Target};
pub use request::Request;
pub use window::Window;
pub use world::{Allgather, Info, Memory, World};

pub use crate::config::{Completion, Config, Progress, Route, Settings, WaitMode};
pub use crate::data::{Element, ElementType, Layout, Op, Shape};
pub use crate::progress::Wait;
pub use crate::protocol::lock::Lock;
pub use crate::route::{Buffer, Mark};
pub use crate::stats::Stats;
pub use crate::sync::{Assert, OpenEpochs, Shelf, Synchronizer};

/// How many notification counters each rank has in each window.
pub const NOTIFY_COUNTERS: usize = crate::memory::ControlBlock::NOTIFY_COUNTERS;
