//! Bindings to the part of [UCX](https://openucx.org)'s UCP layer that `onesided` uses.
//!
//! Nothing is linked. [`load`] opens the library at run time, because a host MPI may bring its own
//! UCX, and two copies in one process crash.

mod hooks;
mod imports;
mod load;
mod loaded;
mod signals;
mod traps;

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/ucp.rs"));
}

pub use bindings::*;
pub use load::{Loaded, OLDEST_VERSION, WorkerFlushNb, load};
#[doc(hidden)]
pub use {
    hooks::{Unmapped, share_memory_hooks},
    imports::{redirect, redirect_everywhere},
    load::fall_back_on,
    loaded::{each_library, file_of},
};
