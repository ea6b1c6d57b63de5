//! The calls that read or change what MPI attaches to a window.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::attribute::Value;
use super::handler::Handler;
use super::state::Window;
use super::table::{OnWindow, window};
use crate::blame::Blame;
use crate::entry::{at, entry};
use crate::failure::{Result, ensure};
use crate::group::peer;
use crate::host::sys::*;
use crate::text::append;

/// A rank's memory, as far as this process can load and store it. An empty one is null,
/// except among segments that adjoin, where it lies where it would begin.
struct Segment {
    len: usize,
    unit: usize,
    base: *mut c_void,
}

impl Window {
    fn is(&self, flavor: c_int) -> bool {
        self.attributes.facts.flavor == flavor
    }

    fn dynamic(&self) -> Result<&Self> {
        ensure!(self.is(MPI_WIN_FLAVOR_DYNAMIC as c_int), RMA_FLAVOR, "the window is not dynamic");
        Ok(self)
    }

    fn segment_of(&self, rank: usize) -> Result<Segment> {
        let (mut len, unit) = self.core.extent_of(rank)?;
        let mut base = self.core.segment_of(rank)?.unwrap_or_default().cast::<c_void>();
        let is_shared = self.is(MPI_WIN_FLAVOR_SHARED as c_int);
        let adjoins = || is_shared && !self.hints.lock().is_noncontiguous();
        if base.is_null() || (len == 0 && !adjoins()) {
            (len, base) = (0, null_mut());
        }
        Ok(Segment { len, unit, base })
    }

    /// `MPI_PROC_NULL` asks for the first segment that is not empty.
    fn shared_segment(&self, rank: c_int) -> Result<Segment> {
        let is_dynamic = self.is(MPI_WIN_FLAVOR_DYNAMIC as c_int);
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
            #[blame(OnWindow(win))]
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
    #[blame(OnWindow(win))]
    fn MPI_Win_get_group(win: MPI_Win, group: *mut MPI_Group) {
        let group = at!(group);
        *group = window(win)?.team.group.copy()?;
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_set_name(win: MPI_Win, name: *const c_char) {
        ensure!(!name.is_null(), ARG, "name is a null pointer");
        let (window, name) = (window(win)?, CStr::from_ptr(name));
        window.core.set_name(&name.to_string_lossy());
        *window.name.lock() = name.to_bytes().to_vec();
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_get_name(win: MPI_Win, name: *mut c_char, len: *mut c_int) {
        let (window, len) = (window(win)?, at!(len));
        ensure!(!name.is_null(), ARG, "name is a null pointer");
        *len = 0;
        append(name, len, MPI_MAX_OBJECT_NAME, &window.name.lock());
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) {
        window(win)?.hints.lock().change(info)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_get_info(win: MPI_Win, info: *mut MPI_Info) {
        let info = at!(info);
        *info = window(win)?.hints.lock().to_info()?;
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_attach(win: MPI_Win, base: *mut c_void, size: MPI_Aint) {
        let (window, start) = (window(win)?, base as usize);
        ensure!(size >= 0, SIZE, "the size {size} is negative");
        let range = start..start.saturating_add(size as usize);
        ensure!(start != 0 || size == 0, ARG, "base is a null pointer");
        window.dynamic()?.attachments.lock().attach(&window.core, range, window)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_detach(win: MPI_Win, base: *const c_void) {
        let window = window(win)?.dynamic()?;
        window.attachments.lock().detach(&window.core, base as usize, window)
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) {
        let window = window(win)?;
        *window.handler.lock() = Handler::find(handler)?;
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_get_errhandler(win: MPI_Win, handler: *mut MPI_Errhandler) {
        let handler = at!(handler);
        let current = Arc::clone(&window(win)?.handler.lock());
        *handler = current.lend();
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_call_errhandler(win: MPI_Win, code: c_int) {
        let text = format!("MPI_Win_call_errhandler: the program raised error {code}");
        window(win)?.call_handler(code, &text);
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_set_attr(win: MPI_Win, keyval: c_int, value: *mut c_void) {
        window(win)?.attributes.set(win, keyval, Value::C(value))
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_get_attr(win: MPI_Win, keyval: c_int, value: *mut c_void, flag: *mut c_int) {
        let value = value.cast::<*mut c_void>();
        let (value, flag, found) = (at!(value), at!(flag), window(win)?.attributes.get(keyval)?);
        *flag = found.inspect(|reading| *value = reading.c).is_some().into();
        Ok(())
    }

    #[blame(OnWindow(win))]
    fn MPI_Win_delete_attr(win: MPI_Win, keyval: c_int) {
        window(win)?.attributes.delete(win, keyval)
    }
}

// In MPICH the conversions are casts, which suit these handles as they are.
#[cfg(open_mpi)]
crate::entry::export! {
    fn MPI_Win_c2f(win: MPI_Win) -> MPI_Fint { crate::host::to_fortran(win) }
    fn MPI_Win_f2c(win: MPI_Fint) -> MPI_Win { crate::host::from_fortran(win) }
}

#[cfg(standard_abi)]
crate::entry::export! {
    fn MPI_Win_toint(win: MPI_Win) -> MPI_Fint { crate::host::to_fortran(win) }
    fn MPI_Win_fromint(win: MPI_Fint) -> MPI_Win { crate::host::from_fortran(win) }
}
