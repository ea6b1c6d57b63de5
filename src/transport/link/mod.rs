//! Ordered messages between peers: through a shared ring on one host, else over the network.

mod bulk;
mod inbox;
mod limits;
mod line;
mod outbox;
mod packet;
mod ring;

pub(super) use inbox::Inbox;
pub(super) use limits::Limits;
pub(crate) use line::{Line, Socket};
pub(super) use outbox::Outbox;
pub(crate) use outbox::Position;
pub(super) use packet::{Address, Packet};
