//! Window handles. A handle is an index into one table, so a stale or wild one is caught.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::state::Window;
use crate::blame::{Blame, Nobody};
use crate::failure::{Failure, Result, failure};
use crate::host::sys::*;
use crate::host::{HANDLES, Handle};

/// Pages of the table that no handle has reached cost nothing.
const CAPACITY: usize = 1 << 20;

/// The first handle: just above Fortran's `MPI_WIN_NULL` in Open MPI, and a window's tag in MPICH.
/// In the standard ABI that is far above the predefined handles.
const FIRST: usize = if cfg!(open_mpi) { 1 } else { 0xA000_0000 };

static WINDOWS: [AtomicPtr<Window>; CAPACITY] = [const { AtomicPtr::new(null_mut()) }; CAPACITY];
static VACANCIES: Mutex<Vacancies> =
    Mutex::new(Vacancies { returned: BinaryHeap::new(), unused: 0 });

struct Vacancies {
    returned: BinaryHeap<Reverse<usize>>,
    unused: usize,
}

/// An index held for a window that is being made or freed.
pub struct Seat(usize);

impl Seat {
    /// The lowest free index, so that ranks which make the same windows get the same handles.
    pub fn reserve() -> Result<Self> {
        let mut vacancies = VACANCIES.lock();
        if let Some(Reverse(index)) = vacancies.returned.pop() {
            return Ok(Self(index));
        }
        if vacancies.unused == CAPACITY {
            return Err(failure!(NO_MEM, "{CAPACITY} windows exist already"));
        }
        vacancies.unused += 1;
        Ok(Self(vacancies.unused - 1))
    }

    pub fn handle(&self) -> MPI_Win {
        MPI_Win::from_bits(FIRST + self.0)
    }

    pub fn fill(self, window: Window) {
        let index = std::mem::ManuallyDrop::new(self).0;
        WINDOWS[index].store(Box::into_raw(Box::new(window)), Release);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        VACANCIES.lock().returned.push(Reverse(self.0));
    }
}

/// The window that a handle names. MPI forbids freeing it while another call uses it.
#[inline(always)]
fn find<'a>(win: MPI_Win) -> Option<&'a Window> {
    let window = WINDOWS.get(win.bits().wrapping_sub(FIRST))?.load(Acquire);
    // SAFETY: null, or a box that only `remove` frees.
    unsafe { window.as_ref() }
}

/// All live windows.
pub fn all<'a>() -> impl Iterator<Item = &'a Window> {
    let used = VACANCIES.lock().unused;
    (FIRST..FIRST + used).map(MPI_Win::from_bits).filter_map(find)
}

/// [`find`], or `MPI_ERR_WIN`.
#[inline(always)]
pub fn window<'a>(win: MPI_Win) -> Result<&'a Window> {
    find(win).ok_or_else(|| unknown(win))
}

#[cold]
fn unknown(win: MPI_Win) -> Failure {
    if win == HANDLES.win_null {
        failure!(WIN, "the window is MPI_WIN_NULL")
    } else {
        failure!(WIN, "{:#x} is not the handle of a live window", win.bits())
    }
}

/// # Safety
/// The handle is live, and no reference to its window is used afterwards.
pub unsafe fn remove(win: MPI_Win) {
    let seat = Seat(win.bits() - FIRST);
    // SAFETY: `fill` made the box, and the swap takes it out of reach.
    drop(unsafe { Box::from_raw(WINDOWS[seat.0].swap(null_mut(), Acquire)) });
}

/// Blames the window that a handle names, if it names one.
pub struct OnWindow(pub MPI_Win);

impl OnWindow {
    fn blamed(&self) -> &dyn Blame {
        find(self.0).map_or(&Nobody, |window| window)
    }
}

impl Blame for OnWindow {
    fn has_default_handler(&self) -> bool {
        self.blamed().has_default_handler()
    }

    fn call_handler(&self, code: c_int, text: &str) {
        self.blamed().call_handler(code, text);
    }
}
