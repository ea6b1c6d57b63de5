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

/// How many arguments of each C type a constructor took.
#[derive(Default)]
struct Envelope {
    combiner: c_int,
    integers: Count,
    addresses: Count,
    large: Count,
    parts: Count,
}

#[cfg(large_counts)]
type Count = MPI_Count;
#[cfg(not(large_counts))]
type Count = c_int;

impl Envelope {
    fn of(handle: MPI_Datatype) -> Result<Self> {
        let mut envelope = Self::default();
        #[allow(unused_variables)]
        let Self { combiner, integers, addresses, large, parts } = &mut envelope;
        #[cfg(large_counts)]
        // SAFETY: the host checks the handle.
        check(unsafe {
            host!(PMPI_Type_get_envelope_c(handle, integers, addresses, large, parts, combiner))
        })?;
        #[cfg(not(large_counts))]
        // SAFETY: the host checks the handle.
        check(unsafe {
            host!(PMPI_Type_get_envelope(handle, integers, addresses, parts, combiner))
        })?;
        Ok(envelope)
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
        #[allow(unused_variables)]
        let Envelope { integers: i, addresses: a, large: l, parts: p, .. } = envelope;
        #[allow(unused_variables)]
        let (to_i, to_a, to_l, to_p) =
            (integers.as_mut_ptr(), addresses.as_mut_ptr(), large.as_mut_ptr(), parts.as_mut_ptr());
        #[cfg(large_counts)]
        // SAFETY: each array has the length given for it.
        check(unsafe {
            host!(PMPI_Type_get_contents_c(handle, i, a, l, p, to_i, to_a, to_l, to_p))
        })?;
        #[cfg(not(large_counts))]
        // SAFETY: each array has the length given for it.
        check(unsafe { host!(PMPI_Type_get_contents(handle, i, a, p, to_i, to_a, to_p)) })?;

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
