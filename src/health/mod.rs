//! Who is dead, how long a wait outlives a death, the ways in which a job ends,
//! and who is at fault for a long wait.

mod diagnosis;
mod ending;
mod foreign;
mod grace;
mod jam;
mod lookout;
mod monitor;
mod polls;
mod report;
mod stalls;
mod status;
mod survey;
mod watchdog;

pub(crate) use ending::{FINALIZE, LEAVING, exit, is_leaving, is_part_of_finalize};
pub use foreign::{ForeignCall, Role};
pub(crate) use grace::Grace;
pub(crate) use monitor::Health;
pub(crate) use polls::{LONGEST_WORD, Operands, Polls, Subject};
pub(crate) use stalls::longest_sleep;
pub(crate) use status::{Need, Stall};
pub(crate) use survey::Listed;
