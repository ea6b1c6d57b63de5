//! Asks the host how a datatype was built.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use super::form::known;
use crate::failure::Result;
use crate::host::sys::*;
use crate::host::{HANDLES, ask, check, host};

/// The arguments of most types fit without an allocation.
pub type Arguments<T> = SmallVec<[T; 16]>;

/// The constructor that made a type, and its arguments.
pub struct Recipe {
    pub combiner: u32,
    /// In the constructor's order, whatever their C types.
    pub numbers: Arguments<isize>,
    pub parts: SmallVec<[MPI_Datatype; 2]>,
}

/// Room for a constructor's arguments of each C type.
type Arrays = (*mut c_int, *mut MPI_Aint, *mut MPI_Count, *mut MPI_Datatype);

/// How many arguments of each C type a constructor took.
struct Envelope {
    combiner: c_int,
    integers: MPI_Count,
    addresses: MPI_Count,
    large: MPI_Count,
    parts: MPI_Count,
}

/// The shim for MPICH's family may find itself on a member from before MPI 4.
#[cfg(large_counts)]
static HAS_LARGE_COUNTS: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| !crate::host::library::find(c"PMPI_Type_get_envelope_c").is_null());

impl Envelope {
    fn of(handle: MPI_Datatype) -> Result<Self> {
        let mut combiner = 0;
        #[cfg(large_counts)]
        if *HAS_LARGE_COUNTS {
            let mut counts = [0; 4];
            let [i, a, l, p] = &mut counts;
            // SAFETY: the host checks the handle.
            check(unsafe { host!(PMPI_Type_get_envelope_c(handle, i, a, l, p, &mut combiner)) })?;
            let [integers, addresses, large, parts] = counts;
            return Ok(Self { combiner, integers, addresses, large, parts });
        }
        let mut counts = [0; 3];
        let [i, a, p] = &mut counts;
        // SAFETY: the host checks the handle.
        check(unsafe { host!(PMPI_Type_get_envelope(handle, i, a, p, &mut combiner)) })?;
        let [integers, addresses, parts] = counts.map(MPI_Count::from);
        Ok(Self { combiner, integers, addresses, large: 0, parts })
    }

    /// # Safety
    /// Each array has the length that the envelope gives.
    unsafe fn open(&self, handle: MPI_Datatype, to: Arrays) -> c_int {
        let Self { integers: i, addresses: a, parts: p, .. } = *self;
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(large_counts)]
            if *HAS_LARGE_COUNTS {
                let l = self.large;
                return host!(PMPI_Type_get_contents_c(handle, i, a, l, p, to.0, to.1, to.2, to.3));
            }
            host!(PMPI_Type_get_contents(handle, i as _, a as _, p as _, to.0, to.1, to.3))
        }
    }

    fn is_predefined(&self) -> bool {
        matches!(
            self.combiner as _,
            MPI_COMBINER_NAMED
                | MPI_COMBINER_F90_INTEGER
                | MPI_COMBINER_F90_REAL
                | MPI_COMBINER_F90_COMPLEX
        )
    }
}

pub fn extent_of(handle: MPI_Datatype) -> Result<isize> {
    // SAFETY: the type is live.
    Ok(ask(|out| unsafe { host!(PMPI_Type_get_extent(handle, &mut 0, out)) })? as isize)
}

impl Recipe {
    /// The family of a type from `MPI_Type_create_f90_*`, which takes `size` bytes.
    pub fn fortran_family(&self, size: usize) -> Option<Family> {
        // Two kinds may be as wide as `long double`, and only the precision tells them apart.
        let fits_long_double = || self.numbers[0] <= HANDLES.long_double_digits as isize;
        match self.combiner as _ {
            MPI_COMBINER_F90_INTEGER => Some(Family::Signed),
            MPI_COMBINER_F90_REAL if size <= 8 => Some(Family::Real),
            MPI_COMBINER_F90_REAL => fits_long_double().then_some(Family::LongReal),
            MPI_COMBINER_F90_COMPLEX if size <= 16 => Some(Family::Complex),
            MPI_COMBINER_F90_COMPLEX => fits_long_double().then_some(Family::LongComplex),
            _ => None,
        }
    }

    /// A predefined type has no parts.
    pub fn of(handle: MPI_Datatype) -> Result<Self> {
        let envelope = Envelope::of(handle)?;
        let combiner = envelope.combiner as u32;
        if combiner == MPI_COMBINER_NAMED as u32 {
            return Ok(Self { combiner, numbers: smallvec![], parts: smallvec![] });
        }
        let mut integers: Arguments<c_int> = smallvec![0; envelope.integers as usize];
        let mut addresses: Arguments<MPI_Aint> = smallvec![0; envelope.addresses as usize];
        let mut large: Arguments<MPI_Count> = smallvec![0; envelope.large as usize];
        let mut parts: SmallVec<_> = smallvec![HANDLES.datatype_null; envelope.parts as usize];
        let arrays =
            (integers.as_mut_ptr(), addresses.as_mut_ptr(), large.as_mut_ptr(), parts.as_mut_ptr());
        // SAFETY: the arrays have the envelope's lengths.
        check(unsafe { envelope.open(handle, arrays) })?;

        // In every constructor the addresses follow the integers, and the large counts are
        // adjacent.
        let integers_first = match combiner as _ {
            MPI_COMBINER_SUBARRAY => 1,
            MPI_COMBINER_DARRAY => 3,
            _ => 0,
        };
        let (before, after) = integers.split_at(integers_first);
        let numbers = (before.iter().map(|&n| n as isize))
            .chain(large.iter().map(|&n| n as isize))
            .chain(after.iter().map(|&n| n as isize))
            .chain(addresses.iter().map(|&n| n as isize));
        Ok(Self { combiner, numbers: numbers.collect(), parts })
    }
}

impl Drop for Recipe {
    /// The host has handed out a reference to each derived part.
    fn drop(&mut self) {
        for part in &mut self.parts {
            let is_predefined = match known(*part) {
                Some(known) => known.is_predefined,
                None => Envelope::of(*part).is_ok_and(|envelope| envelope.is_predefined()),
            };
            if !is_predefined {
                // SAFETY: the reference is ours.
                unsafe { host!(PMPI_Type_free(part)) };
            }
        }
    }
}
