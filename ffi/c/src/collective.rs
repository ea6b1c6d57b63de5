//! Barrier, broadcast, reductions, gathers and all-to-all.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Element, ElementType, Op, World};

use crate::codes::{element_from, onesided_element, onesided_op, op_from};
use crate::pointer::{array, array_mut, input, with};
use crate::status::{bad_argument, onesided_status};
use crate::world::onesided_world;

/// Makes a collective call, or takes part in its failure if this rank's arguments are bad.
fn collective<A>(
    world: Option<&onesided_world>,
    arguments: impl FnOnce(&World) -> Result<A>,
    call: impl FnOnce(&World, A) -> Result<()>,
) -> onesided_status {
    with(world, |world| call(world, arguments(world).map_err(|cause| world.refuse(cause))?))
}

/// # Safety
/// `data` is null or points at `len` bytes.
unsafe fn reduction(
    world: Option<&onesided_world>,
    (data, len, element, op): (*mut c_void, usize, onesided_element, onesided_op),
    call: impl FnOnce(&World, &mut [u8], Element, Op) -> Result<()>,
) -> onesided_status {
    // SAFETY: the caller passes `len` bytes.
    let data = unsafe { array_mut(data.cast(), len, "data") };
    let arguments = |_: &World| Ok((data?, element_from(element)?, op_from(op)?));
    collective(world, arguments, |world, (data, element, op)| call(world, data, element, op))
}

/// A length for each rank, and their sum.
///
/// # Safety
/// `lens` is null or has an item for each rank.
unsafe fn lengths(world: &World, lens: *const usize, name: &str) -> Result<(Vec<usize>, usize)> {
    // SAFETY: the caller passes an item for each rank.
    let lens = unsafe { array(lens, world.size(), name) }?;
    Ok((lens.to_vec(), lens.iter().fold(0, |sum, &len| sum.saturating_add(len))))
}

/// Packs the parts that have arrived, if on every rank they are as long as the caller expects.
///
/// # Safety
/// `into` has been checked, and has as many bytes as `lens` add up to. Nothing else borrows them.
unsafe fn pack(world: &World, parts: &[Vec<u8>], lens: &[usize], into: *mut c_void) -> Result<()> {
    let odd = parts.iter().zip(lens).position(|(part, &len)| part.len() != len);
    world.agree(odd.map_or(Ok(()), |rank| {
        let (sent, expected) = (parts[rank].len(), lens[rank]);
        Err(bad_argument(format_args!(
            "rank {rank} gives {sent} bytes, but this rank expects {expected}"
        )))
    }))?;
    // SAFETY: this function's contract.
    let mut into = unsafe { array_mut(into.cast(), lens.iter().sum(), "result") }?;
    for part in parts {
        into.split_off_mut(..part.len()).unwrap_or_default().copy_from_slice(part);
    }
    Ok(())
}

/// # Safety
/// As for `onesided_gatherv`.
unsafe fn gatherv(
    world: Option<&onesided_world>,
    (mine, len): (*const c_void, usize),
    (all, lens): (*mut c_void, *const usize),
    root: Option<usize>,
) -> onesided_status {
    // SAFETY: the caller passes these lengths.
    let arguments = |world: &World| unsafe {
        let receives = root.is_none_or(|root| root == world.rank());
        let (lens, total) = if receives { lengths(world, lens, "lens")? } else { (Vec::new(), 0) };
        array::<u8>(all.cast(), total, "all")?;
        Ok((array::<u8>(mine.cast(), len, "mine")?, lens))
    };
    collective(world, arguments, |world, (mine, lens)| {
        let parts = world.gatherv(mine, root, ElementType::UNTYPED)?;
        // SAFETY: `all` has the sum of its lengths, and `mine` is no longer in use.
        unsafe { pack(world, &parts, &lens, all) }
    })
}

/// Returns once every rank of the group has called it.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_barrier(world: Option<&onesided_world>) -> onesided_status {
    with(world, World::barrier)
}

/// Copies the `len` bytes of `root` to every rank. Collective: like the calls below, it fails on all
/// ranks if one has a bad argument, or if their calls or arguments disagree. A call's input and
/// output may overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_broadcast(
    world: Option<&onesided_world>,
    data: *mut c_void,
    len: usize,
    root: usize,
) -> onesided_status {
    // SAFETY: the caller passes `len` bytes.
    let arguments = |_: &World| unsafe { array_mut(data.cast(), len, "data") };
    collective(world, arguments, |world, data| world.broadcast(data, root, ElementType::UNTYPED))
}

/// Gathers `len` bytes from each rank into `all`, in rank order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_allgather(
    world: Option<&onesided_world>,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
) -> onesided_status {
    // SAFETY: the caller passes `len` bytes, and room for as many from each rank.
    let arguments = |world: &World| unsafe {
        array::<u8>(all.cast(), len.saturating_mul(world.size()), "all")?;
        array(mine.cast(), len, "mine")
    };
    collective(world, arguments, |world, mine| {
        let parts = world.allgather(mine, ElementType::UNTYPED)?;
        if let Some(rank) = parts.iter().position(|part| part.len() != len) {
            return Err(bad_argument(format_args!(
                "allgather: rank {rank} gives {} bytes, and this rank {len}",
                parts[rank].len()
            )));
        }
        let parts = parts.concat();
        // SAFETY: the caller passes `len` bytes per rank, and `mine` is no longer in use.
        unsafe { array_mut(all.cast(), parts.len(), "all") }?.copy_from_slice(&parts);
        Ok(())
    })
}

/// Replaces the `len` bytes of `data`, on every rank, with the reduction of all ranks' elements.
/// `ONESIDED_REPLACE` and `ONESIDED_NO_OP` are not reductions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_allreduce(
    world: Option<&onesided_world>,
    data: *mut c_void,
    len: usize,
    element: onesided_element,
    op: onesided_op,
) -> onesided_status {
    // SAFETY: the caller passes `len` bytes.
    unsafe { reduction(world, (data, len, element, op), World::allreduce) }
}

/// As `onesided_allreduce`, but only the data of `root` changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_reduce(
    world: Option<&onesided_world>,
    data: *mut c_void,
    len: usize,
    element: onesided_element,
    op: onesided_op,
    root: usize,
) -> onesided_status {
    let reduce =
        |world: &World, data: &mut [u8], element, op| world.reduce(data, element, op, root);
    // SAFETY: the caller passes `len` bytes.
    unsafe { reduction(world, (data, len, element, op), reduce) }
}

/// As `onesided_allreduce`, over the ranks up to and including this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_scan(
    world: Option<&onesided_world>,
    data: *mut c_void,
    len: usize,
    element: onesided_element,
    op: onesided_op,
) -> onesided_status {
    // SAFETY: the caller passes `len` bytes.
    unsafe { reduction(world, (data, len, element, op), World::scan) }
}

/// As `onesided_allgather`, but only `root` receives. On the others, `all` is not used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_gather(
    world: Option<&onesided_world>,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
    root: usize,
) -> onesided_status {
    // SAFETY: the caller passes these lengths. `mine` is apart from `all` before that is borrowed.
    let arguments = |world: &World| unsafe {
        let total = if world.rank() == root { len.saturating_mul(world.size()) } else { 0 };
        let mine = input((mine.cast(), len), "mine", (all, total))?;
        Ok((mine, array_mut(all.cast(), total, "all")?))
    };
    collective(world, arguments, |world, (mine, all)| {
        world.gather(&mine, all, root, ElementType::UNTYPED)
    })
}

/// As `onesided_gather`, with `lens[i]` bytes from rank `i`, which follow each other in `all`.
/// Only `root` uses `lens`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_gatherv(
    world: Option<&onesided_world>,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
    lens: *const usize,
    root: usize,
) -> onesided_status {
    // SAFETY: the caller passes buffers of these lengths.
    unsafe { gatherv(world, (mine, len), (all, lens), Some(root)) }
}

/// As `onesided_gatherv`, to every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_allgatherv(
    world: Option<&onesided_world>,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
    lens: *const usize,
) -> onesided_status {
    // SAFETY: the caller passes buffers of these lengths.
    unsafe { gatherv(world, (mine, len), (all, lens), None) }
}

/// Sends the `i`th `len` bytes of `data` to rank `i`, and receives that rank's into the `i`th `len`
/// bytes of `result`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_alltoall(
    world: Option<&onesided_world>,
    data: *const c_void,
    len: usize,
    result: *mut c_void,
) -> onesided_status {
    let arguments = |world: &World| {
        let total = len.saturating_mul(world.size());
        // SAFETY: the caller passes `len` bytes per rank in each, and `input` keeps them apart.
        unsafe {
            let data = input((data.cast(), total), "data", (result, total))?;
            Ok((data, array_mut(result.cast(), total, "result")?))
        }
    };
    collective(world, arguments, |world, (data, result)| {
        world.alltoall(&data, result, ElementType::UNTYPED)
    })
}

/// Sends `lens[i]` bytes to rank `i`, and receives `result_lens[i]` from it. The parts follow each
/// other in both buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_alltoallv(
    world: Option<&onesided_world>,
    data: *const c_void,
    lens: *const usize,
    result: *mut c_void,
    result_lens: *const usize,
) -> onesided_status {
    // SAFETY: the caller passes a length for each rank, and `data` has their sum.
    let arguments = |world: &World| unsafe {
        let (lens, total) = lengths(world, lens, "lens")?;
        let mut rest = array::<u8>(data.cast(), total, "data")?;
        let parts = Vec::from_iter(lens.iter().filter_map(|&len| rest.split_off(..len)));
        let (result_lens, total) = lengths(world, result_lens, "result_lens")?;
        array::<u8>(result.cast(), total, "result").map(|_| (parts, result_lens))
    };
    collective(world, arguments, |world, (parts, result_lens)| {
        let arrived = world.alltoallv(&parts, ElementType::UNTYPED)?;
        // SAFETY: `result` has the sum of its lengths, and `data` is no longer in use.
        unsafe { pack(world, &arrived, &result_lens, result) }
    })
}
