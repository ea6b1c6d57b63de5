//! The three ways to a target. They start work and never wait.

mod channel;
mod framed;
mod losses;
pub(crate) mod mapped;
mod operation;
mod peer;
mod rdma;
mod transfer;

pub(crate) use channel::{Channel, ChannelId, Network};
pub(crate) use losses::Losses;
pub use losses::Mark;
pub use operation::Buffer;
pub(crate) use operation::{Block, Operation};
pub(crate) use peer::{Gate, Peer};
pub(crate) use rdma::{Atomics, Keys};
pub(crate) use transfer::Transfer;
