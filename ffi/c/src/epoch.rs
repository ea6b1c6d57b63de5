//! Synchronisation: locks, flushes, fences, and post/start/complete/wait.

use crate::codes::{assert_from, lock_from, onesided_assert, onesided_lock_kind};
use crate::options::{onesided_wait_options, wait_from};
use crate::pointer::{array, required, store, with};
use crate::status::onesided_status;
use crate::window::onesided_window;

/// Stands for every rank in `onesided_flush_with` and `onesided_drain`.
pub const ONESIDED_ALL_RANKS: usize = 0xffff_ffff;

fn one_or_all(rank: usize) -> Option<usize> {
    (rank != ONESIDED_ALL_RANKS).then_some(rank)
}

/// Starts an epoch of access to `rank`, which takes no part. A remote lock may be taken as late as
/// the first operation needs it.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_lock(
    window: Option<&onesided_window>,
    kind: onesided_lock_kind,
    rank: usize,
    asserts: onesided_assert,
) -> onesided_status {
    with(window, |window| window.lock(lock_from(kind)?, rank, assert_from(asserts)?))
}

/// Completes the operations to `rank` and ends the epoch of `onesided_lock`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_unlock(
    window: Option<&onesided_window>,
    rank: usize,
) -> onesided_status {
    with(window, |window| window.unlock(rank))
}

/// Starts an epoch of shared access to every rank. Not collective.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_lock_all(
    window: Option<&onesided_window>,
    asserts: onesided_assert,
) -> onesided_status {
    with(window, |window| window.lock_all(assert_from(asserts)?))
}

/// Completes all operations and ends the epoch of `onesided_lock_all`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_unlock_all(window: Option<&onesided_window>) -> onesided_status {
    with(window, |window| window.unlock_all())
}

/// Waits until the operations to `rank` are complete here and visible there. Needs a lock.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_flush(window: Option<&onesided_window>, rank: usize) -> onesided_status {
    with(window, |window| window.flush(rank))
}

/// `onesided_flush` for every rank.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_flush_all(window: Option<&onesided_window>) -> onesided_status {
    with(window, |window| window.flush(None))
}

/// Waits until the operations to `rank` are complete here: their origin buffers may be reused and
/// their results have arrived. Needs a lock.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_flush_local(
    window: Option<&onesided_window>,
    rank: usize,
) -> onesided_status {
    with(window, |window| window.flush_local(rank))
}

/// `onesided_flush_local` for every rank.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_flush_local_all(window: Option<&onesided_window>) -> onesided_status {
    with(window, |window| window.flush_local(None))
}

/// Any of the four flushes, with a wait mode and timeout of its own. `rank` may be
/// `ONESIDED_ALL_RANKS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_flush_with(
    window: Option<&onesided_window>,
    rank: usize,
    local: bool,
    options: *const onesided_wait_options,
) -> onesided_status {
    with(window, |window| {
        // SAFETY: the caller passes options.
        window.flush_with(one_or_all(rank), local, unsafe { wait_from(options) }?)
    })
}

/// As `onesided_flush_local`, in any epoch or none. `rank` may be `ONESIDED_ALL_RANKS`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_drain(window: Option<&onesided_window>, rank: usize) -> onesided_status {
    with(window, |window| window.drain(one_or_all(rank)))
}

/// Whether the runtime may still touch a buffer given to an operation on this window. Ask after a
/// failed wait, before freeing such a buffer.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_holds_buffers(
    window: Option<&onesided_window>,
    holds: Option<&mut bool>,
) -> onesided_status {
    with(window, |window| store(holds, "holds", window.holds_buffers()))
}

/// Orders this rank's loads and stores of window memory with those of other ranks.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_sync(window: Option<&onesided_window>) -> onesided_status {
    with(window, |window| window.sync())
}

/// Completes the operations of all ranks, and starts an epoch of access to all. Collective.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_fence(
    window: Option<&onesided_window>,
    asserts: onesided_assert,
) -> onesided_status {
    with(window, |window| window.fence(assert_from(asserts).map_err(|cause| window.refuse(cause))?))
}

/// Exposes this rank's memory to `count` ranks, until `onesided_wait`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_post(
    window: Option<&onesided_window>,
    ranks: *const usize,
    count: usize,
    asserts: onesided_assert,
) -> onesided_status {
    with(window, |window| {
        // SAFETY: the caller passes `count` ranks.
        window.post(unsafe { array(ranks, count, "ranks") }?, assert_from(asserts)?)
    })
}

/// Starts an epoch of access to `count` ranks, each of which calls `onesided_post`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_start(
    window: Option<&onesided_window>,
    ranks: *const usize,
    count: usize,
    asserts: onesided_assert,
) -> onesided_status {
    with(window, |window| {
        // SAFETY: the caller passes `count` ranks.
        window.start(unsafe { array(ranks, count, "ranks") }?, assert_from(asserts)?)
    })
}

/// Ends the epoch of `onesided_start`. Its operations are then complete here.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_complete(window: Option<&onesided_window>) -> onesided_status {
    with(window, |window| window.complete())
}

/// Ends the epoch of `onesided_post`, once all its ranks have called `onesided_complete` and their
/// operations are visible.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_wait(window: Option<&onesided_window>) -> onesided_status {
    with(window, |window| window.wait())
}

/// As `onesided_wait` if that would not block; `done` tells whether the epoch has ended.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_test(
    window: Option<&onesided_window>,
    done: Option<&mut bool>,
) -> onesided_status {
    with(window, |window| {
        let done = required(done, "done")?;
        *done = window.test()?;
        Ok(())
    })
}
