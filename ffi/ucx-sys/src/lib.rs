//! Bindings to the part of [UCX](https://openucx.org)'s UCP layer that `onesided` uses.
//!
//! Nothing is linked. [`load`] opens the library at run time, because a host MPI may bring its own
//! UCX, and two copies in one process crash.

mod hooks;
mod imports;
mod load;
mod signals;
mod traps;

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/ucp.rs"));
}

pub use bindings::*;
#[doc(hidden)]
pub use hooks::{Unmapped, share_memory_hooks};
#[doc(hidden)]
pub use imports::redirect;
#[doc(hidden)]
pub use load::fall_back_on;
pub use load::{Loaded, OLDEST_VERSION, WorkerFlushNb, load};
