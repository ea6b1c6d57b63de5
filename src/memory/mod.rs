//! Memory that other ranks can reach: shared arenas, control words and attached regions.

mod arena;
mod control;
mod lobby;
mod mapping;
mod neighbour;
mod regions;

pub(crate) use arena::{Arena, Block, Place};
pub(crate) use control::ControlBlock;
pub(crate) use mapping::{Mapping, View};
pub(crate) use neighbour::{Identity, Neighbour};
pub(crate) use regions::Regions;

use crate::error::{Error, error};

/// Every block starts on a cache line.
pub(crate) const LINE: usize = 64;

/// The last system call's failure, as an error about `what`.
#[cold]
fn os_error(what: impl std::fmt::Display) -> Error {
    error!(Resource, "cannot {what}: {}", std::io::Error::last_os_error())
}
