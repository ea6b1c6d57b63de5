//! Who is dead, how long a wait outlives a death, and the ways in which a job ends.

mod ending;
mod exit;
mod grace;
mod inquiry;
mod jam;
mod monitor;

pub(crate) use ending::{Job, finalize, is_part_of_finalize};
pub(crate) use exit::exit;
pub(crate) use grace::Grace;
pub(crate) use inquiry::FINALIZE;
pub(crate) use monitor::Health;
