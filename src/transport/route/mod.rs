//! The three ways to a region. They start work and never wait.

mod dispatch;
mod driver;
mod framed;
pub(crate) mod kernel_copy;
#[cfg(not(simulated))]
pub(crate) mod long_copy;
pub(crate) mod mapped;
mod posts;
mod rdma;
mod sender;
mod staging;

pub(super) use dispatch::AnyDriver;
pub(super) use driver::Driver;
pub(super) use sender::Sender;
