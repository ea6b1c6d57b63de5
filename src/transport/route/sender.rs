//! What the channels of one engine share.

use super::posts::Posts;
use crate::config::{Completion, Settings};
use crate::transport::link::Outbox;

pub(in crate::transport) struct Sender {
    pub outbox: Outbox,
    pub posts: Posts,
    /// How `rdma` completes requests. It falls back for good once a worker flush is refused.
    pub(super) completion: Completion,
    /// The bytes that one channel may have in frames that its target has not confirmed.
    pub(super) budget: usize,
}

impl Sender {
    pub fn new(outbox: Outbox, settings: &Settings) -> Self {
        let (completion, budget) = (settings.completion, settings.in_flight);
        Self { outbox, posts: Posts::default(), completion, budget }
    }
}
