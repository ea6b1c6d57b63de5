//! What the shim knows about a datatype, and how it finds that quickly.

mod basic;
mod flatten;
mod recent;
mod recipe;

use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use onesided_c::*;
use parking_lot::Mutex;

use self::recent::Recent;
use crate::directory::Directory;
use crate::failure::{Result, ensure, failure, status};
use crate::host::handles::{DATATYPE_NULL, Handle, predefined};
use crate::host::sys::*;
use crate::host::{ask, check, never_copy};

/// Every predefined type, and each derived one in use that found its slot free.
static KNOWN: Directory<Datatype, 1024> = Directory::new();

/// The attribute in which a derived type keeps its translation. Its deletion is the one sure sign
/// that the type is gone and that its handle may come back as another.
static KEYVAL: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID as c_int);

pub struct Datatype {
    /// The bytes of the type map, which put and get move.
    pub exact: Form,
    /// Where that differs, whole elements as the reductions see them: `MPI_SHORT_INT` has a hole.
    padded: Option<Form>,
    pub content: Content,
    pub is_predefined: bool,
}

/// What a datatype is made of.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Nothing,
    Elements(onesided_element),
    /// A type without arithmetic here, such as `REAL*16`. It is replaced and read as these
    /// elements.
    Opaque(onesided_element),
    Mixed,
}

impl Content {
    /// The same, with any signed integer taken for the unsigned one of its size.
    pub fn unsigned(self) -> Self {
        match self {
            Self::Elements(signed @ ONESIDED_I8..=ONESIDED_I128) => {
                Self::Elements(signed - ONESIDED_I8 + ONESIDED_U8)
            }
            other => other,
        }
    }

    fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, one) | (one, Self::Nothing) => one,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

pub struct Form {
    pub size: usize,
    /// A predefined type without padding: copies of it are plain bytes.
    pub is_dense: bool,
    layout: Box<onesided_layout>,
}

impl Form {
    fn new(layout: Box<onesided_layout>) -> Result<Self> {
        let mut size = 0;
        status(onesided_layout_query(Some(&layout), Some(&mut size), None, None, None))?;
        Ok(Self { size, is_dense: false, layout })
    }

    /// The bytes in `count` copies.
    pub fn bytes(&self, count: isize) -> Result<usize> {
        ensure!(count >= 0, COUNT, "the count {count} is negative");
        let bytes = self.size.checked_mul(count as usize);
        bytes.ok_or_else(|| failure!(COUNT, "{count} items of {} bytes overflow", self.size))
    }

    /// The unsigned integer that one copy is, if its bytes adjoin and start at its address.
    pub fn as_word(&self) -> Option<onesided_element> {
        let (mut start, mut end) = (0, 0);
        onesided_layout_query(Some(&self.layout), None, None, Some(&mut start), Some(&mut end));
        basic::word(self.size).filter(|_| (start, end) == (0, self.size as isize))
    }

    /// The first `limit` bytes of `count` copies.
    pub fn shape(&self, count: isize, limit: usize) -> onesided_shape<'_> {
        if self.is_dense {
            onesided_shape { layout: None, count: limit, limit: 0 }
        } else {
            onesided_shape { layout: Some(&self.layout), count: count as usize, limit }
        }
    }
}

impl Datatype {
    /// The form that accumulates use.
    pub fn whole_elements(&self) -> &Form {
        self.padded.as_ref().unwrap_or(&self.exact)
    }
}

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
        PMPI_Type_create_keyval(Some(never_copy), Some(forget), out, null_mut())
    })?;
    KEYVAL.store(keyval, Relaxed);
    Ok(())
}

/// A type that can be found without asking the host. MPI forbids freeing it during the call.
#[inline(always)]
pub fn known<'a>(handle: MPI_Datatype) -> Option<&'a Datatype> {
    KNOWN.get(handle)
}

/// A translation that lasts for one call.
pub enum Translation<'a> {
    Kept(&'a Datatype),
    Passing(Arc<Datatype>),
}

impl Deref for Translation<'_> {
    type Target = Datatype;

    #[inline(always)]
    fn deref(&self) -> &Datatype {
        match self {
            Self::Kept(datatype) => datatype,
            Self::Passing(datatype) => datatype,
        }
    }
}

#[inline(always)]
pub fn translate<'a>(handle: MPI_Datatype) -> Result<Translation<'a>> {
    known(handle).map_or_else(|| learn(handle), |known| Ok(Translation::Kept(known)))
}

#[inline(never)]
fn learn<'a>(handle: MPI_Datatype) -> Result<Translation<'a>> {
    // Without the lock, a second thread's attribute would delete the first's while that is in use.
    static RECENT: Mutex<Recent> = Mutex::new(Recent::new());
    ensure!(handle != DATATYPE_NULL && handle.bits() != 0, TYPE, "the datatype is null");

    let mut recent = RECENT.lock();
    let (keyval, mut kept) = (KEYVAL.load(Relaxed), null_mut::<Datatype>());
    // SAFETY: the attribute is a reference that lives as long as the type, and leaves `KNOWN` with it.
    unsafe {
        if ask(|found| PMPI_Type_get_attr(handle, keyval, (&raw mut kept).cast(), found))? == 0 {
            let (datatype, is_worth_keeping) = recent.translate(handle)?;
            if !is_worth_keeping {
                return Ok(Translation::Passing(datatype));
            }
            kept = Arc::into_raw(datatype).cast_mut();
            check(PMPI_Type_set_attr(handle, keyval, kept.cast()))?;
        }
        KNOWN.offer(handle, kept);
        Ok(Translation::Kept(&*kept))
    }
}
