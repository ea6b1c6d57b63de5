//! The C interface of `onesided`. cbindgen turns this crate into `include/onesided.h`, so its
//! names and documentation are written for C.
//!
//! `Option<&T>` is a pointer that C may have left null, and `Option<Box<T>>` one that the call
//! frees. Every function that can fail runs inside `status::boundary`.

#![allow(non_camel_case_types)]
// The rules for pointers are the same for all functions, and stand once, atop the header.
#![allow(clippy::missing_safety_doc)]

mod calls;
mod pointer;

// The header follows this order.
mod status;

mod world;

mod collective;

mod array;

mod window;

mod epoch;
mod operation;

mod atomic;
mod notify;
mod request;

mod batch;
mod codes;
mod layout;
mod options;
mod report;

mod agent;
mod remote;

mod peer;
mod transfer;

pub use {
    agent::*, array::*, atomic::*, batch::*, codes::*, collective::*, epoch::*, layout::*,
    notify::*, operation::*, options::*, peer::*, remote::*, report::*, request::*, status::*,
    transfer::*, window::*, world::*,
};
