//! Owning wrappers around UCP, and the only caller of `ucx-sys`.
//!
//! A [`Worker`] and its [`Endpoint`]s are not thread-safe: their user holds one lock around every
//! call on them. Everything here may be *dropped* on any thread, in any order, without that lock.

mod context;
mod descriptors;
mod echo;
mod endpoint;
mod imports;
mod inbox;
mod library;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use context::{Needs, Registration, Survey, Transports};
pub(crate) use echo::EchoSender;
pub(crate) use endpoint::{Atomic, Endpoint, RemoteKey};
pub(crate) use inbox::{Event, Posted};
pub(crate) use worker::Worker;
