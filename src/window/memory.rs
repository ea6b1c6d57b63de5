//! The memory behind one rank's part of a window.

use bytemuck::Zeroable;

use super::backing::Backing;
use crate::data::LentMut;
use crate::error::{Result, ensure};
use crate::platform::{FileRange, LINE, Mapping, Neighbour};
use crate::ranks::Host;
use crate::transport::Contents;

/// Below this, memory comes from the arena even if no other rank will map it.
const WORTH_A_MAPPING: usize = 256 << 10;

/// Memory, with whatever keeps it valid.
pub(super) struct Kept<T> {
    pub memory: T,
    pub owner: Box<dyn Send>,
}

/// A rank's memory in any window but a shared one. `is_mapped` says if a neighbour would map it.
///
/// # Safety
/// What the backing borrows stays valid until the window is freed.
pub(super) unsafe fn provide(
    backing: &Backing,
    alignment: usize,
    host: &Host,
    is_mapped: impl FnOnce() -> bool,
) -> Result<Kept<Contents>> {
    let unowned = |memory| Ok(Kept { memory, owner: Box::new(()) });
    match *backing {
        Backing::Allocate(len) if len > WORTH_A_MAPPING && !is_mapped() => {
            let mapping = Mapping::private(len + padding(alignment))?;
            let start = mapping.base().wrapping_add(mapping.base().align_offset(alignment));
            // SAFETY: the padding leaves room for the aligned bytes, and the owner keeps them.
            let memory = Contents::Private(unsafe { LentMut::new(start, len) });
            Ok(Kept { memory, owner: Box::new(mapping) })
        }
        Backing::Allocate(len) => {
            let Kept { memory: (memory, in_file), owner } = allocate(host, len, alignment)?;
            Ok(Kept { memory: Contents::Shareable(memory, in_file), owner })
        }
        Backing::Borrowed { base, len } => {
            ensure!(len == 0 || !base.is_null(), Argument, "{len} bytes at a null address");
            // SAFETY: the caller lends the range for the window's life.
            let memory = unsafe { LentMut::new(base, len) };
            let in_file =
                if len == 0 { Some(FileRange::zeroed()) } else { host.arena.range_of(base, len) };
            unowned(
                in_file
                    .map_or(Contents::Private(memory), |range| Contents::Shareable(memory, range)),
            )
        }
        Backing::Addresses(len) => {
            // SAFETY: the caller vouches for whichever addresses its peers will use.
            let memory = unsafe { LentMut::new(std::ptr::with_exposed_provenance(0), len) };
            unowned(Contents::Addresses(memory))
        }
        Backing::Dynamic => unowned(Contents::Dynamic),
        Backing::Shared(_) | Backing::Refuse(_) => unreachable!("the creation deals with these"),
    }
}

/// Zeroed memory from the arena, and where neighbours find it.
pub(super) fn allocate(
    host: &Host,
    len: usize,
    alignment: usize,
) -> Result<Kept<(LentMut, FileRange)>> {
    let block = host.arena.allocate(len.saturating_add(padding(alignment)))?;
    let skip = block.base().align_offset(alignment);
    // SAFETY: the padding leaves room for the aligned bytes, and the owner keeps them.
    let memory = unsafe { LentMut::new(block.base().wrapping_add(skip), len) };
    Ok(Kept { memory: (memory, block.range().advanced(skip)), owner: Box::new(block) })
}

/// What a neighbour got from [`allocate`].
pub(super) fn map(
    neighbour: &Neighbour,
    in_file: FileRange,
    alignment: usize,
) -> Result<Kept<LentMut>> {
    let view = neighbour.map_aligned(in_file, alignment)?;
    // SAFETY: the owner keeps the view's bytes mapped.
    Ok(Kept { memory: unsafe { LentMut::new(view.base(), view.len()) }, owner: Box::new(view) })
}

/// The bytes to add to a block, so that an aligned one fits in it.
fn padding(alignment: usize) -> usize {
    alignment.saturating_sub(LINE)
}
