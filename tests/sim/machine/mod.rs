//! A simulated cluster: many ranks of the real runtime in one process, on virtual time, from a seed.

/// What the runtime prints goes into the trace, and is kept as its process's last words.
macro_rules! eprint {
    ($($text:tt)*) => { $crate::machine::platform::print(format_args!($($text)*)) };
}

macro_rules! eprintln {
    ($($text:tt)*) => { eprint!("{}\n", format_args!($($text)*)) };
}

mod cluster;
mod crash;
mod fabric;
mod heap;
mod job;
mod operation;
#[path = "../platform/mod.rs"]
pub(crate) mod platform;
mod process;
mod program;
mod scheduler;
mod sockets;
mod trace;

pub use cluster::{Adapter, Blow, Cluster, Fault, Host, Noise};
pub use fabric::Counts;
pub use job::{Ending, Outcome};
pub use program::{
    align, announce, at_once, block_on, compute, counts, has_printed, is_alive, memory, note, now,
    printed, reset_counts, rest, threads, until, was_cut, was_stopped,
};
pub use scheduler::expect_silences;
