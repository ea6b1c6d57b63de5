//! The public API on real ranks, over every route, transport and completion mode.

mod accumulate;
mod arrays;
mod atomicity;
mod bad_input;
mod batches;
mod collectives;
mod disagreement;
mod dynamic;
mod epochs;
mod examples;
mod kinds;
mod layouts;
mod locked;
mod lost;
mod misuse;
mod model;
mod neighbours;
mod order;
mod progress;
mod requests;
mod soundness;
mod support;
mod threads;
mod transfers;
mod windows;
mod world;
