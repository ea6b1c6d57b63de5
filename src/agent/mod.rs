//! The runtime's second client: regions that are opened by a handle, between processes that come and
//! go. It knows no rank and no group.
//!
//! An origin dials an owner, greets it with a handle's secret, and gets a line of its own. From then
//! on the transport carries all operations, and this only says who may reach what, and until when.

mod client;
mod dial;
mod ending;
mod exports;
mod greeting;
mod handle;
mod import;
mod imports;
mod line;
mod listener;
mod message;
mod running;
#[cfg(test)]
mod tests;

pub use handle::Access;
pub(crate) use handle::Handle;
pub(crate) use import::Import;
pub(crate) use running::Running;
