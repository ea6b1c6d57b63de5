//! The transport's second client: regions that are opened by a handle, between processes that come
//! and go. It knows no rank and no group.
//!
//! An origin calls an owner, greets it with a handle's secret, and gets a line of its own. Requests
//! go one way along a line and replies the other, so neither end can hold the other up for good.

mod call;
mod exports;
mod greeting;
mod handle;
mod hub;
mod imports;
mod listener;
mod message;
mod screen;
mod sockets;
#[cfg(test)]
mod tests;
mod visitor;

pub(crate) use call::Call;
pub(crate) use exports::{Export, FLAG_PAGE, revoked_flag};
pub use handle::Access;
pub(crate) use handle::Handle;
pub(crate) use hub::Hub;
pub(crate) use imports::Import;
pub(crate) use listener::Place;
pub(crate) use sockets::Sockets;
