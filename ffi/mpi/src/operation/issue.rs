//! The arguments of an operation, and its way into the runtime.

use std::ffi::c_int;

use onesided::raw::{Call, Shape, Target, Targets};

use crate::failure::{Result, ensure};
use crate::group::peer;
use crate::host::sys::*;
use crate::request::Started;
use crate::window::Window;

/// So many of a datatype. Like [`Place`], it is small enough to travel in registers.
#[derive(Clone, Copy, PartialEq)]
pub struct Items(pub isize, pub MPI_Datatype);

/// A rank, and a displacement in its memory.
#[derive(Clone, Copy)]
pub struct Place(pub c_int, pub MPI_Aint);

/// Where a call wants its request, if it has one.
pub type Tracking<'a> = Option<&'a mut Started>;

impl Place {
    #[inline(always)]
    pub fn is_ordinary(self) -> bool {
        self.0 >= 0 && self.1 >= 0
    }

    /// Whether it is ordinary, and not `MPI_PROC_NULL`. Any other place is an error.
    #[inline(always)]
    pub fn exists(self) -> Result<bool> {
        let (exists, displacement) = (peer(self.0)?.is_some(), self.1);
        ensure!(!exists || displacement >= 0, DISP, "the displacement {} is negative", {
            displacement
        });
        Ok(exists)
    }

    /// Of use only if the place is ordinary, as the next two are.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.0 as usize
    }

    #[inline(always)]
    pub fn displacement(self) -> usize {
        self.1 as usize
    }

    #[inline(always)]
    pub fn target(self, shape: Shape) -> Target {
        Target { rank: self.rank(), displacement: self.displacement(), shape }
    }
}

/// Marks a way that is slow anyway, so that the registers go to the quick one.
#[cold]
#[inline(always)]
pub fn unlikely() {}

/// # Safety
/// The call's buffers stay valid until it is complete.
#[inline(always)]
pub unsafe fn issue(window: &Window, call: Call, request: &mut Tracking) -> onesided::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if !window.core.issue_quickly(call, request.is_some()) {
            unlikely();
            let started = window.core.issue_generally(call, request.is_some())?;
            if let Some(request) = request.as_mut().filter(|_| !started.is_done()) {
                **request = Some(Box::new(started));
            }
        }
    }
    Ok(())
}
