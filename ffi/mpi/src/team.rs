//! The group of a runtime that a communicator stands for.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::Relaxed};

use onesided::raw::World;
use parking_lot::Mutex;

use crate::failure::{Result, ensure};
use crate::group::{Group, HOST_IS_UP};
use crate::host::sys::*;
use crate::host::{HANDLES, Handle, ask, check, has_world, host, never_copy, rank_in};
use crate::{roll_call, runtime};

/// The teams of communicators, so that only the first window costs collective calls of the host.
/// The first keys are those of the [`predefined`] ones.
static KEPT: Mutex<BTreeMap<usize, Arc<Team>>> = Mutex::new(BTreeMap::new());

/// The attribute that holds any other communicator's key. It is no pointer, because a host may
/// still show a deleted attribute to the callbacks of later ones.
static KEYVAL: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID as c_int);

pub struct Team {
    pub world: World,
    pub group: Group,
    _runtime: Option<runtime::Private>,
}

/// Their attributes go while the program may still make windows over them.
fn predefined() -> [MPI_Comm; 2] {
    [HANDLES.comm_world, HANDLES.comm_self]
}

pub fn prepare() -> Result {
    unsafe extern "C" fn forget(_: MPI_Comm, _: c_int, key: *mut c_void, _: *mut c_void) -> c_int {
        let team = KEPT.lock().remove(&key.addr());
        drop(team);
        MPI_SUCCESS
    }
    // SAFETY: the callbacks need no state.
    let keyval = ask(|out| unsafe {
        host!(PMPI_Comm_create_keyval(Some(never_copy), Some(forget), out, null_mut()))
    })?;
    KEYVAL.store(keyval, Relaxed);
    Ok(())
}

/// Forms those teams of the predefined communicators that need no word with other processes, for
/// windows that are made once the host takes no more calls.
pub fn form_the_last() -> Result {
    for (key, comm) in predefined().into_iter().enumerate() {
        let group = Group::of(comm)?;
        if let Some((common, ranks)) = runtime::serving(&group)? {
            let team = Team { world: common.world.subgroup(&ranks, 0)?, group, _runtime: None };
            KEPT.lock().entry(key).or_insert_with(|| Arc::new(team));
        }
    }
    Ok(())
}

pub fn forget_all() {
    let teams = std::mem::take(&mut *KEPT.lock());
    drop(teams);
}

impl Team {
    /// Collective over the communicator.
    pub fn of(comm: MPI_Comm) -> Result<Arc<Self>> {
        static KEYS: AtomicUsize = AtomicUsize::new(2);
        ensure!(comm != HANDLES.comm_null && comm.bits() != 0, COMM, "the communicator is null");
        let (keyval, fixed) =
            (KEYVAL.load(Relaxed), predefined().iter().position(|&it| it == comm));
        let mut key = fixed.unwrap_or(usize::MAX);
        // SAFETY: the host checks the handle, and the attribute is a number as wide as a pointer.
        unsafe {
            if fixed.is_none() {
                ask(|found| host!(PMPI_Comm_get_attr(comm, keyval, (&raw mut key).cast(), found)))?;
            }
            if let Some(team) = KEPT.lock().get(&key) {
                return Ok(Arc::clone(team));
            }
            ensure!(HOST_IS_UP.load(Relaxed), OTHER, "MPI is too far finalised for a first window");
            let is_inter = ask(|flag| host!(PMPI_Comm_test_inter(comm, flag)))? != 0;
            ensure!(!is_inter, COMM, "a window needs an intracommunicator");
            let team = Arc::new(Self::form(comm)?);
            if fixed.is_none() {
                key = KEYS.fetch_add(1, Relaxed);
                check(host!(PMPI_Comm_set_attr(comm, keyval, key as *mut c_void)))?;
            }
            KEPT.lock().insert(key, Arc::clone(&team));
            Ok(team)
        }
    }

    fn form(comm: MPI_Comm) -> Result<Self> {
        let group = Group::of(comm)?;
        roll_call::take(comm, &group)?;
        let serving = runtime::serving(&group)?;
        let (tag, is_served) = agree(comm, &group, serving.as_ref().map(|(common, _)| common.id))?;
        let (world, ranks, _runtime) = match serving.filter(|_| is_served) {
            Some((common, ranks)) => (common.world.clone(), ranks, None),
            None => {
                let (world, private) = runtime::start(comm, tag)?;
                (world, (0..group.size()?).collect(), private)
            }
        };
        Ok(Self { world: world.subgroup(&ranks, tag.unwrap_or(0) as u64)?, group, _runtime })
    }
}

/// A tag that no other team of the job has, or None unless every member finds the whole
/// communicator within its job; and whether all have found the same runtime to serve it.
fn agree(comm: MPI_Comm, group: &Group, runtime: Option<i64>) -> Result<(Option<i64>, bool)> {
    const OUTSIDE: i64 = i64::MAX;
    static PROPOSED: AtomicU32 = AtomicU32::new(1);
    // Each member proposes a tag that only it can make.
    let tag = match has_world()
        && Group::of(HANDLES.comm_world)?.ranks_of(group.handle())?.is_some()
    {
        true => {
            (rank_in(HANDLES.comm_world)? as i64) << 32 | i64::from(PROPOSED.fetch_add(1, Relaxed))
        }
        false => OUTSIDE,
    };
    let mine = [tag, runtime.unwrap_or(0), -runtime.unwrap_or(0)];
    // SAFETY: both buffers hold three such integers.
    let [tag, highest, negated_lowest] = ask::<[i64; 3]>(|out| unsafe {
        host!(PMPI_Allreduce(
            mine.as_ptr().cast(),
            out.cast(),
            3,
            HANDLES.int64_t,
            HANDLES.max,
            comm
        ))
    })?;
    Ok(((tag != OUTSIDE).then_some(tag), tag != OUTSIDE && highest == -negated_lowest))
}
