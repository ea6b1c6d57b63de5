//! The engine that moves all windows' work along, and the ways to wait for it.

mod engine;
mod failures;
pub(crate) mod handover;
mod inquiry;
mod jam;
mod mailbox;
mod runtime;
mod thread;
mod wait;
mod windows;

pub(crate) use engine::Engine;
pub(crate) use inquiry::FINALIZE;
pub(crate) use mailbox::Mailbox;
pub(crate) use runtime::{IdleHook, Runtime};
pub use wait::Wait;
pub(crate) use wait::{Awaited, MEMBER_GRACE, Members};
pub(crate) use windows::{OpenWindow, RdmaSetup};
