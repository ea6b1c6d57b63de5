//! The runtime's second client: regions that are opened by a handle, between processes that come and
//! go. It knows no rank and no group.
//!
//! An origin dials an owner, greets it with a handle's secret, and gets a line of its own. From then
//! on the transport carries all operations, and this only says who may reach what, and until when.
//!
//! An agent's metadata holds many handles. One is that of its *door*, an empty region whose holders may
//! send it notifications.

mod addresses;
mod client;
mod connecting;
mod contact;
mod dial;
mod ending;
mod exports;
mod flight;
mod greeting;
mod handle;
mod import;
mod imports;
mod inbox;
mod line;
mod listener;
mod message;
mod metadata;
mod outbox;
mod running;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use addresses::AddressMap;
pub(crate) use contact::Contact;
pub(crate) use flight::{Ends, Flight};
pub use handle::Access;
pub(crate) use handle::Handle;
pub(crate) use import::Import;
pub use inbox::Notification;
pub(crate) use message::checked_payload;
pub(crate) use metadata::Metadata;
pub(crate) use running::Running;
pub(crate) use source::Source;
