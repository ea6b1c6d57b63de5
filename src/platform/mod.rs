//! The machine under the runtime: the network, the clock, threads and shared memory.
//!
//! The layers above reach them only through the names here. The simulator in `tests/sim` supplies
//! the same names in place of this module, and so runs those layers unchanged.

mod bell;
mod nap;
mod socket;
mod system;
mod timer;

use std::time::Instant;

pub(crate) use std::hint::spin_loop as spin;
pub(crate) use std::thread::{JoinHandle, ThreadId, sleep, yield_now};

pub(crate) use parking_lot::Mutex;

pub(crate) use self::bell::Bell;
pub(crate) use self::nap::Nap;
pub(crate) use self::socket::{PassedFile, Poller, Socket, link_scopes};
pub(crate) use self::system::{exit, processors, random, spawn_progress_thread};
pub(crate) use crate::memory::{
    Allocation, Arena, Doorbell, FileRange, ForeignMemory, Identity, LINE, Mapping, Neighbour,
    SealedFile, Token, View, copy_fragile, is_fragile,
};
use crate::network::Network;
pub(crate) use crate::ucx::{Inventory, Needs, Transports, Worker as Net};

/// A mutex to sleep on, with its condition variable.
pub(crate) mod blocking {
    pub(crate) use std::sync::{Condvar, Mutex};
}

pub(crate) type Endpoint = <Net as Network>::Endpoint;
pub(crate) type RemoteKey = <Net as Network>::RemoteKey;
pub(crate) type Registration = <Net as Network>::Registration;

/// A word that other processes, or an adapter, may touch too.
pub(crate) type AtomicWord = std::sync::atomic::AtomicU64;

/// A lock for the hot paths, which nobody holds across a wait. Releasing it is a plain store, where
/// a lock that can park threads needs an atomic operation.
pub(crate) type QuickMutex<T> = parking_lot::lock_api::Mutex<RawQuickMutex, T>;
pub(crate) type QuickGuard<'a, T> = parking_lot::lock_api::MutexGuard<'a, RawQuickMutex, T>;
type RawQuickMutex = ::spin::mutex::SpinMutex<(), ::spin::relax::Yield>;

#[inline]
pub(crate) fn now() -> Instant {
    Net::now()
}

pub(crate) fn thread_id() -> ThreadId {
    std::thread::current().id()
}
