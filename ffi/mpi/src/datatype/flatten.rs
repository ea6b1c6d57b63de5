//! Turns a derived datatype into a layout, constructor by constructor, so that what is regular
//! stays a few numbers.

use std::iter::repeat;

use onesided::raw::Layout;
use smallvec::SmallVec;

use super::basic;
use super::form::{Content, Datatype, Form, Translation, known};
use super::recipe::{Recipe, extent_of};
use crate::failure::{Result, failure};
use crate::host::sys::*;

pub fn describe(handle: MPI_Datatype, recipe: &Recipe) -> Result<Datatype> {
    if recipe.parts.is_empty() && recipe.combiner != MPI_COMBINER_STRUCT as u32 {
        return basic::describe(handle, |size| recipe.fortran_family(size));
    }
    let described = recipe.parts.iter().map(|&part| match known(part) {
        Some(known) => Ok(Translation::Kept(known)),
        None => describe(part, &Recipe::of(part)?).map(|new| Translation::Passing(new.into())),
    });
    let parts = described.collect::<Result<SmallVec<[_; 2]>>>()?;

    let extent = extent_of(handle)?;
    let form = |view: fn(&Datatype) -> &Form| -> Result<_> {
        let layouts: SmallVec<[_; 2]> = parts.iter().map(|part| &view(part).layout).collect();
        let layout = assemble(recipe, &layouts)?;
        // A lower bound moves no byte, so none is carried along.
        Ok(Form::new(if layout.extent() == extent { layout } else { layout.resized(0, extent)? }))
    };
    let exact = form(|part| &part.exact)?;
    let is_padded = parts.iter().any(|part| part.padded.is_some());
    let padded = is_padded.then(|| form(Datatype::whole_elements)).transpose()?;

    let is_struct = recipe.combiner == MPI_COMBINER_STRUCT as u32;
    let is_used = |index: usize| exact.size > 0 && !(is_struct && recipe.numbers[1 + index] == 0);
    let contents = parts.iter().enumerate().filter(|&(index, _)| is_used(index));
    let content = contents.fold(Content::Nothing, |all, (_, part)| all.joined(part.content));
    Ok(Datatype { exact, padded, content, is_predefined: false })
}

/// The type's bytes. Its extent is left to the caller, who has it from the host.
fn assemble(recipe: &Recipe, parts: &[&Layout]) -> Result<Layout> {
    let numbers = &recipe.numbers[..];
    if recipe.combiner == MPI_COMBINER_STRUCT as u32 {
        let (counts, offsets) = numbers[1..].split_at(parts.len());
        return composite(offsets, counts, parts);
    }
    let (of, step) = (parts[0], parts[0].extent());
    match (recipe.combiner as _, numbers) {
        (MPI_COMBINER_DUP | MPI_COMBINER_RESIZED, _) => Ok(of.resized(0, step)?),
        (MPI_COMBINER_CONTIGUOUS, &[count]) => strided(1, count, 0, of),
        (MPI_COMBINER_VECTOR, &[count, block, stride]) => {
            strided(count, block, stride.wrapping_mul(step), of)
        }
        (MPI_COMBINER_HVECTOR, &[count, block, stride]) => strided(count, block, stride, of),
        (MPI_COMBINER_INDEXED, [count, lists @ ..]) => {
            let (counts, indices) = lists.split_at(*count as usize);
            indexed((indices, step), counts.iter().copied(), of)
        }
        (MPI_COMBINER_HINDEXED, [count, lists @ ..]) => {
            let (counts, offsets) = lists.split_at(*count as usize);
            indexed((offsets, 1), counts.iter().copied(), of)
        }
        (MPI_COMBINER_INDEXED_BLOCK, [_, block, indices @ ..]) => {
            indexed((indices, step), repeat(*block), of)
        }
        (MPI_COMBINER_HINDEXED_BLOCK, [_, block, offsets @ ..]) => {
            indexed((offsets, 1), repeat(*block), of)
        }
        (MPI_COMBINER_SUBARRAY, [_, lists @ .., order]) => subarray(lists, *order, of),
        (MPI_COMBINER_DARRAY, [_, rank, _, lists @ .., order]) => {
            distributed(*rank, lists, *order, of)
        }
        (combiner, _) => Err(failure!(TYPE, "the datatype has the unknown combiner {combiner}")),
    }
}

/// `lists` holds the sizes, the subsizes and the starts.
fn subarray(lists: &[isize], order: isize, of: &Layout) -> Result<Layout> {
    let dimensions = lists.len() / 3;
    let mut lists: Vec<_> = lists.iter().map(|&number| number as usize).collect();
    if order == MPI_ORDER_FORTRAN as isize {
        lists.chunks_mut(dimensions).for_each(<[_]>::reverse);
    }
    let list = |index: usize| &lists[index * dimensions..][..dimensions];
    Ok(Layout::subarray(list(0), list(1), list(2), of)?)
}

/// One process's share of an array. `lists` holds the array's sizes, the distributions, their
/// arguments and the sizes of the process grid. Every distribution is a cyclic one of some block.
fn distributed(rank: isize, lists: &[isize], order: isize, of: &Layout) -> Result<Layout> {
    let dimensions = lists.len() / 4;
    let [sizes, distributions, arguments, grid] =
        [0, 1, 2, 3].map(|list| &lists[list * dimensions..][..dimensions]);
    let mut innermost_first: Vec<_> = (0..dimensions).collect();
    if order == MPI_ORDER_C as isize {
        innermost_first.reverse();
    }
    let mut share = of.resized(0, of.extent())?;
    for axis in innermost_first {
        let (size, processes, step) = (sizes[axis], grid[axis], share.extent());
        let block = if distributions[axis] == MPI_DISTRIBUTE_NONE as isize {
            size
        } else if arguments[axis] != MPI_DISTRIBUTE_DFLT_DARG as isize {
            arguments[axis]
        } else if distributions[axis] == MPI_DISTRIBUTE_BLOCK as isize {
            (size + processes - 1) / processes
        } else {
            1
        };
        // The process grid is row-major whatever the array's order.
        let coordinate = rank / grid[axis + 1..].iter().product::<isize>() % processes;
        let (first, period) = (coordinate * block, processes * block);
        let whole_blocks = (size - first - block + period).max(0) / period.max(1);
        let last = first + whole_blocks * period;
        let blocks = strided(whole_blocks, block, period * step, &share)?;
        let (offsets, counts) = ([first * step, last * step], [1, (size - last).max(0)]);
        share = composite(&offsets, &counts, &[&blocks, &share])?.resized(0, size * step)?;
    }
    Ok(share)
}

fn strided(count: isize, block: isize, stride: isize, of: &Layout) -> Result<Layout> {
    Ok(Layout::strided(count as usize, block as usize, stride, of)?)
}

/// The offsets count `unit` bytes.
fn indexed(
    (offsets, unit): (&[isize], isize),
    counts: impl IntoIterator<Item = isize>,
    of: &Layout,
) -> Result<Layout> {
    let blocks = offsets.iter().zip(counts);
    Ok(Layout::indexed(blocks.map(|(at, count)| (at.wrapping_mul(unit), count as usize)), of)?)
}

fn composite(offsets: &[isize], counts: &[isize], parts: &[&Layout]) -> Result<Layout> {
    let blocks = offsets.iter().zip(counts).zip(parts);
    Ok(Layout::composite(blocks.map(|((&at, &count), &of)| (at, count as usize, of.clone())))?)
}
