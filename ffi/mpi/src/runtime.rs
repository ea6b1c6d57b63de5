//! The runtimes of this process. Each starts with the first window that no earlier one can serve.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use onesided::raw::{Config, World};
use parking_lot::RwLock;

use crate::blame::Nobody;
use crate::failure::{Failure, Result};
use crate::group::Group;
use crate::host::sys::*;
use crate::host::{HANDLES, host, progress, rank_in, watched};

/// How long the host's messages may stand still while the shim sleeps in a wait.
const HOST_POLL_PERIOD: Duration = Duration::from_micros(100);

/// So many runtimes may last until MPI ends. A program of ever new groups gets private ones then.
const MOST_COMMON: usize = 8;

/// In the order of their starts.
static RUNNING: RwLock<Vec<Running>> = RwLock::new(Vec::new());

struct Running {
    number: u64,
    world: World,
    common: Option<Arc<Common>>,
}

/// A runtime within `MPI_COMM_WORLD`. It serves every communicator of its members, until MPI ends.
pub struct Common {
    /// The same on all members.
    pub id: i64,
    pub world: World,
    pub members: Group,
}

/// A runtime that serves one communicator. Dropping it stops the runtime, which is collective.
pub struct Private(u64);

/// The latest common runtime that has all of `group`, and their ranks in it.
pub fn serving(group: &Group) -> Result<Option<(Arc<Common>, Vec<usize>)>> {
    let all = Vec::from_iter(RUNNING.read().iter().filter_map(|each| each.common.clone()));
    for common in all.into_iter().rev() {
        if let Some(ranks) = common.members.ranks_of(group.handle())? {
            return Ok(Some((common, ranks)));
        }
    }
    Ok(None)
}

pub fn has_room_for_a_common_one() -> bool {
    RUNNING.read().iter().filter(|each| each.common.is_some()).count() < MOST_COMMON
}

/// Collectively starts a runtime among the members of a communicator: a common one if it is given
/// an id, and else a private one.
pub fn start(comm: MPI_Comm, id: Option<i64>) -> Result<(World, Option<Private>)> {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let mut allgather = |mine: &[u8], all: &mut [u8]| {
        let (len, byte) =
            (c_int::try_from(mine.len()).map_err(|cause| cause.to_string())?, HANDLES.byte);
        let (mine, all) = (mine.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: `all` has room for `len` bytes from each member.
        match unsafe { host!(PMPI_Allgather(mine, len, byte, all, len, byte, comm)) } {
            MPI_SUCCESS => Ok(()),
            code => Err(format!("MPI_Allgather returned {code}")),
        }
    };
    let members = Group::of(comm)?;
    let (rank, size) = (rank_in(comm)?, members.size()?);
    // What a runtime takes from its heap stays taken, so one that may stop early has its own.
    let heap = id.and_then(|_| crate::heap::get());
    let world = World::init_on(heap, &Config::new(), rank, size, &mut allgather)?;
    let idle = || {
        progress::poll();
        progress_if_several();
        true
    };
    world.set_idle_hook(HOST_POLL_PERIOD, Box::new(idle));
    // A larger runtime reports the same calls, and for more ranks.
    let is_largest = RUNNING.read().iter().all(|each| each.world.size() < size);
    if world.settings().watchdog.is_some() && is_largest {
        watched::report_to(&world);
    }

    let number = STARTED.fetch_add(1, Relaxed);
    let common = id.map(|id| Arc::new(Common { id, world: world.clone(), members }));
    RUNNING.write().push(Running { number, world: world.clone(), common });
    Ok((world, id.is_none().then(|| Private(number))))
}

impl Drop for Private {
    fn drop(&mut self) {
        stop(self.0);
    }
}

fn stop(number: u64) {
    let stopping = RUNNING.write().extract_if(.., |each| each.number == number).next();
    if let Some(Err(error)) = stopping.map(|running| running.world.finalize()) {
        Failure::from(error).raise("stopping the runtime", Nobody);
    }
}

/// Stops all runtimes, in one order on all processes, even if threads have started them at once.
pub fn stop_all() {
    let place = |each: &Running| (each.common.as_ref().map(|common| common.id), each.number);
    let mut order = Vec::from_iter(RUNNING.read().iter().map(place));
    order.sort();
    order.into_iter().for_each(|(_, number)| stop(number));
}

/// Does for every runtime what one test of a request does.
pub fn poll_all() {
    RUNNING.read_recursive().iter().for_each(|each| each.world.poll());
}

/// A wait drives one runtime, but what it waits for may depend on several.
pub fn progress_if_several() {
    if let running @ [_, _, ..] = &RUNNING.read_recursive()[..] {
        running.iter().for_each(|each| _ = each.world.progress());
    }
}

/// Drives every runtime for the host's loop, and tells whether any had work.
///
/// One request is mostly followed by another, and a turn of the host's loop costs more than one of
/// ours, so this stays a little longer after any work.
pub fn progress_all() -> bool {
    const IDLE_ROUNDS: usize = 32;
    const MOST_ROUNDS: usize = 512;
    let Some(running) = RUNNING.try_read() else { return false };
    let round = || running.iter().fold(false, |any, each| any | each.world.progress());
    if !round() {
        running.iter().for_each(|each| each.world.let_watchdog_look());
        return false;
    }
    let mut idle = 0;
    for _ in 0..MOST_ROUNDS {
        if round() {
            idle = 0;
        } else if idle < IDLE_ROUNDS {
            idle += 1;
            std::hint::spin_loop();
        } else {
            break;
        }
    }
    true
}
