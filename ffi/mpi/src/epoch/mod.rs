//! Synchronisation: locks, flushes, fences, and post/start/complete/wait.

mod bent;

use std::ffi::c_int;

use onesided_c::*;
use parking_lot::Mutex;

use self::bent::Kind;
use crate::entry::{at, entry};
use crate::failure::{Result, ensure, failure, status};
use crate::group::Translations;
use crate::host::handles::{GROUP_EMPTY, GROUP_NULL};
use crate::host::sys::*;
use crate::tolerance::Bend;
use crate::window::Window;
use crate::window::table::window;

const MODES: [(c_int, onesided_assert); 5] = [
    (MPI_MODE_NOCHECK, ONESIDED_ASSERT_NO_CHECK),
    (MPI_MODE_NOSTORE, ONESIDED_ASSERT_NO_STORE),
    (MPI_MODE_NOPUT, ONESIDED_ASSERT_NO_PUT),
    (MPI_MODE_NOPRECEDE, ONESIDED_ASSERT_NO_PRECEDE),
    (MPI_MODE_NOSUCCEED, ONESIDED_ASSERT_NO_SUCCEED),
];
const POST_MODES: c_int = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT;
const FENCE_MODES: c_int =
    MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;

#[inline(always)]
fn asserts(modes: c_int, allowed: c_int) -> Result<onesided_assert> {
    ensure!(modes & !allowed == 0, ASSERT, "this call takes no assertion {:#x}", modes & !allowed);
    Ok(MODES
        .iter()
        .fold(0, |all, &(mode, flag)| if modes & allowed & mode != 0 { all | flag } else { all }))
}

/// None for `MPI_PROC_NULL`. The runtime checks the upper bound.
#[inline(always)]
pub fn peer(rank: c_int) -> Result<Option<usize>> {
    match rank {
        0.. => Ok(Some(rank as usize)),
        MPI_PROC_NULL => Ok(None),
        _ => Err(failure!(RANK, "the rank {} is negative", { rank })),
    }
}

/// A flush of one rank, which may be `MPI_PROC_NULL`.
#[inline(always)]
fn flush(
    rank: c_int,
    win: MPI_Win,
    call: impl FnOnce(Option<&onesided_window>, usize) -> onesided_status,
) -> Result {
    let window = window(win)?;
    let Some(rank) = peer(rank)? else { return Ok(()) };
    status(call(window.raw(), rank)).or_else(|refusal| window.flush_anyway(refusal, Some(rank)))
}

/// Makes a call that begins an epoch of this kind.
#[inline(always)]
fn open(window: &Window, kind: Kind, call: impl Fn() -> onesided_status + Copy) -> Result {
    status(call()).or_else(|refusal| window.open_anyway(refusal, kind, &move || status(call())))
}

/// Makes a call that ends an access epoch.
#[inline(always)]
fn close(window: &Window, call: impl Fn() -> onesided_status + Copy) -> Result {
    status(call()).or_else(|refusal| window.close_anyway(refusal, &move || status(call())))
}

/// The signature of `onesided_post` and `onesided_start`.
type Open = unsafe extern "C" fn(
    Option<&onesided_window>,
    *const usize,
    usize,
    onesided_assert,
) -> onesided_status;

/// MPI lets one thread at a time open each side of a window, so the mutex is never contended.
#[inline(always)]
fn open_towards(
    window: &Window,
    kind: Kind,
    recent: &Mutex<Translations>,
    mut group: MPI_Group,
    asserts: onesided_assert,
    call: Open,
) -> Result {
    if group == GROUP_NULL {
        window.excuse(failure!(GROUP, "the group is null"), Bend::NullGroup)?;
        group = GROUP_EMPTY;
    }
    let mut recent = recent.lock();
    let ranks = recent.ranks(group, &window.team.group)?;
    // SAFETY: the pointer and the length are a slice's.
    open(window, kind, move || unsafe { call(window.raw(), ranks.as_ptr(), ranks.len(), asserts) })
}

entry! {
    #[blame(Window(win))]
    fn MPI_Win_lock(kind: c_int, rank: c_int, modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, MPI_MODE_NOCHECK)?);
        let kind = match kind {
            MPI_LOCK_SHARED => ONESIDED_LOCK_SHARED,
            MPI_LOCK_EXCLUSIVE => ONESIDED_LOCK_EXCLUSIVE,
            _ => return Err(failure!(LOCKTYPE, "{} is not a kind of lock", { kind })),
        };
        let Some(rank) = peer(rank)? else { return Ok(()) };
        open(window, Kind::Lock, #[inline(always)] move || {
            onesided_lock(window.raw(), kind, rank, asserts)
        })
    }

    #[blame(Window(win))]
    fn MPI_Win_unlock(rank: c_int, win: MPI_Win) {
        let window = window(win)?;
        let Some(rank) = peer(rank)? else { return Ok(()) };
        close(window, #[inline(always)] move || onesided_unlock(window.raw(), rank))
    }

    #[blame(Window(win))]
    fn MPI_Win_lock_all(modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, MPI_MODE_NOCHECK)?);
        open(window, Kind::Lock, move || onesided_lock_all(window.raw(), asserts))
    }

    #[blame(Window(win))]
    fn MPI_Win_unlock_all(win: MPI_Win) {
        let window = window(win)?;
        close(window, move || onesided_unlock_all(window.raw()))
    }

    #[blame(Window(win))]
    fn MPI_Win_flush(rank: c_int, win: MPI_Win) {
        flush(rank, win, #[inline(always)] |window, rank| onesided_flush(window, rank))
    }

    #[blame(Window(win))]
    fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) {
        flush(rank, win, #[inline(always)] |window, rank| onesided_flush_local(window, rank))
    }

    #[blame(Window(win))]
    fn MPI_Win_flush_all(win: MPI_Win) {
        let window = window(win)?;
        status(onesided_flush_all(window.raw()))
            .or_else(|refusal| window.flush_anyway(refusal, None))
    }

    #[blame(Window(win))]
    fn MPI_Win_flush_local_all(win: MPI_Win) {
        let window = window(win)?;
        status(onesided_flush_local_all(window.raw()))
            .or_else(|refusal| window.flush_anyway(refusal, None))
    }

    #[blame(Window(win))]
    fn MPI_Win_sync(win: MPI_Win) {
        status(onesided_sync(window(win)?.raw()))
    }

    #[blame(Window(win))]
    fn MPI_Win_fence(modes: c_int, win: MPI_Win) {
        let (asserts, window) = (asserts(modes, FENCE_MODES)?, window(win)?);
        status(onesided_fence(window.raw(), asserts))
            .or_else(|refusal| window.fence_anyway(refusal, asserts))
    }

    #[blame(Window(win))]
    fn MPI_Win_post(group: MPI_Group, modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, POST_MODES)?);
        open_towards(window, Kind::Post, &window.posted, group, asserts, onesided_post)
    }

    #[blame(Window(win))]
    fn MPI_Win_start(group: MPI_Group, modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, MPI_MODE_NOCHECK)?);
        open_towards(window, Kind::Start, &window.started, group, asserts, onesided_start)
    }

    #[blame(Window(win))]
    fn MPI_Win_complete(win: MPI_Win) {
        let window = window(win)?;
        close(window, move || onesided_complete(window.raw()))
            .or_else(|refusal| window.excuse(refusal.about_epochs()?, Bend::CompleteWithoutStart))
    }

    #[blame(Window(win))]
    fn MPI_Win_wait(win: MPI_Win) {
        status(onesided_wait(window(win)?.raw()))
    }

    #[blame(Window(win))]
    fn MPI_Win_test(win: MPI_Win, flag: *mut c_int) {
        let (flag, mut done) = (at!(flag), false);
        status(onesided_test(window(win)?.raw(), Some(&mut done)))?;
        *flag = done.into();
        Ok(())
    }
}
