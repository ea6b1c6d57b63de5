//! Accesses to memory that may vanish, which work on a copy that the kernel makes.

use crate::data::{Grid, LentMut, Runs, SpanMut};
use crate::memory::{Direction, Pairing};
use crate::platform::copy_fragile;
use crate::protocol::Action;
use crate::transport::apply::update;

/// The offset and length of each block.
pub(super) fn blocks_of_grid(grid: &Grid) -> Vec<(isize, usize)> {
    let mut blocks = Vec::new();
    grid.for_each_block(|offset| blocks.push((offset, grid.block)));
    blocks
}

pub(super) fn blocks_of_runs(runs: &Runs) -> Vec<(isize, usize)> {
    let block = |offset: isize, len| (runs.offset.wrapping_add(offset), len);
    runs.list().iter().map(|run| block(run.offset as isize, run.len as usize)).collect()
}

/// Applies an action to each block, and returns their old bytes. `None` if some has vanished.
pub(super) fn apply(action: Action, blocks: &[LentMut], operand: &[u8]) -> Option<Vec<u8>> {
    let mut old = vec![0; blocks.iter().map(|block| block.len()).sum()];
    let (mut rest, mut operand) = (&mut old[..], operand);
    let mut pairings = blocks.iter().map(|block| {
        let here = rest.split_off_mut(..block.len()).expect("the copy has room").as_mut_ptr();
        Pairing { here, there: block.start().expose_provenance(), len: block.len() }
    });
    // SAFETY: the blocks here lie in `old` or in `new`, and those there are lent.
    unsafe {
        if !action.writes() {
            return copy_fragile(Direction::Read, &Vec::from_iter(pairings)).then_some(old);
        }
        // Blocks may overlap, so each has to see what the one before has left.
        let is_applied = pairings.all(|block| {
            (action == Action::Put || copy_fragile(Direction::Read, &[block])) && {
                let mut new = std::slice::from_raw_parts(block.here, block.len).to_vec();
                let part = operand.split_off(..action.operand_len(block.len)).unwrap_or_default();
                update(action, SpanMut::from(&mut new[..]), part.into());
                copy_fragile(Direction::Write, &[Pairing { here: new.as_mut_ptr(), ..block }])
            }
        });
        is_applied.then_some(old)
    }
}
