//! The [`Network`](crate::network::Network) on UCP, and the only caller of `ucx-sys`.

mod callbacks;
mod context;
mod descriptors;
mod handles;
mod library;
mod sends;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use context::{Inventory, Needs, Transports};
pub(crate) use worker::Worker;
