//! The owner's side of frames: applying accesses, granting locks and answering.

mod applier;
mod extent;
mod origins;
mod queues;
mod replier;
#[cfg(test)]
mod tests;

pub(super) use applier::Exposed;
pub(super) use extent::{Extent, register};
pub(super) use origins::Origins;
