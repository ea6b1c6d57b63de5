//! Turns a derived datatype into a layout, constructor by constructor, so that what is regular
//! stays a few numbers.

use onesided_c::*;
use smallvec::SmallVec;

use super::recipe::{Recipe, extent_of};
use super::{Content, Datatype, Form, basic, known};
use crate::failure::{Result, failure, made, status};
use crate::host::sys::*;

type Layout = Box<onesided_layout>;

pub fn describe(handle: MPI_Datatype, recipe: &Recipe) -> Result<Datatype> {
    if recipe.parts.is_empty() && recipe.combiner != MPI_COMBINER_STRUCT as u32 {
        return basic::describe(handle, |size| recipe.fortran_family(size));
    }
    let described = recipe.parts.iter().map(|&part| match known(part) {
        Some(known) => Ok(Part::Known(known)),
        None => describe(part, &Recipe::of(part)?).map(|new| Part::New(Box::new(new))),
    });
    let parts = described.collect::<Result<SmallVec<[_; 2]>>>()?;

    let extent = extent_of(handle)?;
    let form = |view: fn(&Datatype) -> &Form| {
        let layouts: SmallVec<[_; 2]> =
            parts.iter().map(|part| &*view(part.get()).layout).collect();
        Form::new(with_extent(assemble(recipe, &layouts)?, extent)?)
    };
    let exact = form(|part| &part.exact)?;
    let is_padded = parts.iter().any(|part| part.get().padded.is_some());
    let padded = is_padded.then(|| form(Datatype::whole_elements)).transpose()?;

    let is_struct = recipe.combiner == MPI_COMBINER_STRUCT as u32;
    let is_used = |index: usize| exact.size > 0 && !(is_struct && recipe.numbers[1 + index] == 0);
    let contents = parts.iter().enumerate().filter(|&(index, _)| is_used(index));
    let content = contents.fold(Content::Nothing, |all, (_, part)| all.joined(part.get().content));
    Ok(Datatype { exact, padded, content, is_predefined: false })
}

enum Part<'a> {
    Known(&'a Datatype),
    New(Box<Datatype>),
}

impl Part<'_> {
    fn get(&self) -> &Datatype {
        match self {
            Self::Known(datatype) => datatype,
            Self::New(datatype) => datatype,
        }
    }
}

/// The type's bytes. Its extent is left to the caller, who has it from the host.
fn assemble(recipe: &Recipe, parts: &[&onesided_layout]) -> Result<Layout> {
    let numbers = &recipe.numbers[..];
    if recipe.combiner == MPI_COMBINER_STRUCT as u32 {
        let (counts, offsets) = numbers[1..].split_at(parts.len());
        return composite(offsets, counts, parts);
    }
    let (of, step) = (parts[0], extent(parts[0])?);
    let in_bytes = |indices: &[isize]| {
        indices.iter().map(|index| index.wrapping_mul(step)).collect::<Vec<_>>()
    };
    match (recipe.combiner as _, numbers) {
        (MPI_COMBINER_DUP | MPI_COMBINER_RESIZED, _) => resized(of, step),
        (MPI_COMBINER_CONTIGUOUS, &[count]) => strided(1, count, 0, of),
        (MPI_COMBINER_VECTOR, &[count, block, stride]) => {
            strided(count, block, stride.wrapping_mul(step), of)
        }
        (MPI_COMBINER_HVECTOR, &[count, block, stride]) => strided(count, block, stride, of),
        (MPI_COMBINER_INDEXED, [count, lists @ ..]) => {
            let (counts, indices) = lists.split_at(*count as usize);
            indexed(&in_bytes(indices), counts, of)
        }
        (MPI_COMBINER_HINDEXED, [count, lists @ ..]) => {
            let (counts, offsets) = lists.split_at(*count as usize);
            indexed(offsets, counts, of)
        }
        (MPI_COMBINER_INDEXED_BLOCK, [_, block, indices @ ..]) => {
            indexed(&in_bytes(indices), &vec![*block; indices.len()], of)
        }
        (MPI_COMBINER_HINDEXED_BLOCK, [_, block, offsets @ ..]) => {
            indexed(offsets, &vec![*block; offsets.len()], of)
        }
        (MPI_COMBINER_SUBARRAY, [_, lists @ .., order]) => subarray(lists, *order, of),
        (MPI_COMBINER_DARRAY, [_, rank, _, lists @ .., order]) => {
            distributed(*rank, lists, *order, of)
        }
        (combiner, _) => Err(failure!(TYPE, "the datatype has the unknown combiner {combiner}")),
    }
}

/// `lists` holds the sizes, the subsizes and the starts.
fn subarray(lists: &[isize], order: isize, of: &onesided_layout) -> Result<Layout> {
    let dimensions = lists.len() / 3;
    let mut lists: Vec<_> = lists.iter().map(|&number| number as usize).collect();
    if order == MPI_ORDER_FORTRAN as isize {
        lists.chunks_mut(dimensions).for_each(<[_]>::reverse);
    }
    let list = |index: usize| lists[index * dimensions..].as_ptr();
    // SAFETY: each list has one number per dimension.
    made(|out| unsafe {
        onesided_layout_subarray(dimensions, list(0), list(1), list(2), Some(of), out)
    })
}

/// One process's share of an array. `lists` holds the array's sizes, the distributions, their
/// arguments and the sizes of the process grid. Every distribution is a cyclic one of some block.
fn distributed(rank: isize, lists: &[isize], order: isize, of: &onesided_layout) -> Result<Layout> {
    let dimensions = lists.len() / 4;
    let [sizes, distributions, arguments, grid] =
        [0, 1, 2, 3].map(|list| &lists[list * dimensions..][..dimensions]);
    let mut innermost_first: Vec<_> = (0..dimensions).collect();
    if order == MPI_ORDER_C as isize {
        innermost_first.reverse();
    }
    let mut share = resized(of, extent(of)?)?;
    for axis in innermost_first {
        let (size, processes, step) = (sizes[axis], grid[axis], extent(&share)?);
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
        let row = composite(
            &[first * step, last * step],
            &[1, (size - last).max(0)],
            &[&blocks, &share],
        )?;
        share = resized(&row, size * step)?;
    }
    Ok(share)
}

fn extent(layout: &onesided_layout) -> Result<isize> {
    let mut extent = 0;
    status(onesided_layout_query(Some(layout), None, Some(&mut extent), None, None))?;
    Ok(extent)
}

fn with_extent(layout: Layout, wanted: isize) -> Result<Layout> {
    if extent(&layout)? == wanted { Ok(layout) } else { resized(&layout, wanted) }
}

/// A lower bound moves no byte, so none is carried along.
fn resized(of: &onesided_layout, extent: isize) -> Result<Layout> {
    made(|out| onesided_layout_resized(Some(of), 0, extent, out))
}

fn strided(count: isize, block: isize, stride: isize, of: &onesided_layout) -> Result<Layout> {
    made(|out| onesided_layout_strided(count as usize, block as usize, stride, Some(of), out))
}

fn indexed(offsets: &[isize], counts: &[isize], of: &onesided_layout) -> Result<Layout> {
    assert_eq!(offsets.len(), counts.len());
    // SAFETY: the arrays are equally long, and MPI's counts are not negative.
    made(|out| unsafe {
        onesided_layout_indexed(
            offsets.len(),
            offsets.as_ptr(),
            counts.as_ptr().cast(),
            Some(of),
            out,
        )
    })
}

fn composite(offsets: &[isize], counts: &[isize], parts: &[&onesided_layout]) -> Result<Layout> {
    assert!(offsets.len() == parts.len() && counts.len() == parts.len());
    // SAFETY: as in `indexed`; and a reference is also an optional reference.
    made(|out| unsafe {
        onesided_layout_composite(
            parts.len(),
            offsets.as_ptr(),
            counts.as_ptr().cast(),
            parts.as_ptr().cast(),
            out,
        )
    })
}
