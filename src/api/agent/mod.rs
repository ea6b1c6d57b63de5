//! Memory that is opened by a handle, between processes that come and go.

mod exposed;
mod remote;
mod start;

pub use exposed::Exposed;
pub use remote::Remote;
pub use start::Agent;
