//! The owner's side of frames: applying accesses, granting locks and answering.

mod applier;
mod extent;
mod fragile;
mod origins;
mod queues;
mod replier;
#[cfg(test)]
mod tests;

pub(super) use extent::{Exposed, Extent, register};
pub(super) use origins::Origins;
pub(super) use queues::Queues;
