//! The engine that moves all windows' work along, and the ways to wait for it.

mod bell;
mod engine;
mod failures;
pub(crate) mod handover;
mod inquiry;
mod jam;
mod mailbox;
mod nap;
mod runtime;
mod thread;
mod wait;
mod windows;

pub(crate) use bell::Bell;
pub(crate) use engine::Engine;
pub(crate) use inquiry::FINALIZE;
pub(crate) use mailbox::Mailbox;
pub(crate) use runtime::{IdleHook, Runtime};
pub use wait::Wait;
pub(crate) use wait::{Awaited, MEMBER_GRACE, Members};
pub(crate) use windows::{OpenWindow, RdmaSetup};

/// A lock for the hot paths, which nobody holds across a wait. Releasing it is a plain store, where
/// a lock that can park threads needs an atomic operation.
pub(crate) type QuickMutex<T> = parking_lot::lock_api::Mutex<RawQuickMutex, T>;
pub(crate) type QuickGuard<'a, T> = parking_lot::lock_api::MutexGuard<'a, RawQuickMutex, T>;
type RawQuickMutex = spin::mutex::SpinMutex<(), spin::relax::Yield>;

fn timespec(length: std::time::Duration) -> libc::timespec {
    libc::timespec { tv_sec: length.as_secs() as _, tv_nsec: length.subsec_nanos() as _ }
}
