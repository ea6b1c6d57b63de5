//! An agent: a runtime without ranks, whose peers are whoever has a handle.

mod exposed;
mod remote;
mod startup;

pub use exposed::Exposed;
pub use remote::Remote;
pub use startup::Agent;

pub use crate::agent::Access;
