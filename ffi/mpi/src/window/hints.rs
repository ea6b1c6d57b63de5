//! The info keys that MPI defines for windows, and one of Open MPI's.

use std::ffi::{CStr, CString};

use onesided::raw;

use crate::failure::Result;
use crate::host::sys::*;
use crate::host::{ask, check, host, info_value};

/// The first three take effect at creation, and stay. The runtime needs none of the others.
const DEFAULTS: [(&CStr, &CStr); 7] = [
    (c"accumulate_ordering", c"rar,raw,war,waw"),
    (c"alloc_shared_noncontig", c"false"),
    (c"acc_single_intrinsic", c"false"),
    (c"accumulate_ops", c"same_op_no_op"),
    (c"no_locks", c"false"),
    (c"same_disp_unit", c"false"),
    (c"same_size", c"false"),
];
const ORDERING: usize = 0;
const NONCONTIGUOUS: usize = 1;
const SINGLE_INTRINSIC: usize = 2;
const FIRST_CHANGEABLE: usize = 3;

/// What the program gave for each key of [`DEFAULTS`].
#[derive(Default)]
pub struct Hints([Option<CString>; DEFAULTS.len()]);

impl Hints {
    pub fn new(info: MPI_Info) -> Result<Self> {
        let mut hints = Self::default();
        hints.read(info, 0)?;
        Ok(hints)
    }

    pub fn change(&mut self, info: MPI_Info) -> Result {
        self.read(info, FIRST_CHANGEABLE)
    }

    fn read(&mut self, info: MPI_Info, first: usize) -> Result {
        for (value, (key, _)) in self.0.iter_mut().zip(DEFAULTS).skip(first) {
            *value = info_value(info, key)?.or(value.take());
        }
        Ok(())
    }

    fn is(&self, key: usize, value: &CStr) -> bool {
        self.0[key].as_deref() == Some(value)
    }

    pub fn is_noncontiguous(&self) -> bool {
        self.is(NONCONTIGUOUS, c"true")
    }

    pub fn for_runtime(&self, is_shared: bool) -> raw::Hints {
        let mut hints = raw::Hints::empty();
        hints.set(raw::Hints::UNORDERED_ACCUMULATES, self.is(ORDERING, c"none"));
        hints.set(raw::Hints::SINGLE_WORD_ATOMICS, self.is(SINGLE_INTRINSIC, c"true"));
        hints.set(raw::Hints::PADDED_SEGMENTS, is_shared && self.is_noncontiguous());
        hints
    }

    pub fn to_info(&self) -> Result<MPI_Info> {
        // SAFETY: keys and values are C strings.
        unsafe {
            let info = ask(|out| host!(PMPI_Info_create(out)))?;
            for (value, (key, default)) in self.0.iter().zip(DEFAULTS) {
                let value = value.as_deref().unwrap_or(default);
                check(host!(PMPI_Info_set(info, key.as_ptr(), value.as_ptr())))?;
            }
            Ok(info)
        }
    }
}
