//! Ordered messages between two peers, and what carries them.

mod bulk;
mod carrier;
mod messages;
mod neighbour;
mod outgoing;
mod packet;
pub(super) mod posts;
mod ring;
mod ring_line;
pub(super) mod staging;
mod stream_line;

pub(crate) use carrier::Carrier;
pub(super) use carrier::{Alert, Batch, Limits};
pub(super) use messages::ActiveMessages;
pub(super) use neighbour::NeighbourRings;
pub(super) use outgoing::{Link, Shared};
pub(crate) use packet::Position;
pub(super) use packet::{Address, Envelope, Packet};
pub(super) use ring::size_for as ring_size_for;
pub(crate) use ring_line::RingLine;
pub(crate) use stream_line::StreamLine;
