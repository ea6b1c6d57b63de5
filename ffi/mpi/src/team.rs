//! The group of a runtime that a communicator stands for.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::Relaxed};

use onesided_c::{onesided_subgroup, onesided_world};
use parking_lot::{Mutex, RwLock};

use crate::failure::{Result, ensure, made};
use crate::group::Group;
use crate::host::handles::*;
use crate::host::sys::*;
use crate::host::{ask, check, never_copy};
use crate::lifetime;
use crate::runtime::Runtime;

/// The team of `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
static JOB: RwLock<Option<Arc<Team>>> = RwLock::new(None);

/// That of `MPI_COMM_SELF`, whose attributes go while the program may still make windows.
static ALONE: RwLock<Option<Arc<Team>>> = RwLock::new(None);

/// The teams of other communicators, so that only the first window costs a collective of the host.
static KEPT: Mutex<BTreeMap<usize, Arc<Team>>> = Mutex::new(BTreeMap::new());

/// The attribute that holds a communicator's key in `KEPT`. It is no pointer, because a host may
/// still show a deleted attribute to the callbacks of later ones.
static KEYVAL: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID as c_int);

pub struct Team {
    pub world: Box<onesided_world>,
    pub group: Group,
    rank: usize,
    /// None where the team is a part of the job's.
    _runtime: Option<Runtime>,
}

pub fn prepare() -> Result {
    unsafe extern "C" fn forget(_: MPI_Comm, _: c_int, key: *mut c_void, _: *mut c_void) -> c_int {
        let team = KEPT.lock().remove(&key.addr());
        drop(team);
        MPI_SUCCESS
    }
    // SAFETY: the callbacks need no state.
    let keyval = ask(|out| unsafe {
        PMPI_Comm_create_keyval(Some(never_copy), Some(forget), out, null_mut())
    })?;
    KEYVAL.store(keyval, Relaxed);
    Ok(())
}

pub fn start_job() -> Result {
    let team = Team::form(COMM_WORLD, None)?;
    *ALONE.write() = Some(Arc::new(Team::form(COMM_SELF, Some(&team))?));
    *JOB.write() = Some(Arc::new(team));
    Ok(())
}

pub fn end_job() {
    let teams = (ALONE.write().take(), JOB.write().take());
    drop(teams);
}

pub fn job() -> Option<Arc<Team>> {
    JOB.read().clone()
}

impl Team {
    /// Collective over the communicator.
    pub fn of(comm: MPI_Comm) -> Result<Arc<Self>> {
        ensure!(lifetime::is_running(), OTHER, "MPI is not initialised, or is finalised");
        ensure!(comm != COMM_NULL && comm.bits() != 0, COMM, "the communicator is null");
        let job = job();
        if let Some(job) = job.as_ref().filter(|_| comm == COMM_WORLD) {
            return Ok(Arc::clone(job));
        }
        if let Some(alone) = ALONE.read().as_ref().filter(|_| comm == COMM_SELF) {
            return Ok(Arc::clone(alone));
        }
        static KEYS: AtomicUsize = AtomicUsize::new(1);
        let (keyval, mut key) = (KEYVAL.load(Relaxed), 0usize);
        // SAFETY: the host checks the handle, and the attribute is a number as wide as a pointer.
        unsafe {
            if ask(|found| PMPI_Comm_get_attr(comm, keyval, (&raw mut key).cast(), found))? != 0
                && let Some(team) = KEPT.lock().get(&key)
            {
                return Ok(Arc::clone(team));
            }
            let is_inter = ask(|flag| PMPI_Comm_test_inter(comm, flag))? != 0;
            ensure!(!is_inter, COMM, "a window needs an intracommunicator");
            let team = Arc::new(Self::form(comm, job.as_deref())?);
            let key = KEYS.fetch_add(1, Relaxed);
            check(PMPI_Comm_set_attr(comm, keyval, key as *mut c_void))?;
            KEPT.lock().insert(key, Arc::clone(&team));
            Ok(team)
        }
    }

    fn form(comm: MPI_Comm, job: Option<&Self>) -> Result<Self> {
        let group = Group::of(comm)?;
        // SAFETY: the communicator is live.
        let rank = ask(|out| unsafe { PMPI_Comm_rank(comm, out) })? as usize;
        let within_job = match job {
            Some(job) => job.group.ranks_of(group.handle())?.map(|ranks| (job, ranks)),
            None => None,
        };
        let tag = agree_on_tag(comm, within_job.as_ref().map(|(job, _)| job.rank))?;
        if let (Some((job, ranks)), Some(tag)) = (within_job, tag) {
            // SAFETY: the pointer and the length are a vector's.
            let world = made(|out| unsafe {
                onesided_subgroup(Some(&job.world), ranks.as_ptr(), ranks.len(), tag, out)
            })?;
            return Ok(Self { world, group, rank, _runtime: None });
        }
        let (runtime, world) = Runtime::start(comm, rank, group.size()?)?;
        Ok(Self { world, group, rank, _runtime: Some(runtime) })
    }
}

/// A tag that no other team of the job has, or None unless every member finds the whole
/// communicator within its job. Each member proposes a number that only it can make.
fn agree_on_tag(comm: MPI_Comm, job_rank: Option<usize>) -> Result<Option<u64>> {
    const OUTSIDE: i64 = i64::MAX;
    static PROPOSED: AtomicU32 = AtomicU32::new(1);
    let mine = job_rank
        .map_or(OUTSIDE, |rank| (rank as i64) << 32 | i64::from(PROPOSED.fetch_add(1, Relaxed)));
    // SAFETY: both buffers hold one such integer.
    let highest = ask::<i64>(|out| unsafe {
        PMPI_Allreduce((&raw const mine).cast(), out.cast(), 1, INT64_T, MAX, comm)
    })?;
    Ok((highest != OUTSIDE).then_some(highest as u64))
}
