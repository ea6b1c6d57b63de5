//! A window's group, name and segments.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use onesided_c::onesided_window_segment_of;

use super::Window;
use super::table::window;
use crate::entry::{at, entry};
use crate::epoch::peer;
use crate::failure::{Result, append, ensure, status};
use crate::host::sys::*;

/// A rank's memory, as far as this process can load and store it. An empty one is null,
/// except among segments that adjoin, where it lies where it would begin.
struct Segment {
    len: usize,
    unit: usize,
    base: *mut c_void,
}

impl Window {
    fn segment_of(&self, rank: usize) -> Result<Segment> {
        let (mut len, mut unit, mut base) = (0, 1, null_mut());
        status(onesided_window_segment_of(
            self.raw(),
            rank,
            Some(&mut len),
            Some(&mut unit),
            Some(&mut base),
        ))?;
        let is_shared = self.facts.flavor == MPI_WIN_FLAVOR_SHARED as c_int;
        let adjoins = || is_shared && !self.hints.lock().is_noncontiguous();
        if base.is_null() || (len == 0 && !adjoins()) {
            (len, base) = (0, null_mut());
        }
        Ok(Segment { len, unit, base })
    }

    /// `MPI_PROC_NULL` asks for the first segment that is not empty.
    fn shared_segment(&self, rank: c_int) -> Result<Segment> {
        let is_dynamic = self.facts.flavor == MPI_WIN_FLAVOR_DYNAMIC as c_int;
        ensure!(!is_dynamic, RMA_FLAVOR, "a dynamic window has no segments");
        if let Some(rank) = peer(rank)? {
            return self.segment_of(rank);
        }
        (0..self.team.group.size()?)
            .map(|rank| self.segment_of(rank))
            .find(|segment| !matches!(segment, Ok(Segment { len: 0, .. })))
            .unwrap_or_else(|| self.segment_of(0))
    }
}

/// Exports `MPI_Win_shared_query` for one type of displacement unit.
macro_rules! shared_query {
    ($name:ident, $Unit:ty) => {
        entry! {
            #[blame(Window(win))]
            fn $name(
                win: MPI_Win, rank: c_int, size: *mut MPI_Aint, unit: *mut $Unit, base: *mut c_void,
            ) {
                let segment = window(win)?.shared_segment(rank)?;
                let base = base.cast::<*mut c_void>();
                let outputs = (at!(size), at!(unit), at!(base));
                (*outputs.0, *outputs.1) = (segment.len as MPI_Aint, segment.unit as $Unit);
                *outputs.2 = segment.base;
                Ok(())
            }
        }
    };
}

shared_query!(MPI_Win_shared_query, c_int);
#[cfg(large_counts)]
shared_query!(MPI_Win_shared_query_c, MPI_Aint);

entry! {
    #[blame(Window(win))]
    fn MPI_Win_get_group(win: MPI_Win, group: *mut MPI_Group) {
        let group = at!(group);
        *group = window(win)?.team.group.copy()?;
        Ok(())
    }

    #[blame(Window(win))]
    fn MPI_Win_set_name(win: MPI_Win, name: *const c_char) {
        ensure!(!name.is_null(), ARG, "name is a null pointer");
        let (window, name) = (window(win)?, CStr::from_ptr(name));
        window.core().set_name(&name.to_string_lossy());
        *window.name.lock() = name.to_bytes().to_vec();
        Ok(())
    }

    #[blame(Window(win))]
    fn MPI_Win_get_name(win: MPI_Win, name: *mut c_char, len: *mut c_int) {
        let (window, len) = (window(win)?, at!(len));
        ensure!(!name.is_null(), ARG, "name is a null pointer");
        *len = 0;
        append(name, len, MPI_MAX_OBJECT_NAME, &window.name.lock());
        Ok(())
    }
}
