//! A window: a group, a region on each of its ranks, and the epochs in which they may be used.
//!
//! [`WindowState`] holds it all. Each other file here adds one family of calls to it.

mod active;
mod admission;
mod agreed;
mod anytime;
mod backing;
mod close;
mod completion;
mod counters;
mod creation;
mod desertion;
mod dynamic;
mod epochs;
mod fence;
mod issue;
mod lookup;
mod memory;
mod observation;
mod offer;
mod part;
mod parts;
mod passive;
mod polling;
mod state;
mod targets;
mod unflushed;
mod words;

pub use anytime::SuspendedEpoch;
pub use backing::{Backing, Hints, Options};
pub use close::Close;
pub(crate) use counters::check_counter;
pub(crate) use creation::{create, terms_for};
pub use epochs::{Assert, OpenEpochs};
pub(crate) use part::Part;
pub use state::WindowState;
