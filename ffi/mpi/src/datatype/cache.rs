//! Finds the translation of a datatype quickly.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::basic;
use super::form::{Datatype, KNOWN, Translation, known};
use super::recent::Recent;
use crate::failure::{Result, ensure};
use crate::host::sys::*;
use crate::host::{HANDLES, Handle, ask, check, host, never_copy, predefined};

/// The attribute in which a derived type keeps its translation. Its deletion is the one sure sign
/// that the type is gone and that its handle may come back as another.
static KEYVAL: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID as c_int);

pub fn prepare() -> Result {
    unsafe extern "C" fn forget(
        handle: MPI_Datatype,
        _: c_int,
        kept: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        KNOWN.remove(handle);
        // SAFETY: `learn` stored this reference. Operations in flight hold their own layouts.
        drop(unsafe { Arc::from_raw(kept.cast::<Datatype>()) });
        MPI_SUCCESS
    }
    static SEEDED: AtomicBool = AtomicBool::new(false);
    if !SEEDED.swap(true, Relaxed) {
        let entries = predefined().map(|each| {
            let datatype = basic::describe(each.handle, |_| Some(each.family))?;
            Ok((each.handle, &*Box::leak(Box::new(datatype))))
        });
        KNOWN.seed(&entries.collect::<Result<Vec<_>>>()?);
    }
    // SAFETY: the callbacks need no state.
    let keyval = ask(|out| unsafe {
        host!(PMPI_Type_create_keyval(Some(never_copy), Some(forget), out, null_mut()))
    })?;
    KEYVAL.store(keyval, Relaxed);
    Ok(())
}

#[inline(always)]
pub fn translate<'a>(handle: MPI_Datatype) -> Result<Translation<'a>> {
    known(handle).map_or_else(|| learn(handle), |known| Ok(Translation::Kept(known)))
}

#[inline(never)]
fn learn<'a>(handle: MPI_Datatype) -> Result<Translation<'a>> {
    // Without the lock, a second thread's attribute would delete the first's while that is in use.
    static RECENT: Mutex<Recent> = Mutex::new(Recent::new());
    ensure!(handle != HANDLES.datatype_null && handle.bits() != 0, TYPE, "the datatype is null");

    let mut recent = RECENT.lock();
    let (keyval, mut kept) = (KEYVAL.load(Relaxed), null_mut::<Datatype>());
    // SAFETY: the attribute is a reference that lives as long as the type, and leaves `KNOWN` with it.
    unsafe {
        if ask(|found| host!(PMPI_Type_get_attr(handle, keyval, (&raw mut kept).cast(), found)))?
            == 0
        {
            let (datatype, is_worth_keeping) = recent.translate(handle)?;
            if !is_worth_keeping {
                return Ok(Translation::Passing(datatype));
            }
            kept = Arc::into_raw(datatype).cast_mut();
            check(host!(PMPI_Type_set_attr(handle, keyval, kept.cast())))?;
        }
        KNOWN.offer(handle, kept);
        Ok(Translation::Kept(&*kept))
    }
}
