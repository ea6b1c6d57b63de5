//! The calls that all ranks of a group make together.
//!
//! Each begins with the same [exchange](exchange), which finds out whether the ranks agree, and
//! carries small data along. Large data follows as [streams](stream).

mod agreement;
mod circle;
mod exchange;
mod group;
mod movement;
mod reduction;
mod signature;
mod stream;

pub(crate) use agreement::{agree, read_card};
pub(crate) use group::{Collective, Group};
pub(crate) use reduction::Reach;
