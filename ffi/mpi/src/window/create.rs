//! Making and freeing windows.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use onesided::raw::{self, Backing, Options};
use parking_lot::Mutex;

use super::attribute::{Attributes, Facts};
use super::handler::Handler;
use super::hints::Hints;
use super::state::Window;
use super::table::{self, OnWindow, Seat, window};
use crate::blame::{Blame, OnCommunicator};
use crate::entry::{at, entry};
use crate::failure::{Failure, Result, ensure, failure};
use crate::host::HANDLES;
use crate::host::sys::*;
use crate::team::Team;
use crate::tolerance::Bend;
use crate::{lifetime, memory};

const FIRST_PAGE: usize = 4096;

/// Where a window's memory comes from. An allocating call stores the address through its pointer.
#[derive(Clone, Copy)]
enum Flavor {
    Create(*mut c_void),
    Allocate(*mut c_void),
    Shared(*mut c_void),
    Dynamic,
}

/// All of a creation that can fail on one rank alone.
struct Plan {
    seat: Seat,
    hints: Hints,
    backing: Backing,
    alignment: usize,
}

impl Plan {
    fn new(
        flavor: Flavor,
        size: MPI_Aint,
        unit: MPI_Aint,
        info: MPI_Info,
        comm: MPI_Comm,
        win: *mut MPI_Win,
    ) -> Result<Self> {
        ensure!(!win.is_null(), ARG, "win is a null pointer");
        ensure!(size >= 0, SIZE, "the size {size} is negative");
        ensure!(unit > 0, DISP, "the displacement unit {unit} is not positive");
        if let Flavor::Allocate(output) | Flavor::Shared(output) = flavor {
            ensure!(!output.is_null(), ARG, "baseptr is a null pointer");
        }
        let (len, blame) = (size as usize, &OnCommunicator(comm));
        let backing = match flavor {
            Flavor::Create(base) if base.is_null() && len > 0 => {
                Bend::NullBase.excuse(failure!(ARG, "base is a null pointer"), blame)?;
                // The first page is never mapped, and exposing nothing leaves the routes as they are.
                if len <= FIRST_PAGE {
                    Backing::Borrowed { base: null_mut(), len: 0 }
                } else {
                    Backing::Addresses(len)
                }
            }
            Flavor::Create(base) => Backing::Borrowed { base: base.cast(), len },
            Flavor::Allocate(_) => Backing::Allocate(len),
            Flavor::Shared(_) => Backing::Shared(len),
            Flavor::Dynamic => Backing::Dynamic,
        };
        let alignment = memory::alignment(info).or_else(|refusal| {
            Bend::OddAlignment.excuse(refusal, blame).map(|()| memory::ALIGNMENT)
        })?;
        Ok(Self { seat: Seat::reserve()?, hints: Hints::new(info)?, backing, alignment })
    }
}

/// # Safety
/// As for the MPI call that makes this flavor.
unsafe fn create(
    flavor: Flavor,
    size: MPI_Aint,
    unit: MPI_Aint,
    info: MPI_Info,
    comm: MPI_Comm,
    win: *mut MPI_Win,
) -> Result {
    // SAFETY: the program passes a place for the handle, or null.
    if let Some(win) = unsafe { win.as_mut() } {
        *win = HANDLES.win_null;
    }
    lifetime::join()?;
    let team = Team::of(comm)?;
    // The other ranks are in the collective call, and must hear.
    let plan = Plan::new(flavor, size, unit, info, comm, win)
        .inspect_err(|failure| drop(team.world.refuse(failure.for_peers())))?;

    let options = Options {
        unit: unit as usize,
        hints: plan.hints.for_runtime(matches!(flavor, Flavor::Shared(_))),
        alignment: plan.alignment,
        ..Options::default()
    };
    // SAFETY: the program's memory outlives its window.
    let core = unsafe { raw::Window::create(&team.world, plan.backing, options) }
        .map_err(|error| Failure::from(error).reclassed(MPI_ERR_RMA_FLAVOR, MPI_ERR_RMA_SHARED))?;
    // The hosts do, and programs count on it to guard direct loads, or anything else.
    core.lock_neighbours_at_once();
    // SAFETY: no other thread knows of the window yet.
    core.emulate_wide_atomics().inspect_err(|_| drop(unsafe { core.free() }))?;

    let base = core.base().cast();
    let (base, code) = match flavor {
        Flavor::Create(base) => (base, MPI_WIN_FLAVOR_CREATE),
        Flavor::Allocate(_) => (base, MPI_WIN_FLAVOR_ALLOCATE),
        Flavor::Shared(_) => (base, MPI_WIN_FLAVOR_SHARED),
        Flavor::Dynamic => (null_mut(), MPI_WIN_FLAVOR_DYNAMIC),
    };
    let (unit, model) = (unit as c_int, MPI_WIN_UNIFIED as c_int);
    let window = Window {
        core,
        handle: plan.seat.handle(),
        team,
        posted: Default::default(),
        started: Default::default(),
        suspended: Default::default(),
        attributes: Attributes::new(Facts { base, size, unit, flavor: code as c_int, model }),
        attachments: Default::default(),
        name: Default::default(),
        hints: Mutex::new(plan.hints),
        handler: Mutex::new(Arc::new(Handler::fatal())),
    };
    // SAFETY: the plan found both pointers set.
    unsafe {
        if let Flavor::Allocate(output) | Flavor::Shared(output) = flavor {
            output.cast::<*mut c_void>().write_unaligned(base);
        }
        win.write(window.handle);
    }
    plan.seat.fill(window);
    Ok(())
}

/// Exports the three calls that take a displacement unit, for one type of it.
macro_rules! creations {
    ($create:ident, $allocate:ident, $shared:ident, $Unit:ty) => {
        entry! {
            #[blame(OnCommunicator(comm))]
            fn $create(
                base: *mut c_void, size: MPI_Aint, unit: $Unit, info: MPI_Info, comm: MPI_Comm,
                win: *mut MPI_Win,
            ) {
                create(Flavor::Create(base), size, unit as MPI_Aint, info, comm, win)
            }

            #[blame(OnCommunicator(comm))]
            fn $allocate(
                size: MPI_Aint, unit: $Unit, info: MPI_Info, comm: MPI_Comm, base: *mut c_void,
                win: *mut MPI_Win,
            ) {
                create(Flavor::Allocate(base), size, unit as MPI_Aint, info, comm, win)
            }

            #[blame(OnCommunicator(comm))]
            fn $shared(
                size: MPI_Aint, unit: $Unit, info: MPI_Info, comm: MPI_Comm, base: *mut c_void,
                win: *mut MPI_Win,
            ) {
                create(Flavor::Shared(base), size, unit as MPI_Aint, info, comm, win)
            }
        }
    };
}

creations!(MPI_Win_create, MPI_Win_allocate, MPI_Win_allocate_shared, c_int);
#[cfg(large_counts)]
creations!(MPI_Win_create_c, MPI_Win_allocate_c, MPI_Win_allocate_shared_c, MPI_Aint);

entry! {
    #[blame(OnCommunicator(comm))]
    fn MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win) {
        create(Flavor::Dynamic, 0, 1, info, comm, win)
    }

    #[blame(OnWindow(win.as_ref().map_or(HANDLES.win_null, |win| *win)))]
    fn MPI_Win_free(win: *mut MPI_Win) {
        let win = at!(win);
        let window = window(*win)?;
        let refuse = |failure: &Failure| drop(window.core.refuse(failure.for_peers()));
        window.attributes.delete_all(*win).inspect_err(refuse)?;
        if window.has_default_handler() && window.has_open_epoch() {
            Bend::FreeInEpoch.warn();
            window.end_epochs()?;
        }
        // SAFETY: MPI forbids any other use of a window that is being freed.
        unsafe { window.core.free() }?;
        table::remove(std::mem::replace(win, HANDLES.win_null));
        Ok(())
    }
}
