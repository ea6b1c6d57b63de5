//! The protocols among simulated peers, with completions that are reordered or fail.

mod barrier;
mod chain;
mod completion;
pub(crate) mod frames;
mod lock;
