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

/// The tag of a team that some member does not find within its `MPI_COMM_WORLD`.
const OUTSIDE: i64 = i64::MAX;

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
        let id = serving.as_ref().map_or(0, |(common, _)| common.id);
        let is_full = !runtime::has_room_for_a_common_one();
        let mine = [propose_tag(&group)?, id, -id, is_full.into()];
        let (int64, max) = (HANDLES.int64_t, HANDLES.max);
        // SAFETY: both buffers hold four such integers.
        let [tag, highest_id, negated_lowest_id, any_is_full] = ask::<[i64; 4]>(|out| unsafe {
            host!(PMPI_Allreduce(mine.as_ptr().cast(), out.cast(), 4, int64, max, comm))
        })?;
        // Members may find different runtimes while another thread is starting one.
        let (world, ranks, _runtime) =
            match serving.filter(|_| tag != OUTSIDE && highest_id == -negated_lowest_id) {
                Some((common, ranks)) => (common.world.clone(), ranks, None),
                None => {
                    // One over the whole job is the last that is ever needed.
                    let is_common = tag != OUTSIDE
                        && (any_is_full == 0
                            || group.size()? == Group::of(HANDLES.comm_world)?.size()?);
                    let (world, private) = runtime::start(comm, is_common.then_some(tag))?;
                    (world, (0..group.size()?).collect(), private)
                }
            };
        Ok(Self { world: world.subgroup(&ranks, tag as u64)?, group, _runtime })
    }
}

/// A tag that only this process can make, and only once, so the highest of a team's is unique.
fn propose_tag(group: &Group) -> Result<i64> {
    static PROPOSED: AtomicU32 = AtomicU32::new(1);
    if !has_world() || Group::of(HANDLES.comm_world)?.ranks_of(group.handle())?.is_none() {
        return Ok(OUTSIDE);
    }
    Ok((rank_in(HANDLES.comm_world)? as i64) << 32 | i64::from(PROPOSED.fetch_add(1, Relaxed)))
}
