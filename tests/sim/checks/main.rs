//! Programs on the simulated cluster. See docs/simulator.md.

extern crate onesided_sim as onesided;

mod adapters;
mod agents;
mod collections;
mod costs;
mod endings;
#[expect(dead_code, reason = "the tests on real ranks use the rest")]
#[path = "../../api/kinds.rs"]
mod kinds;
mod machine;
mod scale;
mod scenario;
mod seeds;
mod support;
mod watchdog;
mod workloads;

/// The generated programs that real ranks run too.
#[path = "../../api/model"]
mod model {
    pub mod array;
    pub mod collective;
    pub mod mailbox;
    pub mod map;
    pub mod pattern;
    pub mod plan;
    pub mod program;
    pub mod run;
}
