//! Synchronisation: locks, flushes, fences, and post/start/complete/wait.

use std::ffi::c_int;

use onesided::raw::{Assert, Lock, WindowState};
use parking_lot::Mutex;

use crate::entry::{at, entry};
use crate::failure::{Failure, Result, ensure, failure};
use crate::group::{Translations, peer};
use crate::host::HANDLES;
use crate::host::sys::*;
use crate::tolerance::Bend;
use crate::window::{Epoch, OnWindow, Window, window};

const MODES: [(c_int, Assert); 5] = [
    (MPI_MODE_NOCHECK, Assert::NO_CHECK),
    (MPI_MODE_NOSTORE, Assert::NO_STORE),
    (MPI_MODE_NOPUT, Assert::NO_PUT),
    (MPI_MODE_NOPRECEDE, Assert::NO_PRECEDE),
    (MPI_MODE_NOSUCCEED, Assert::NO_SUCCEED),
];
const POST_MODES: c_int = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT;
const FENCE_MODES: c_int =
    MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;

#[inline(always)]
fn asserts(modes: c_int, allowed: c_int) -> Result<Assert> {
    ensure!(modes & !allowed == 0, ASSERT, "this call takes no assertion {:#x}", modes & !allowed);
    let add = |all, &(mode, flag)| if modes & allowed & mode != 0 { all | flag } else { all };
    Ok(MODES.iter().fold(Assert::empty(), add))
}

/// A flush of one rank, which may be `MPI_PROC_NULL`.
#[inline(always)]
fn flush(
    rank: c_int,
    win: MPI_Win,
    call: impl FnOnce(&WindowState, usize) -> onesided::Result<()>,
) -> Result {
    let window = window(win)?;
    let Some(rank) = peer(rank)? else { return Ok(()) };
    call(&window.core, rank).or_else(|refusal| window.flush_anyway(refusal.into(), Some(rank)))
}

/// Makes a call that begins an epoch of this kind.
#[inline(always)]
fn open(window: &Window, kind: Epoch, call: impl Fn() -> onesided::Result<()> + Copy) -> Result {
    call().or_else(|refusal| window.open_anyway(refusal.into(), kind, &move || Ok(call()?)))
}

/// Makes a call that ends an access epoch.
#[inline(always)]
fn close(window: &Window, call: impl Fn() -> onesided::Result<()> + Copy) -> Result {
    call().or_else(|refusal| window.close_anyway(refusal.into(), &move || Ok(call()?)))
}

/// MPI lets one thread at a time open each side of a window, so the mutex is never contended.
#[inline(always)]
fn open_towards(
    window: &Window,
    kind: Epoch,
    recent: &Mutex<Translations>,
    mut group: MPI_Group,
    call: impl Fn(&[usize]) -> onesided::Result<()> + Copy,
) -> Result {
    if group == HANDLES.group_null {
        window.excuse(failure!(GROUP, "the group is null"), Bend::NullGroup)?;
        group = HANDLES.group_empty;
    }
    let mut recent = recent.lock();
    let ranks = recent.ranks(group, &window.team.group)?;
    open(window, kind, move || call(ranks))
}

entry! {
    #[blame(OnWindow(win))]
    fn MPI_Win_lock(kind: c_int, rank: c_int, modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, MPI_MODE_NOCHECK)?);
        let kind = match kind {
            MPI_LOCK_SHARED => Lock::Shared,
            MPI_LOCK_EXCLUSIVE => Lock::Exclusive,
            _ => return Err(failure!(LOCKTYPE, "{} is not a kind of lock", { kind })),
        };
        let Some(rank) = peer(rank)? else { return Ok(()) };
        open(window, Epoch::Lock, #[inline(always)] move || window.core.lock(kind, rank, asserts))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_unlock(rank: c_int, win: MPI_Win) {
        let window = window(win)?;
        let Some(rank) = peer(rank)? else { return Ok(()) };
        close(window, #[inline(always)] move || window.core.unlock(rank))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_lock_all(modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, MPI_MODE_NOCHECK)?);
        open(window, Epoch::Lock, move || window.core.lock_all(asserts))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_unlock_all(win: MPI_Win) {
        let window = window(win)?;
        close(window, move || window.core.unlock_all())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_flush(rank: c_int, win: MPI_Win) {
        flush(rank, win, #[inline(always)] |core, rank| core.flush(rank))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) {
        flush(rank, win, #[inline(always)] |core, rank| core.flush_local(rank))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_flush_all(win: MPI_Win) {
        let window = window(win)?;
        window.core.flush(None).or_else(|refusal| window.flush_anyway(refusal.into(), None))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_flush_local_all(win: MPI_Win) {
        let window = window(win)?;
        window.core.flush_local(None).or_else(|refusal| window.flush_anyway(refusal.into(), None))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_sync(win: MPI_Win) {
        Ok(window(win)?.core.sync()?)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_fence(modes: c_int, win: MPI_Win) {
        let window = window(win)?;
        // The other ranks are in the fence, and must hear.
        let refuse = |failure: &Failure| drop(window.core.refuse(failure.for_peers()));
        let asserts = asserts(modes, FENCE_MODES).inspect_err(refuse)?;
        window.core.fence(asserts).or_else(|refusal| window.fence_anyway(refusal.into(), asserts))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_post(group: MPI_Group, modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, POST_MODES)?);
        let post = move |ranks: &_| window.core.post(ranks, asserts);
        open_towards(window, Epoch::Post, &window.posted, group, post)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_start(group: MPI_Group, modes: c_int, win: MPI_Win) {
        let (window, asserts) = (window(win)?, asserts(modes, MPI_MODE_NOCHECK)?);
        let start = move |ranks: &_| window.core.start(ranks, asserts);
        open_towards(window, Epoch::Start, &window.started, group, start)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_complete(win: MPI_Win) {
        let window = window(win)?;
        close(window, move || window.core.complete())
            .or_else(|refusal| window.excuse(refusal.about_epochs()?, Bend::CompleteWithoutStart))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_wait(win: MPI_Win) {
        Ok(window(win)?.core.wait()?)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_test(win: MPI_Win, flag: *mut c_int) {
        let flag = at!(flag);
        *flag = window(win)?.core.test()?.into();
        Ok(())
    }
}
