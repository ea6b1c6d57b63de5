//! The names of `src/platform`, for the simulated machine.

mod memory;
#[path = "../../../src/platform/nap.rs"]
mod nap;
mod net;
mod sealed;
mod socket;
mod sync;
mod threads;
mod timer;

pub(crate) use self::memory::{Allocation, Arena, Doorbell, Identity, Mapping, Neighbour, View};
pub(crate) use self::nap::Nap;
pub(crate) use self::net::{
    Bell, Endpoint, Inventory, Needs, Net, Registration, RemoteKey, Transports,
};
pub(crate) use self::sealed::{ForeignMemory, SealedFile, Token, copy_fragile, is_fragile};
pub(crate) use self::socket::{PassedFile, Poller, Socket, link_scopes};
pub(crate) use self::sync::{AtomicWord, Mutex, QuickGuard, QuickMutex, blocking};
pub(crate) use self::threads::{
    JoinHandle, ThreadId, exit, print, processors, random, sleep, spawn_progress_thread, spin,
    thread_id, yield_now,
};
pub(crate) use crate::memory::{FileRange, LINE};
use crate::network::Network;

pub(crate) fn now() -> std::time::Instant {
    Net::now()
}
