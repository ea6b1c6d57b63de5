//! `MPI_Alloc_mem` and `MPI_Free_mem`. Other ranks of the host can map this memory, so a window
//! created over it is as fast as an allocated one.

use std::ffi::c_void;
use std::ptr::NonNull;

use onesided::raw::Heap;

use crate::blame::Nobody;
use crate::entry::{at, entry};
use crate::failure::{Result, ensure, failure};
use crate::heap;
use crate::host::sys::*;
use crate::host::{check, host, info_value};

/// What the runtime's memory has unasked.
pub const ALIGNMENT: usize = 64;

/// The alignment that an info object asks for, and at least [`ALIGNMENT`].
pub fn alignment(info: MPI_Info) -> Result<usize> {
    let Some(text) = info_value(info, c"mpi_minimum_memory_alignment")? else {
        return Ok(ALIGNMENT);
    };
    let asked =
        text.to_string_lossy().trim().parse().ok().filter(|bytes: &usize| bytes.is_power_of_two());
    let asked = asked
        .ok_or_else(|| failure!(INFO_VALUE, "the alignment {text:?} is not a power of two"))?;
    Ok(asked.max(ALIGNMENT))
}

entry! {
    #[blame(Nobody)]
    fn MPI_Alloc_mem(size: MPI_Aint, info: MPI_Info, baseptr: *mut c_void) {
        ensure!(size >= 0, SIZE, "the size {size} is negative");
        let (baseptr, alignment) = (baseptr.cast::<*mut c_void>(), alignment(info)?);
        let output = at!(baseptr);
        // Without shared memory to spare, the host's heap serves windows too.
        match heap::get().and_then(|heap| heap.allocate(size as usize, alignment, false)) {
            Some(block) => {
                *output = block.as_ptr().cast();
                Ok(())
            }
            None => check(host!(PMPI_Alloc_mem(size, info, baseptr.cast()))),
        }
    }

    #[blame(Nobody)]
    fn MPI_Free_mem(base: *mut c_void) {
        let Some(block) = NonNull::new(base.cast()).filter(|_| Heap::holds(base.cast())) else {
            return check(host!(PMPI_Free_mem(base)));
        };
        let (heap, _) = heap::find(block)
            .ok_or_else(|| failure!(ARG, "{base:p} is not from MPI_Alloc_mem, or was freed"))?;
        heap.free(block);
        Ok(())
    }
}
