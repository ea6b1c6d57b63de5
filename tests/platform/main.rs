//! The runtime among real processes: launchers, hosts, failures and limits.
//!
//! The tests marked `ignore` are slow or need a device; make/platform.mk has a target for each.

mod children;
mod cluster;
mod containers;
mod dead_peers;
mod deaths;
mod endings;
mod exits;
mod hangs;
mod jams;
mod launching;
mod limits;
mod manners;
mod memory;
mod races;
mod scale;
mod soak;
mod stalls;
mod strangers;
mod verbs;
mod workload;
