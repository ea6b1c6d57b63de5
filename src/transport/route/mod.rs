//! The three routes to a region, and the ways around frames. They start work and never wait.

pub(super) mod bypass;
mod dispatch;
mod driver;
pub(crate) mod dynamic;
mod framed;
pub(super) mod lanes;
pub(crate) mod lease;
pub(crate) mod mapped;
pub(super) mod pace;
mod rdma;

pub(crate) use bypass::Bypass;
pub(super) use dispatch::AnyDriver;
pub(super) use driver::Driver;
