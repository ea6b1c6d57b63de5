//! Making and freeing windows.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use onesided::raw::{self, Backing, Options};
use onesided_c::*;
use parking_lot::Mutex;

use super::handler::Handler;
use super::hints::Hints;
use super::table::{self, Seat, window};
use super::{Facts, Window};
use crate::entry::{at, entry};
use crate::failure::{Blame, Result, checked, ensure, failure};
use crate::host::handles::WIN_NULL;
use crate::host::sys::*;
use crate::memory;
use crate::team::Team;
use crate::tolerance::Bend;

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
        let (len, blame) = (size as usize, Blame::Communicator(comm));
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
        *win = WIN_NULL;
    }
    let team = Team::of(comm)?;
    let world = Some(&*team.world);
    let plan = Plan::new(flavor, size, unit, info, comm, win).inspect_err(|failure| {
        let reason = CString::new(failure.cause()).unwrap_or_default();
        // SAFETY: the reason is a C string. The other ranks are in the collective, and must hear.
        unsafe { onesided_window_refuse(world, reason.as_ptr()) };
    })?;

    let options = Options {
        unit: unit as usize,
        hints: plan.hints.for_runtime(matches!(flavor, Flavor::Shared(_))),
        alignment: plan.alignment,
        ..Options::default()
    };
    // SAFETY: the program's memory outlives its window.
    let core =
        checked(|| unsafe { raw::Window::create_with(team.world.raw(), plan.backing, options) })
            .map_err(|failure| failure.reclassed(MPI_ERR_RMA_FLAVOR, MPI_ERR_RMA_SHARED))?;
    // The hosts do, and programs count on it to guard direct loads, or anything else.
    core.lock_neighbours_at_once();
    checked(|| core.emulate_wide_atomics().inspect_err(|_| drop(core.free())))?;

    let base = core.base().cast();
    let (base, code) = match flavor {
        Flavor::Create(base) => (base, MPI_WIN_FLAVOR_CREATE),
        Flavor::Allocate(_) => (base, MPI_WIN_FLAVOR_ALLOCATE),
        Flavor::Shared(_) => (base, MPI_WIN_FLAVOR_SHARED),
        Flavor::Dynamic => (null_mut(), MPI_WIN_FLAVOR_DYNAMIC),
    };
    let window = Window {
        raw: onesided_window::from_raw(core),
        team,
        posted: Default::default(),
        started: Default::default(),
        shelf: Default::default(),
        facts: Facts {
            base,
            size,
            unit: unit as c_int,
            flavor: code as c_int,
            model: MPI_WIN_UNIFIED as c_int,
        },
        attachments: Default::default(),
        name: Default::default(),
        hints: Mutex::new(plan.hints),
        handler: Mutex::new(Arc::new(Handler::fatal())),
        attributes: Default::default(),
    };
    // SAFETY: the plan found both pointers set.
    unsafe {
        if let Flavor::Allocate(output) | Flavor::Shared(output) = flavor {
            output.cast::<*mut c_void>().write_unaligned(base);
        }
        win.write(plan.seat.fill(window));
    }
    Ok(())
}

/// Exports the three calls that take a displacement unit, for one type of it.
macro_rules! creations {
    ($create:ident, $allocate:ident, $shared:ident, $Unit:ty) => {
        entry! {
            #[blame(Communicator(comm))]
            fn $create(
                base: *mut c_void, size: MPI_Aint, unit: $Unit, info: MPI_Info, comm: MPI_Comm,
                win: *mut MPI_Win,
            ) {
                create(Flavor::Create(base), size, unit as MPI_Aint, info, comm, win)
            }

            #[blame(Communicator(comm))]
            fn $allocate(
                size: MPI_Aint, unit: $Unit, info: MPI_Info, comm: MPI_Comm, base: *mut c_void,
                win: *mut MPI_Win,
            ) {
                create(Flavor::Allocate(base), size, unit as MPI_Aint, info, comm, win)
            }

            #[blame(Communicator(comm))]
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
    #[blame(Communicator(comm))]
    fn MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win) {
        create(Flavor::Dynamic, 0, 1, info, comm, win)
    }

    #[blame(Window(win.as_ref().map_or(WIN_NULL, |win| *win)))]
    fn MPI_Win_free(win: *mut MPI_Win) {
        let win = at!(win);
        let window = window(*win)?;
        window.delete_attributes(*win)?;
        if window.has_default_handler() && window.has_open_epoch() {
            Bend::FreeInEpoch.warn();
            window.end_epochs()?;
        }
        checked(|| window.core().free())?;
        table::remove(std::mem::replace(win, WIN_NULL));
        Ok(())
    }
}
