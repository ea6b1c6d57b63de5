//! One-sided communication (RMA) over UCX, modelled on MPI windows.
//!
//! The processes of a job, its *ranks*, expose memory in a [`Window`], then read, write and
//! combine into one another's without the owner taking part. Start the program with Open MPI's
//! `mpirun` or MPICH's `mpiexec`, or alone as a job of one rank. It links no MPI.
//!
//! ```
//! use onesided::Op;
//!
//! fn main() -> onesided::Result<()> {
//!     onesided::run(|world| {
//!         let counts = world.allocate::<u64>(256)?;
//!         let mine = vec![1; 256];
//!         counts.lock_all(|epoch| {
//!             epoch.accumulate(&mine, 0, 0, Op::Sum)?; // Returns at once.
//!             let old = epoch.fetch_add(1, 0, 7)?;
//!             assert!(old >= 1);
//!             let row = epoch.rget(vec![0; 16], 0, 0)?.wait()?; // The buffer comes back.
//!             assert!(row[7] >= 2);
//!             Ok(())
//!         })?;
//!         counts.free()
//!     })
//! }
//! ```
//!
//! | to | see |
//! |---|---|
//! | join a job, make windows | [`run`], [`World`], [`Config`] |
//! | share one index space | [`Array`], [`Distribution`] |
//! | send small items, keep a hash table | [`Mailbox`], [`Map`] |
//! | reduce, gather, exchange | [`World::allreduce`], [`World::alltoallv`] |
//! | keep a window open to threads and tasks | [`LockedWindow`] |
//! | open an epoch, reach local memory | [`Window`], [`Segment`] |
//! | put, get, accumulate, flush | [`Epoch`], [`Op`], [`Element`] |
//! | wait for one operation | [`Request`], [`Wait`] |
//! | move scattered elements | [`Layout`], [`Batch`] |
//! | reach processes that come and go, with no launcher | [`Agent`], [`Transfer`], [`Remote`] |
//!
//! # Safety
//!
//! Safe code cannot free or touch a buffer in flight, or hold a reference to memory that a peer
//! can write, whatever it or its peers' safe code drops, forgets, times out on or calls in the
//! wrong order. What needs the caller's word is `unsafe`. The network, and what peers do through
//! `unsafe` code or other languages, are trusted.

// The simulator compiles this crate with a machine of its own, on which unit tests do not run.
#![cfg(not(all(simulated, test)))]
// It has no use for all of the real one.
#![cfg_attr(simulated, allow(dead_code, unused_imports))]

#[cfg(simulated)]
#[macro_use]
#[path = "../tests/sim/machine/mod.rs"]
pub mod machine;
#[cfg(simulated)]
use machine::platform;

mod agent;
mod api;
mod bootstrap;
mod collective;
mod config;
mod data;
mod error;
mod health;
mod memory;
mod network;
#[cfg(not(simulated))]
mod platform;
mod profile;
mod protocol;
mod ranks;
#[doc(hidden)]
pub mod raw;
mod stats;
mod transport;
#[cfg(not(simulated))]
mod ucx;
mod wait;
mod window;

pub use api::agent::{Agent, Exposed, Remote};
pub use api::{
    Array, Batch, Bool, Element, Epoch, Exposure, Integer, Layout, LockedWindow, LongDouble,
    Mailbox, Map, Memory, Outbox, Owned, Place, Region, Request, Segment, Sender, Sink, Source,
    Tile, ValueIndex, Values, View, Window, World, run,
};
pub use config::{Completion, Config, Progress, Route, Settings, WaitMode};
pub use error::{Error, ErrorKind, Result};
#[doc(no_inline)]
pub use half::{bf16, f16};
#[doc(no_inline)]
pub use num_complex::Complex;
#[doc(inline)]
pub use raw::{
    Access, Assert, BlockRun, Blocks, Coordinates, Distribution, Hints, Info, Lengths, Lock,
    Notification, Op, Peer, Stats, Transfer, TransferStats, Wait,
};

/// Has `cargo test` compile the examples of the guide.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

/// And that of the README.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
