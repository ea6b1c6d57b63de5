//! Driving the transport from any number of threads, and the ways to wait for it.

mod alarms;
mod awaited;
mod client;
mod future;
mod handover;
mod job;
mod lending;
mod runtime;
mod saver;
mod service;
mod stats;
mod thread;
mod waiting;

pub use self::awaited::Wait;
pub(crate) use self::awaited::{Awaited, Scope};
pub(crate) use self::client::{Client, LongWait};
pub(crate) use self::future::{Polling, Sleeper, Sleepers};
pub(crate) use self::job::{Core, Job};
pub(crate) use self::runtime::IdleHook;

/// A rank's runtime, unless another client is named.
pub(crate) type Runtime<C = Job> = runtime::Runtime<C>;
