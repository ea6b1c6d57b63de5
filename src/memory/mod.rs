//! Memory that other ranks can reach: shared arenas and their mappings.

mod arena;
mod demand;
mod doorbell;
mod file;
mod foreign;
mod fork;
mod fragile;
mod free_space;
mod header;
mod heap;
mod huge;
mod identity;
mod mapping;
mod neighbour;
mod pages;
mod passing;
mod promotion;
mod range_map;
mod sealed;
mod sparse;
#[cfg(test)]
mod tests;

pub(crate) use arena::{Allocation, Arena};
pub(crate) use doorbell::Doorbell;
pub(crate) use file::FileRange;
pub(crate) use foreign::{Direction, ForeignMemory, Pairing, Proof, Token};
pub(crate) use fork::{Process, Uninherited, close_in_children, stop_closing_in_children};
pub(crate) use fragile::{copy_fragile, is_fragile};
#[cfg(simulated)]
pub(crate) use header::ArenaHeader;
pub use heap::Heap;
pub(crate) use identity::Identity;
pub(crate) use mapping::{Mapping, View};
pub(crate) use neighbour::Neighbour;
pub(crate) use passing::{receive_file, send_file};
pub(crate) use promotion::Promotion;
#[cfg(not(simulated))]
pub(crate) use promotion::commit_huge_pages;
pub(crate) use range_map::RangeMap;
pub(crate) use sealed::SealedFile;

/// Every block starts on a cache line.
pub(crate) const LINE: usize = 64;
/// Blocks of this size or more start on a multiple of it, in their file and in every mapping.
const HUGE_PAGE: usize = 2 << 20;
