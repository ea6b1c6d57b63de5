//! Lists of blocks, and the transfers that pick from them.

use std::ffi::c_void;
use std::time::Duration;

use onesided::Result;
use onesided::raw::{BlockRun, Blocks, Transfer};

use crate::agent::onesided_agent;
use crate::options::{onesided_wait_options, wait_from};
use crate::peer::onesided_peer;
use crate::pointer::{array, hand_out, handle, offer, required, store, with};
use crate::status::{bad_argument, onesided_status, release};

/// A numbered list of blocks in any regions of one agent.
pub struct onesided_blocks(Blocks);

/// Moves picked blocks between an agent and one peer, as one request. It can be posted again whenever
/// it is over. Revoking one of its local regions fails it, and frees that memory.
pub struct onesided_transfer(Transfer);

handle!(onesided_blocks, Blocks, "local");
handle!(onesided_transfer, Transfer, "transfer");

/// `count` blocks of `len` bytes, `stride` bytes apart.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct onesided_block_run {
    /// Where the first block starts, in its owner's process.
    pub address: usize,
    /// The bytes in each block.
    pub len: usize,
    /// The distance from the start of one block to that of the next.
    pub stride: usize,
    /// How many blocks there are.
    pub count: usize,
}

/// Which way a transfer goes: an `ONESIDED_DIRECTION_*`.
pub type onesided_direction = u32;
/// From the peer's blocks to the local ones.
pub const ONESIDED_DIRECTION_READ: onesided_direction = 1;
/// From the local blocks to the peer's.
pub const ONESIDED_DIRECTION_WRITE: onesided_direction = 2;

/// # Safety
/// `runs` is null, or points at `count` items.
unsafe fn runs_from<'a>(
    runs: *const onesided_block_run,
    count: usize,
) -> Result<impl Iterator<Item = BlockRun> + 'a> {
    // SAFETY: this function's contract.
    let runs = unsafe { array(runs, count, "runs") }?.iter();
    Ok(runs.map(|&onesided_block_run { address, len, stride, count }| BlockRun {
        address,
        len,
        stride,
        count,
    }))
}

/// Checks a list of blocks in the regions that an agent exposes, for the local side of transfers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_blocks(
    agent: Option<&onesided_agent>,
    runs: *const onesided_block_run,
    count: usize,
    blocks: Option<&mut *mut onesided_blocks>,
) -> onesided_status {
    // SAFETY: the caller passes so many runs.
    let runs = || unsafe { runs_from(runs, count) };
    with(agent, |agent| hand_out(blocks, "blocks", || agent.blocks(runs()?).map(onesided_blocks)))
}

/// Checks a list of blocks in a peer's regions, for the remote side of transfers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_peer_blocks(
    peer: Option<&onesided_peer>,
    runs: *const onesided_block_run,
    count: usize,
    blocks: Option<&mut *mut onesided_blocks>,
) -> onesided_status {
    // SAFETY: the caller passes so many runs.
    let runs = || unsafe { runs_from(runs, count) };
    with(peer, |peer| hand_out(blocks, "blocks", || peer.blocks(runs()?).map(onesided_blocks)))
}

/// Frees a list. The transfers that were made from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_blocks_free(blocks: Option<Box<onesided_blocks>>) {
    release(blocks);
}

/// Plans a copy between block `local_picks[i]` of `local` and block `remote_picks[i]` of `remote`, for
/// every `i` below `count`. The two must be equally long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_transfer_new(
    direction: onesided_direction,
    local: Option<&onesided_blocks>,
    local_picks: *const usize,
    remote: Option<&onesided_blocks>,
    remote_picks: *const usize,
    count: usize,
    transfer: Option<&mut *mut onesided_transfer>,
) -> onesided_status {
    let plan = |local: &Blocks| {
        let new = match direction {
            ONESIDED_DIRECTION_READ => Transfer::read,
            ONESIDED_DIRECTION_WRITE => Transfer::write,
            _ => {
                return Err(bad_argument(format_args!("{direction} is not an onesided_direction")));
            }
        };
        // SAFETY: the caller passes so many picks for each side.
        let (ours, theirs) = unsafe {
            (array(local_picks, count, "local_picks")?, array(remote_picks, count, "remote_picks")?)
        };
        new(local, ours, &required(remote, "remote")?.0, theirs).map(onesided_transfer)
    };
    with(local, |local| hand_out(transfer, "transfer", || plan(local)))
}

/// Starts a transfer, and waits for no peer. Unless `payload` is null, the peer gets it as a
/// notification once all data has moved, and the transfer is over when that has arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_transfer_post(
    transfer: Option<&onesided_transfer>,
    payload: *const c_void,
    len: usize,
) -> onesided_status {
    with(transfer, |transfer| match payload.is_null() && len == 0 {
        true => transfer.post(),
        // SAFETY: the caller passes so many bytes.
        false => transfer.post_and_notify(unsafe { array(payload.cast(), len, "payload") }?),
    })
}

/// Says whether a transfer has finished, and fails if that has. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_transfer_test(
    transfer: Option<&onesided_transfer>,
    done: Option<&mut bool>,
) -> onesided_status {
    with(transfer, |transfer| store(done, "done", transfer.test()?))
}

/// Waits until a transfer has finished. A timeout cancels nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_transfer_wait(
    transfer: Option<&onesided_transfer>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    with(transfer, |transfer| transfer.wait(unsafe { wait_from(options) }?))
}

/// Stops a transfer. Once this has succeeded, its blocks are no longer touched on either side.
/// `had_finished` is optional, and says whether all data had moved; only then is the peer notified.
/// A stalled peer makes it time out for a write or on `rdma`, by default after two seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_transfer_cancel(
    transfer: Option<&onesided_transfer>,
    options: *const onesided_wait_options,
    had_finished: Option<&mut bool>,
) -> onesided_status {
    with(transfer, |transfer| {
        // SAFETY: the caller passes options.
        offer(had_finished, transfer.cancel(unsafe { wait_from(options) }?)?);
        Ok(())
    })
}

/// A transfer's bytes, its pieces once neighbours are merged, and the nanoseconds that its latest
/// posting took to post and to finish. The last is `UINT64_MAX` while it is under way. Each is optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_transfer_stats(
    transfer: Option<&onesided_transfer>,
    bytes: Option<&mut usize>,
    pieces: Option<&mut usize>,
    post_ns: Option<&mut u64>,
    finish_ns: Option<&mut u64>,
) -> onesided_status {
    with(transfer, |transfer| {
        let (stats, nanoseconds) = (transfer.stats()?, |time: Duration| time.as_nanos() as u64);
        offer(bytes, stats.bytes);
        offer(pieces, stats.pieces);
        offer(post_ns, nanoseconds(stats.post_time));
        offer(finish_ns, stats.finish_time.map_or(u64::MAX, nanoseconds));
        Ok(())
    })
}

/// Frees a transfer. That cancels nothing.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_transfer_free(transfer: Option<Box<onesided_transfer>>) {
    release(transfer);
}
