//! Lets the watchdog see in which call of the host a rank is stuck.
//!
//! Without the watchdog, nothing stands between the program and these calls. With it, their imports
//! are pointed at wrappers that count them. A look at the stack would need a signal, which cuts the
//! program's sleeps short, and could not tell one endless call from many quick ones.

use std::ffi::{CString, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering::*};

use onesided::raw::{ForeignCall, Role, World};

use super::library;

/// Every argument of these calls is an integer or a pointer, and none has more than twelve. The C
/// calling conventions of Linux give each a word, and let a function ignore those beyond its own.
type Function = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;
type W = usize;

/// What comes before and after a call's name in each of its symbols.
const SPELLINGS: [(&str, &str); 4] = [("", ""), ("P", ""), ("", "_c"), ("P", "_c")];

struct Watched {
    counts: ForeignCall,
    /// For a test, the argument that points to zero if it has found nothing.
    flag: Option<usize>,
    /// For each spelling, the wrapper and what it calls.
    wrappers: [Function; SPELLINGS.len()],
    originals: [AtomicPtr<c_void>; SPELLINGS.len()],
}

/// Ends a call's count, also if an error handler throws an exception.
struct Ending<'a> {
    counts: &'a ForeignCall,
    found_nothing: bool,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.counts.end(self.found_nothing);
    }
}

impl Watched {
    /// # Safety
    /// The arguments are those of the MPI call, whose import has been replaced.
    #[inline(never)]
    unsafe fn call(&self, spelling: usize, words: [W; 12]) -> c_int {
        let [a, b, c, d, e, f, g, h, i, j, k, l] = words;
        self.counts.begin();
        let mut ending = Ending { counts: &self.counts, found_nothing: false };
        // SAFETY: the original was stored before the import was replaced. A test that has succeeded
        // has set its flag.
        unsafe {
            let original: Function = std::mem::transmute(self.originals[spelling].load(Acquire));
            let code = original(a, b, c, d, e, f, g, h, i, j, k, l);
            let is_zero = |flag: usize| (words[flag] as *const c_int).as_ref() == Some(&0);
            ending.found_nothing = code == 0 && self.flag.is_some_and(is_zero);
            drop(ending);
            code
        }
    }
}

macro_rules! watched {
    ($($role:ident($flag:expr): $($name:ident)+;)+) => {
        [$($({
            unsafe extern "C-unwind" fn wrapper<const SPELLING: usize>(
                a: W, b: W, c: W, d: W, e: W, f: W, g: W, h: W, i: W, j: W, k: W, l: W,
            ) -> c_int {
                // SAFETY: only an import of this call leads here.
                unsafe { THIS.call(SPELLING, [a, b, c, d, e, f, g, h, i, j, k, l]) }
            }
            static THIS: Watched = Watched {
                counts: ForeignCall::new(concat!("MPI_", stringify!($name)), Role::$role),
                flag: $flag,
                wrappers: [wrapper::<0>, wrapper::<1>, wrapper::<2>, wrapper::<3>],
                originals: [const { AtomicPtr::new(std::ptr::null_mut()) }; SPELLINGS.len()],
            };
            &THIS
        },)+)+]
    };
}

/// The calls that wait for other ranks, and those that show a rank to be at work with them.
static ALL: &[&Watched] = &watched! {
    Works(None):
        Send Ssend Rsend Recv Mrecv Sendrecv Sendrecv_replace Probe Mprobe Buffer_detach
        Isend Issend Irecv Start Startall Ibarrier Ibcast Ireduce Iallreduce Iallgather Ialltoall Ialltoallv
        Barrier Bcast Gather Gatherv Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv Alltoallw
        Reduce Allreduce Reduce_scatter Reduce_scatter_block Scan Exscan
        Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw
        Comm_dup Comm_dup_with_info Comm_create Comm_create_group Comm_create_from_group
        Comm_split Comm_split_type Comm_free Comm_accept Comm_connect Comm_disconnect
        Comm_spawn Comm_spawn_multiple Intercomm_create Intercomm_merge
        Cart_create Cart_sub Graph_create Dist_graph_create Dist_graph_create_adjacent
        File_open File_close File_sync File_set_view File_set_size
        File_read File_read_at File_read_all File_read_at_all File_read_ordered File_read_shared
        File_write File_write_at File_write_all File_write_at_all File_write_ordered File_write_shared
        Win_create Win_create_dynamic Win_allocate Win_allocate_shared Finalize Session_finalize;
    Waits(None): Wait Waitall Waitany Waitsome;
    Tests(Some(1)): Test Request_get_status;
    Tests(Some(2)): Testall Testsome;
    Tests(Some(3)): Testany Iprobe Improbe;
};

/// Has a runtime's watchdog report the host's calls. It covers the libraries that are loaded by the
/// time of the first call.
pub fn report_to(world: &World) {
    static WRAPPED: Once = Once::new();
    // SAFETY: each wrapper passes its arguments on to the function that it replaces.
    WRAPPED.call_once(|| unsafe {
        let wrappers = Vec::from_iter(ALL.iter().flat_map(|watched| wrappers_of(watched)));
        let wrapper = |import: &[u8]| {
            let is_mpi = import.starts_with(b"MPI_") || import.starts_with(b"PMPI_");
            let found = is_mpi.then(|| wrappers.iter().find(|(name, _)| name.as_bytes() == import));
            found?.map(|(_, wrapper)| *wrapper as *const ())
        };
        ucx_sys::redirect_everywhere(&wrapper);
    });
    world.watch_foreign_calls(&Vec::from_iter(ALL.iter().map(|watched| &watched.counts)));
}

/// Readies a wrapper for each symbol of a call that this host has.
fn wrappers_of(watched: &Watched) -> impl Iterator<Item = (CString, Function)> {
    SPELLINGS.into_iter().enumerate().filter_map(|(spelling, (before, after))| {
        let name = CString::new([before, watched.counts.name(), after].concat()).ok()?;
        watched.originals[spelling].store(library::definition(&name)?, Release);
        Some((name, watched.wrappers[spelling]))
    })
}
