//! The owner's side of a window: applying accesses, granting locks and answering frames.

mod access;
mod contender;
mod exposure;
mod extent;
mod replier;
mod session;
#[cfg(test)]
mod tests;

pub(crate) use access::{apply, apply_block, apply_word};
pub(crate) use contender::Contender;
pub(crate) use exposure::Exposure;
pub(crate) use extent::Extent;
