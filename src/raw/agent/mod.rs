//! An agent: a runtime without ranks, whose peers are whoever has a handle or its metadata.

mod blocks;
mod exposed;
mod notifications;
mod peer;
mod plan;
mod remote;
mod startup;
mod transfer;

pub use blocks::{BlockRun, Blocks};
pub use exposed::Exposed;
pub use peer::Peer;
pub use remote::Remote;
pub use startup::Agent;
pub use transfer::{Transfer, TransferStats};

pub use crate::agent::{Access, Notification};
