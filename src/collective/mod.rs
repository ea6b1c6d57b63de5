//! Groups of ranks, and the calls that all of a group make together.

mod agreement;
mod exchange;
mod group;

pub(crate) use agreement::{agree, read_card};
pub(crate) use group::{Collective, Group};
