//! `MPI_Alloc_mem` and `MPI_Free_mem`. Other ranks of the host can map this memory, so a window
//! created over it is as fast as an allocated one.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;

use onesided::raw::Memory;
use parking_lot::Mutex;

use crate::blame::Nobody;
use crate::entry::{at, entry};
use crate::failure::{Result, ensure, failure};
use crate::host::sys::*;
use crate::host::{check, host, info_value};
use crate::runtime;

/// What the runtime's memory has unasked.
pub const ALIGNMENT: usize = 64;

static ALLOCATED: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

/// Lately freed allocations, the newest first. Like `malloc`, this keeps a few pages for a program
/// that takes a buffer for each step, which would otherwise fault them all in again.
static SPARE: Mutex<VecDeque<Allocation>> = Mutex::new(VecDeque::new());
const SPARE_COUNT: usize = 8;
const SPARE_BYTES: usize = 16 << 20;

struct Allocation {
    address: usize,
    len: usize,
    _memory: Memory,
}

impl Allocation {
    fn new(len: usize, alignment: usize) -> Result<Self> {
        // An empty allocation still needs an address of its own to be freed by.
        let memory = runtime::heap()?.allocate(len.max(1).saturating_add(alignment - ALIGNMENT))?;
        let address = (memory.as_ptr() as usize).next_multiple_of(alignment);
        Ok(Self { address, len, _memory: memory })
    }

    /// A spare allocation that is large enough, and at most twice that.
    fn reuse(len: usize, alignment: usize) -> Option<Self> {
        let suits = |spare: &Self| {
            (spare.len / 2..=spare.len).contains(&len) && spare.address.is_multiple_of(alignment)
        };
        let mut spare = SPARE.lock();
        let index = spare.iter().position(suits)?;
        spare.remove(index)
    }

    fn keep_as_spare(self) {
        if self.len > SPARE_BYTES {
            return;
        }
        let mut spare = SPARE.lock();
        spare.push_front(self);
        while spare.len() > SPARE_COUNT
            || spare.iter().map(|each| each.len).sum::<usize>() > SPARE_BYTES
        {
            spare.pop_back();
        }
    }
}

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
        let new = || Allocation::new(size as usize, alignment).ok();
        match Allocation::reuse(size as usize, alignment).or_else(new) {
            Some(allocation) => {
                *output = allocation.address as *mut c_void;
                ALLOCATED.lock().insert(allocation.address, allocation);
                Ok(())
            }
            None => check(host!(PMPI_Alloc_mem(size, info, baseptr.cast()))),
        }
    }

    #[blame(Nobody)]
    fn MPI_Free_mem(base: *mut c_void) {
        let ours = ALLOCATED.lock().remove(&(base as usize));
        let Some(allocation) = ours else { return check(host!(PMPI_Free_mem(base))) };
        allocation.keep_as_spare();
        Ok(())
    }
}
