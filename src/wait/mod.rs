//! Sharing the transport among threads, and the ways to wait for it.

mod awaited;
mod core;
mod future;
mod handover;
mod runtime;
mod service;
mod stall;
mod stats;
mod switchboard;
mod thread;
mod waiting;
mod wakers;

pub use self::awaited::Wait;
pub(crate) use self::awaited::{Awaited, Scope};
pub(crate) use self::core::Core;
pub(crate) use self::future::Polling;
pub(crate) use self::runtime::{IdleHook, Runtime};
pub(crate) use self::switchboard::Switchboard;
