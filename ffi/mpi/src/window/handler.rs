//! The error handlers of windows.
//!
//! A handle comes from the host, so that it converts and compares like any other. The host has no
//! window to hold a reference by, so the shim counts references, and takes over their release.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::blame::{Nobody, abort, is_fatal};
use crate::entry::{at, entry};
use crate::failure::{Result, ensure, failure};
use crate::host::sys::*;
use crate::host::{HANDLES, Handle, ask, check, host, to_fortran};

/// The references that the program holds and must free, by handle.
static LENT: Mutex<BTreeMap<usize, Vec<Arc<Handler>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub enum Callback {
    C(unsafe extern "C" fn(*mut MPI_Win, *mut c_int, ...)),
    Fortran(unsafe extern "C" fn(*mut MPI_Fint, *mut MPI_Fint)),
}

pub struct Handler {
    bits: usize,
    /// None for a predefined handler.
    callback: Option<Callback>,
}

impl Handler {
    pub fn fatal() -> Self {
        Self { bits: HANDLES.errors_are_fatal.bits(), callback: None }
    }

    fn handle(&self) -> MPI_Errhandler {
        MPI_Errhandler::from_bits(self.bits)
    }

    pub fn is_default(&self) -> bool {
        self.handle() == HANDLES.errors_are_fatal
    }

    /// A fatal handler prints `text`.
    pub fn call(&self, win: MPI_Win, code: c_int, text: &str) {
        // SAFETY: the program registered a function of this type.
        unsafe {
            match self.callback {
                Some(Callback::C(function)) => function(&mut { win }, &mut { code }),
                Some(Callback::Fortran(function)) => function(&mut to_fortran(win), &mut { code }),
                None if is_fatal(self.handle()) => abort(code, text),
                None => {}
            }
        }
    }

    pub fn find(handle: MPI_Errhandler) -> Result<Arc<Self>> {
        if is_fatal(handle) || handle == HANDLES.errors_return {
            return Ok(Arc::new(Self { bits: handle.bits(), callback: None }));
        }
        let lent =
            LENT.lock().get(&handle.bits()).and_then(|references| references.last().cloned());
        lent.ok_or_else(|| failure!(ARG, "the handler is not one from MPI_Win_create_errhandler"))
    }

    pub fn lend(self: Arc<Self>) -> MPI_Errhandler {
        let handle = self.handle();
        LENT.lock().entry(self.bits).or_default().push(self);
        handle
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        if self.callback.is_some() {
            // SAFETY: this is the host's one reference, from `create`.
            unsafe { host!(PMPI_Errhandler_free(&mut self.handle())) };
        }
    }
}

pub fn create(callback: Callback) -> Result<MPI_Errhandler> {
    extern "C" fn never_called() {}
    // SAFETY: the host has no window with this handler, so it never calls the stand-in.
    let handle = ask(|out| unsafe {
        let stand_in =
            std::mem::transmute::<extern "C" fn(), MPI_Win_errhandler_function>(never_called);
        host!(PMPI_Win_create_errhandler(stand_in, out))
    })?;
    Ok(Arc::new(Handler { bits: handle.bits(), callback: Some(callback) }).lend())
}

/// Takes back one reference from the program, if it got one of this handle from the shim.
fn take_back(handle: MPI_Errhandler) -> Option<Arc<Handler>> {
    LENT.lock().get_mut(&handle.bits())?.pop()
}

entry! {
    #[blame(Nobody)]
    fn MPI_Win_create_errhandler(
        function: MPI_Win_errhandler_function, handler: *mut MPI_Errhandler,
    ) {
        let handler = at!(handler);
        let function = function.ok_or_else(|| failure!(ARG, "the function is a null pointer"))?;
        *handler = create(Callback::C(function))?;
        Ok(())
    }

    #[blame(Nobody)]
    fn MPI_Errhandler_free(handler: *mut MPI_Errhandler) {
        ensure!(!handler.is_null(), ARG, "handler is a null pointer");
        if take_back(*handler).is_none() {
            return check(host!(PMPI_Errhandler_free(handler)));
        }
        *handler = HANDLES.errhandler_null;
        Ok(())
    }
}
