//! Making and freeing windows, and attaching memory to them.

use std::ffi::{CString, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use onesided_c::*;
use parking_lot::Mutex;

use super::handler::Handler;
use super::hints::Hints;
use super::table::{self, Seat, window};
use super::{Facts, Window};
use crate::entry::{at, entry};
use crate::failure::{Result, ensure, made, status};
use crate::host::handles::WIN_NULL;
use crate::host::sys::*;
use crate::memory::{self, Allocation};
use crate::team::Team;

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
    allocation: Option<Allocation>,
}

impl Plan {
    fn new(
        team: &Team,
        flavor: Flavor,
        size: MPI_Aint,
        unit: MPI_Aint,
        info: MPI_Info,
        win: *mut MPI_Win,
    ) -> Result<Self> {
        ensure!(!win.is_null(), ARG, "win is a null pointer");
        ensure!(size >= 0, SIZE, "the size {size} is negative");
        ensure!(unit > 0, DISP, "the displacement unit {unit} is not positive");
        if let Flavor::Allocate(output) | Flavor::Shared(output) = flavor {
            ensure!(!output.is_null(), ARG, "baseptr is a null pointer");
        }
        let alignment = memory::alignment(info)?;
        let allocation = (matches!(flavor, Flavor::Allocate(_)) && alignment > memory::ALIGNMENT)
            .then(|| Allocation::new(team, size as usize, alignment));
        Ok(Self {
            seat: Seat::reserve()?,
            hints: Hints::new(info)?,
            allocation: allocation.transpose()?,
        })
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
    let plan = Plan::new(&team, flavor, size, unit, info, win).inspect_err(|failure| {
        let reason = CString::new(failure.cause()).unwrap_or_default();
        // SAFETY: the reason is a C string. The other ranks are in the collective, and must hear.
        unsafe { onesided_window_refuse(world, reason.as_ptr()) };
    })?;

    let options = &onesided_window_options {
        struct_size: size_of::<onesided_window_options>(),
        unit: unit as usize,
        hints: plan.hints.for_runtime(matches!(flavor, Flavor::Shared(_))),
        reserved: 0,
    };
    let len = size as usize;
    // SAFETY: the program's memory outlives its window, and an allocation is kept in the window.
    let raw = made(|out| unsafe {
        match (flavor, &plan.allocation) {
            (_, Some(allocation)) => {
                onesided_window_expose(world, allocation.base(), len, options, out)
            }
            (Flavor::Create(base), _) => onesided_window_expose(world, base, len, options, out),
            (Flavor::Allocate(_), _) => onesided_window_allocate(world, len, options, out),
            (Flavor::Shared(_), _) => onesided_window_allocate_shared(world, len, options, out),
            (Flavor::Dynamic, _) => onesided_window_dynamic(world, options, out),
        }
    })
    .map_err(|failure| failure.reclassed(MPI_ERR_RMA_FLAVOR, MPI_ERR_RMA_SHARED))?;

    let mut base = null_mut();
    status(onesided_window_base(Some(&raw), Some(&mut base)))?;
    let (base, code) = match flavor {
        Flavor::Create(base) => (base, MPI_WIN_FLAVOR_CREATE),
        Flavor::Allocate(_) => (base, MPI_WIN_FLAVOR_ALLOCATE),
        Flavor::Shared(_) => (base, MPI_WIN_FLAVOR_SHARED),
        Flavor::Dynamic => (null_mut(), MPI_WIN_FLAVOR_DYNAMIC),
    };
    let window = Window {
        raw: NonNull::from(Box::leak(raw)),
        team,
        posted: Default::default(),
        started: Default::default(),
        facts: Facts {
            base,
            size,
            unit: unit as c_int,
            flavor: code as c_int,
            model: MPI_WIN_UNIFIED as c_int,
        },
        _allocation: plan.allocation,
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
        status(onesided_window_free(window.raw.as_ptr()))?;
        table::remove(std::mem::replace(win, WIN_NULL));
        Ok(())
    }

    #[blame(Window(win))]
    fn MPI_Win_attach(win: MPI_Win, base: *mut c_void, size: MPI_Aint) {
        let window = window(win)?.raw();
        ensure!(size >= 0, SIZE, "the size {size} is negative");
        status(onesided_window_attach(window, base, size as usize))
    }

    #[blame(Window(win))]
    fn MPI_Win_detach(win: MPI_Win, base: *const c_void) {
        status(onesided_window_detach(window(win)?.raw(), base))
    }
}
