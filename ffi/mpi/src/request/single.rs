//! The calls that take one request.

use std::ffi::c_int;

use super::table::Request;
use crate::entry::export;
use crate::failure::failure;
use crate::host::sys::*;
use crate::host::{HANDLES, host};
use crate::tolerance::Bend;
use crate::window::OnWindow;

/// # Safety
/// The pointer is null, which the host reports, or points at a handle.
#[inline(always)]
unsafe fn ours(handle: *mut MPI_Request) -> Option<Request> {
    // SAFETY: the caller's promise.
    Request::of(*unsafe { handle.as_ref() }?)
}

#[inline(never)]
unsafe fn wait(request: Request, handle: *mut MPI_Request, status: *mut MPI_Status) -> c_int {
    if let Err(failure) = request.wait() {
        return failure.raise("MPI_Wait", OnWindow(request.win()));
    }
    // SAFETY: the arguments of `MPI_Wait`.
    unsafe {
        *handle = HANDLES.request_null;
        request.report("MPI_Wait", false, status)
    }
}

/// With a handle to clear it frees a request that has ended, and without one it only looks.
#[inline(never)]
unsafe fn test(
    call: &str,
    request: Request,
    handle: Option<&mut MPI_Request>,
    flag: *mut c_int,
    status: *mut MPI_Status,
) -> c_int {
    let ended =
        if flag.is_null() { Err(failure!(ARG, "flag is a null pointer")) } else { request.test() };
    let has_ended = match ended {
        Ok(has_ended) => has_ended,
        Err(failure) => return failure.raise(call, OnWindow(request.win())),
    };
    // SAFETY: the arguments of `MPI_Test`.
    unsafe {
        *flag = has_ended.into();
        if !has_ended {
            return MPI_SUCCESS;
        }
        let keep = handle.map(|handle| *handle = HANDLES.request_null).is_none();
        request.report(call, keep, status)
    }
}

export! {
    fn MPI_Wait(handle: *mut MPI_Request, status: *mut MPI_Status) -> c_int {
        match ours(handle) {
            Some(Request::FINISHED) if status == HANDLES.status_ignore => {
                *handle = HANDLES.request_null;
                MPI_SUCCESS
            }
            Some(request) => wait(request, handle, status),
            None => host!(PMPI_Wait(handle, status)),
        }
    }

    fn MPI_Test(handle: *mut MPI_Request, flag: *mut c_int, status: *mut MPI_Status) -> c_int {
        match ours(handle) {
            Some(request) => test("MPI_Test", request, Some(&mut *handle), flag, status),
            None => host!(PMPI_Test(handle, flag, status)),
        }
    }

    fn MPI_Request_get_status(
        handle: MPI_Request, flag: *mut c_int, status: *mut MPI_Status,
    ) -> c_int {
        match Request::of(handle) {
            Some(request) => test("MPI_Request_get_status", request, None, flag, status),
            None => host!(PMPI_Request_get_status(handle, flag, status)),
        }
    }

    fn MPI_Request_free(handle: *mut MPI_Request) -> c_int {
        let Some(request) = ours(handle) else { return host!(PMPI_Request_free(handle)) };
        *handle = HANDLES.request_null;
        request.report("MPI_Request_free", false, HANDLES.status_ignore)
    }

    fn MPI_Cancel(handle: *mut MPI_Request) -> c_int {
        let Some(request) = ours(handle) else { return host!(PMPI_Cancel(handle)) };
        let refusal = failure!(REQUEST, "a one-sided operation cannot be cancelled");
        let blame = OnWindow(request.win());
        let outcome = Bend::Cancel.excuse(refusal, &blame);
        outcome.map_or_else(|refusal| refusal.raise("MPI_Cancel", blame), |()| MPI_SUCCESS)
    }

    // Open MPI numbers its own requests from 0 in Fortran, and has -1 for an invalid one.
    #[cfg(open_mpi)]
    fn MPI_Request_c2f(handle: MPI_Request) -> MPI_Fint {
        match Request::of(handle) {
            Some(request) => -2 - request.0 as MPI_Fint,
            None => host!(PMPI_Request_c2f(handle)),
        }
    }

    #[cfg(open_mpi)]
    fn MPI_Request_f2c(handle: MPI_Fint) -> MPI_Request {
        match handle {
            ..-1 => Request((-2 - handle) as usize).handle(),
            _ => host!(PMPI_Request_f2c(handle)),
        }
    }

    // MPICH never gives these numbers, and a host that counts its requests never gets so far.
    #[cfg(standard_abi)]
    fn MPI_Request_toint(handle: MPI_Request) -> c_int {
        match Request::of(handle) {
            Some(request) => (Request::MPICH_FIRST + request.0) as c_int,
            None => host!(PMPI_Request_toint(handle)),
        }
    }

    #[cfg(standard_abi)]
    fn MPI_Request_fromint(handle: c_int) -> MPI_Request {
        match (handle as usize).wrapping_sub(Request::MPICH_FIRST) {
            number @ ..Request::COUNT => Request(number).handle(),
            _ => host!(PMPI_Request_fromint(handle)),
        }
    }
}
