//! The MPI shim: it defines MPI's one-sided calls on `onesided::raw`, and leaves the rest of MPI to
//! the host library. `docs/shim.md` describes it for users.
//!
//! | module | job |
//! |---|---|
//! | `operation`, `epoch`, `request` | the calls that have to be fast |
//! | `window`, `memory`, `heap`, `fortran`, `spawn`, `text` | the other calls |
//! | `lifetime`, `team`, `roll_call`, `runtime` | runtimes, and their groups that stand for communicators |
//! | `datatype`, `op`, `group` | the host's objects, translated and cached |
//! | `tolerance` | the rules of MPI that a program may bend |
//! | `entry`, `blame`, `failure`, `host` | the boundaries with the program and with the host |

// MPI sets the signatures, and the type of a constant differs between one mpi.h and the next.
#![allow(clippy::too_many_arguments, clippy::unnecessary_cast)]

mod blame;
mod datatype;
mod directory;
mod entry;
mod epoch;
mod failure;
mod fortran;
mod group;
mod heap;
mod host;
mod lifetime;
mod memory;
mod op;
mod operation;
mod request;
mod roll_call;
mod runtime;
mod spawn;
mod team;
mod text;
mod tolerance;
mod window;
