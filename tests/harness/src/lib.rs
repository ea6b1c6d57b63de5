//! Runs a test as the ranks of a real job, under a real launcher, on loopback.
//!
//! ```ignore
//! #[test]
//! fn ranks_meet() {
//!     harness::job(4).run(|| onesided::run(|world| world.barrier()));
//! }
//! ```
//!
//! [`Job::run`] starts the test binary again, once for each [`Setup`], with only the calling test
//! selected. In those processes the same call runs the closure and exits.
//!
//! | variable | effect |
//! |---|---|
//! | `HARNESS_SETUPS` | Names of the setups to run, with commas, in place of [`MATRIX`]. |
//! | `HARNESS_SLOWDOWN` | Multiplies every time limit, for emulators. |

mod cargo;
mod hosts;
mod job;
mod launcher;
mod output;
pub mod process;
mod rank;
mod setup;

pub use cargo::{assert_none_compiles, example};
pub use hosts::{Hosts, Network};
pub use job::{Job, job, scaled};
pub use launcher::Launcher;
pub use output::Output;
pub use rank::{Verdict, rank, scratch, setup};
pub use setup::{MATRIX, Setup};
