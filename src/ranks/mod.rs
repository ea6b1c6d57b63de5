//! A job's ranks as the transport's peers: where each runs, and the messages between them.

mod directory;
mod members;
mod set;
mod table;
mod topic;

pub(crate) use directory::Directory;
pub(crate) use members::Members;
pub(crate) use set::RankSet;
pub(crate) use table::{Host, Ranks, peer};
pub(crate) use topic::Topic;
