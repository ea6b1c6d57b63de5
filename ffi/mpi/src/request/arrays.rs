//! The calls that take an array of requests, in which the shim's may stand beside the host's.
//!
//! The host gets a copy of the array with `MPI_REQUEST_NULL` in place of each of ours. A test
//! drives progress at most once, however many requests it looks at.

use std::ffi::c_int;

use super::table::Request;
use crate::entry::export;
use crate::failure::{Failure, Result, ensure};
use crate::host::sys::*;
use crate::host::{HANDLES, host};
use crate::runtime;
use crate::window::OnWindow;

/// An array that holds at least one request of the shim.
struct Mixed {
    call: &'static str,
    handles: *mut MPI_Request,
    count: usize,
    /// The call only looks: it frees no request, and must not write to the array.
    keep: bool,
}

/// Where a call stores one status for each request that it reports.
#[derive(Clone, Copy)]
struct Statuses(*mut MPI_Status);

impl Statuses {
    /// `MPI_STATUSES_IGNORE` is the same constant as `MPI_STATUS_IGNORE` in both hosts.
    fn at(self, index: usize) -> *mut MPI_Status {
        if self.0 == HANDLES.status_ignore { self.0 } else { self.0.wrapping_add(index) }
    }

    /// The code of a call that filled `count` statuses, given the host's code for its own part and
    /// the positions and codes of our requests.
    ///
    /// # Safety
    /// There are `count` statuses, or they are ignored.
    unsafe fn conclude(self, count: usize, host_code: c_int, failed: &[(usize, c_int)]) -> c_int {
        if failed.is_empty() {
            return host_code;
        }
        if self.0 != HANDLES.status_ignore {
            // SAFETY: the caller's promise.
            let statuses = unsafe { std::slice::from_raw_parts_mut(self.0, count) };
            if host_code == MPI_SUCCESS {
                statuses.iter_mut().for_each(|status| status.MPI_ERROR = MPI_SUCCESS);
            }
            failed.iter().for_each(|&(position, code)| statuses[position].MPI_ERROR = code);
        }
        MPI_ERR_IN_STATUS
    }
}

impl Mixed {
    /// None if the host can have the call to itself, as it can if the arguments are bad.
    ///
    /// # Safety
    /// The array is null or has `count` handles, and outlives the result.
    #[inline(always)]
    unsafe fn new(call: &'static str, count: c_int, handles: *const MPI_Request) -> Option<Self> {
        let count = usize::try_from(count).ok().filter(|_| !handles.is_null())?;
        let mixed = Self { call, handles: handles.cast_mut(), count, keep: false };
        let has_ours = mixed.ours().next().is_some();
        has_ours.then_some(mixed)
    }

    /// A request that has ended is found again and again, and must not hold up the others.
    #[cfg(status_arrays)]
    fn kept(self) -> Self {
        runtime::poll_all();
        Self { keep: true, ..self }
    }

    fn get(&self, index: usize) -> MPI_Request {
        // SAFETY: every index comes from `0..count`.
        unsafe { self.handles.add(index).read() }
    }

    fn set(&self, index: usize, handle: MPI_Request) {
        if !self.keep {
            // SAFETY: as in `get`, and the call may change its array.
            unsafe { self.handles.add(index).write(handle) };
        }
    }

    fn ours(&self) -> impl Iterator<Item = (usize, Request)> {
        (0..self.count).filter_map(|index| Some((index, Request::of(self.get(index))?)))
    }

    fn has_theirs(&self) -> bool {
        (0..self.count)
            .map(|index| self.get(index))
            .any(|handle| handle != HANDLES.request_null && Request::of(handle).is_none())
    }

    /// Runs a call of the host on its own requests.
    fn theirs(&self, call: impl FnOnce(*mut MPI_Request) -> c_int) -> c_int {
        let hide =
            |handle| if Request::of(handle).is_some() { HANDLES.request_null } else { handle };
        let mut copy: Vec<_> = (0..self.count).map(|index| hide(self.get(index))).collect();
        let code = call(copy.as_mut_ptr());
        for (index, handle) in copy.into_iter().enumerate() {
            if Request::of(self.get(index)).is_none() {
                self.set(index, handle);
            }
        }
        code
    }

    /// Reports the request at `index`, which has ended, and gives its code.
    unsafe fn report(&self, index: usize, request: Request, status: *mut MPI_Status) -> c_int {
        self.set(index, HANDLES.request_null);
        // SAFETY: the caller passes on one of its call's statuses.
        unsafe { request.report(self.call, self.keep, status) }
    }

    /// The code of a call, whose failure as a whole goes to the window of a pending request.
    fn finish(&self, outcome: Result<c_int>) -> c_int {
        outcome.unwrap_or_else(|failure: Failure| {
            let win =
                self.ours().map(|(_, request)| request.win()).find(|&win| win != HANDLES.win_null);
            failure.raise(self.call, OnWindow(win.unwrap_or(HANDLES.win_null)))
        })
    }

    /// Repeats a test until it gives a code, driving both the runtime and the host.
    fn repeat(&self, mut test: impl FnMut() -> Result<Option<c_int>>) -> Result<c_int> {
        let mut outcome = test().transpose();
        if let (None, Some((_, pending))) = (&outcome, self.ours().next()) {
            pending.wait_until(&mut || {
                outcome = outcome.take().or_else(|| test().transpose());
                outcome.is_some()
            })?;
        }
        outcome.expect("the wait ends only with an outcome")
    }

    /// Reports every one of our requests, all of which have ended, after the host's.
    unsafe fn report_all(&self, statuses: Statuses, host_code: c_int) -> c_int {
        // SAFETY: the call has one status for each request.
        unsafe {
            let codes = self
                .ours()
                .map(|(index, request)| (index, self.report(index, request, statuses.at(index))));
            let failed: Vec<_> = codes.filter(|&(_, code)| code != MPI_SUCCESS).collect();
            statuses.conclude(self.count, host_code, &failed)
        }
    }

    unsafe fn wait_all(&self, statuses: Statuses) -> Result<c_int> {
        self.ours().try_for_each(|(_, request)| request.wait())?;
        // SAFETY: the arguments of `MPI_Waitall`.
        unsafe {
            let code = if self.has_theirs() || statuses.0 != HANDLES.status_ignore {
                self.theirs(|handles| host!(PMPI_Waitall(self.count as c_int, handles, statuses.0)))
            } else {
                MPI_SUCCESS
            };
            Ok(self.report_all(statuses, code))
        }
    }

    /// Reports all requests or none. `host` sets `flag` for its own.
    unsafe fn test_all(
        &self,
        flag: *mut c_int,
        statuses: Statuses,
        host: impl FnOnce(*mut MPI_Request) -> c_int,
    ) -> Result<c_int> {
        ensure!(!flag.is_null(), ARG, "flag is a null pointer");
        // SAFETY: the arguments of `MPI_Testall`.
        unsafe {
            *flag = 0;
            let mut has_polled = self.keep;
            for (_, request) in self.ours() {
                while !request.has_ended()? {
                    if std::mem::replace(&mut has_polled, true) {
                        return Ok(MPI_SUCCESS);
                    }
                    runtime::poll_all();
                }
            }
            let code = self.theirs(host);
            Ok(if *flag == 0 { code } else { self.report_all(statuses, code) })
        }
    }

    /// Reports one request, or gives None. `host` sets `index` to one of its own, if any has ended.
    unsafe fn test_any(
        &self,
        index: *mut c_int,
        status: *mut MPI_Status,
        host: impl FnOnce(*mut MPI_Request) -> c_int,
    ) -> Result<Option<c_int>> {
        ensure!(!index.is_null(), ARG, "index is a null pointer");
        // SAFETY: the arguments of `MPI_Testany`.
        unsafe {
            for (position, request) in self.ours() {
                if request.has_ended()? {
                    *index = position as c_int;
                    return Ok(Some(self.report(position, request, status)));
                }
            }
            *index = MPI_UNDEFINED;
            let code = if self.has_theirs() { self.theirs(host) } else { MPI_SUCCESS };
            Ok((code != MPI_SUCCESS || *index != MPI_UNDEFINED).then_some(code))
        }
    }

    /// Reports the requests that have ended, or gives None. `host` lists its own first.
    unsafe fn test_some(
        &self,
        count: *mut c_int,
        indices: *mut c_int,
        statuses: Statuses,
        host: impl FnOnce(*mut MPI_Request) -> c_int,
    ) -> Result<Option<c_int>> {
        ensure!(!count.is_null() && !indices.is_null(), ARG, "an output is a null pointer");
        let mut ended = Vec::new();
        for (index, request) in self.ours() {
            ended.extend(request.has_ended()?.then_some((index, request)));
        }
        // SAFETY: the arguments of `MPI_Testsome`, which have room for every request.
        unsafe {
            *count = 0;
            let code = if self.has_theirs() { self.theirs(host) } else { MPI_SUCCESS };
            let (mut listed, mut failed) = (usize::try_from(*count).unwrap_or(0), Vec::new());
            for (index, request) in ended {
                indices.add(listed).write(index as c_int);
                let code = self.report(index, request, statuses.at(listed));
                failed.extend((code != MPI_SUCCESS).then_some((listed, code)));
                listed += 1;
            }
            *count = listed as c_int;
            Ok((code != MPI_SUCCESS || listed > 0)
                .then(|| statuses.conclude(listed, code, &failed)))
        }
    }

    /// The code of a test that the program repeats. Finding nothing, it drives progress once.
    ///
    /// # Safety
    /// `flag` is null or a flag.
    unsafe fn once(&self, flag: *mut c_int, test: impl Fn() -> Result<Option<c_int>>) -> c_int {
        let mut outcome = test();
        if matches!(outcome, Ok(None)) && !self.keep {
            runtime::poll_all();
            outcome = test();
        }
        // SAFETY: the caller passes null or a flag.
        if let Some(flag) = unsafe { flag.as_mut() } {
            *flag = matches!(outcome, Ok(Some(_))).into();
        }
        self.finish(outcome.map(|code| code.unwrap_or(MPI_SUCCESS)))
    }
}

export! {
    fn MPI_Waitall(count: c_int, handles: *mut MPI_Request, statuses: *mut MPI_Status) -> c_int {
        match Mixed::new("MPI_Waitall", count, handles) {
            Some(mixed) => mixed.finish(mixed.wait_all(Statuses(statuses))),
            None => host!(PMPI_Waitall(count, handles, statuses)),
        }
    }

    fn MPI_Waitany(
        count: c_int, handles: *mut MPI_Request, index: *mut c_int, status: *mut MPI_Status,
    ) -> c_int {
        let host = |handles| host!(PMPI_Testany(count, handles, index, &mut 0, status));
        match Mixed::new("MPI_Waitany", count, handles) {
            Some(mixed) => mixed.finish(mixed.repeat(|| mixed.test_any(index, status, host))),
            None => host!(PMPI_Waitany(count, handles, index, status)),
        }
    }

    fn MPI_Waitsome(
        count: c_int, handles: *mut MPI_Request, ended: *mut c_int, indices: *mut c_int,
        statuses: *mut MPI_Status,
    ) -> c_int {
        let host = |handles| host!(PMPI_Testsome(count, handles, ended, indices, statuses));
        match Mixed::new("MPI_Waitsome", count, handles) {
            Some(mixed) => {
                let test = || mixed.test_some(ended, indices, Statuses(statuses), host);
                mixed.finish(mixed.repeat(test))
            }
            None => host!(PMPI_Waitsome(count, handles, ended, indices, statuses)),
        }
    }
}

/// Exports the three tests of an array. `$adapt` is applied to each [`Mixed`].
macro_rules! tests {
    (
        $all:ident = $host_all:ident, $any:ident = $host_any:ident, $some:ident = $host_some:ident,
        $Array:ty, $adapt:expr
    ) => {
        export! {
            fn $all(
                count: c_int, handles: $Array, flag: *mut c_int, statuses: *mut MPI_Status,
            ) -> c_int {
                let host = |handles: *mut MPI_Request| {
                    host!($host_all(count, handles, flag, statuses))
                };
                match Mixed::new(stringify!($all), count, handles).map($adapt) {
                    Some(mixed) => mixed.finish(mixed.test_all(flag, Statuses(statuses), host)),
                    None => host(handles as _),
                }
            }

            fn $any(
                count: c_int, handles: $Array, index: *mut c_int, flag: *mut c_int,
                status: *mut MPI_Status,
            ) -> c_int {
                let host = |handles: *mut MPI_Request| {
                    host!($host_any(count, handles, index, flag, status))
                };
                match Mixed::new(stringify!($any), count, handles).map($adapt) {
                    Some(mixed) => mixed.once(flag, || mixed.test_any(index, status, host)),
                    None => host(handles as _),
                }
            }

            fn $some(
                count: c_int, handles: $Array, ended: *mut c_int, indices: *mut c_int,
                statuses: *mut MPI_Status,
            ) -> c_int {
                let host = |handles: *mut MPI_Request| {
                    host!($host_some(count, handles, ended, indices, statuses))
                };
                match Mixed::new(stringify!($some), count, handles).map($adapt) {
                    Some(mixed) => {
                        let test = || mixed.test_some(ended, indices, Statuses(statuses), host);
                        mixed.once(std::ptr::null_mut(), test)
                    }
                    None => host(handles as _),
                }
            }
        }
    };
}

tests!(
    MPI_Testall = PMPI_Testall,
    MPI_Testany = PMPI_Testany,
    MPI_Testsome = PMPI_Testsome,
    *mut MPI_Request,
    std::convert::identity
);

#[cfg(status_arrays)]
tests!(
    MPI_Request_get_status_all = PMPI_Request_get_status_all,
    MPI_Request_get_status_any = PMPI_Request_get_status_any,
    MPI_Request_get_status_some = PMPI_Request_get_status_some,
    *const MPI_Request,
    Mixed::kept
);
