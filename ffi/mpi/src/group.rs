//! The host's groups, and their members as ranks of a window.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::entry::export;
use crate::failure::{Result, ensure, failure};
use crate::host::sys::*;
use crate::host::{Handle, ask, check, host};

/// Whether the host still takes calls. A group that outlives that goes with the host.
pub static HOST_IS_UP: AtomicBool = AtomicBool::new(false);

/// How many groups the program has freed. A group takes no attribute that could tell of its end,
/// and the host reuses its handle, so a translation holds only while this stands still.
static FREED: AtomicU64 = AtomicU64::new(0);

/// None for `MPI_PROC_NULL`. The runtime checks the upper bound.
#[inline(always)]
pub fn peer(rank: c_int) -> Result<Option<usize>> {
    match rank {
        0.. => Ok(Some(rank as usize)),
        MPI_PROC_NULL => Ok(None),
        _ => Err(failure!(RANK, "the rank {} is negative", { rank })),
    }
}

/// A reference of the shim's own to a group.
pub struct Group(usize);

impl Group {
    pub fn of(comm: MPI_Comm) -> Result<Self> {
        // SAFETY: the host checks the handle.
        ask(|out| unsafe { host!(PMPI_Comm_group(comm, out)) }).map(|group| Self(group.bits()))
    }

    pub fn handle(&self) -> MPI_Group {
        MPI_Group::from_bits(self.0)
    }

    pub fn size(&self) -> Result<usize> {
        size_of_group(self.handle())
    }

    /// An equal group, for the program to free.
    pub fn copy(&self) -> Result<MPI_Group> {
        // SAFETY: the group is live, and none of the ranks is read.
        ask(|out| unsafe { host!(PMPI_Group_excl(self.handle(), 0, [0].as_ptr(), out)) })
    }

    /// The ranks here of the members of `other`, or None if one of them is a stranger.
    pub fn ranks_of(&self, other: MPI_Group) -> Result<Option<Vec<usize>>> {
        let theirs: Vec<c_int> = (0..size_of_group(other)? as c_int).collect();
        let (count, mut ours) = (theirs.len() as c_int, theirs.clone());
        let (from, to) = (theirs.as_ptr(), ours.as_mut_ptr());
        // SAFETY: both arrays have `count` ranks.
        check(unsafe { host!(PMPI_Group_translate_ranks(other, count, from, self.handle(), to)) })?;
        Ok(ours.into_iter().map(|rank| usize::try_from(rank).ok()).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if HOST_IS_UP.load(Relaxed) {
            // SAFETY: the reference is ours.
            unsafe { host!(PMPI_Group_free(&mut self.handle())) };
        }
    }
}

fn size_of_group(group: MPI_Group) -> Result<usize> {
    // SAFETY: the host checks the handle.
    Ok(ask(|out| unsafe { host!(PMPI_Group_size(group, out)) })? as usize)
}

/// The groups that a window has lately posted to, or started on.
#[derive(Default)]
pub struct Translations {
    freed: u64,
    recent: Vec<(usize, Vec<usize>)>,
}

impl Translations {
    const KEPT: usize = 8;

    /// The members of `group`, as ranks of `within`.
    #[inline(always)]
    pub fn ranks(&mut self, group: MPI_Group, within: &Group) -> Result<&[usize]> {
        let freed = FREED.load(Relaxed);
        if std::mem::replace(&mut self.freed, freed) != freed {
            self.recent.clear();
        }
        match self.recent.iter().position(|(known, _)| *known == group.bits()) {
            Some(index) => Ok(&self.recent[index].1),
            None => self.translate(group, within),
        }
    }

    #[inline(never)]
    fn translate(&mut self, group: MPI_Group, within: &Group) -> Result<&[usize]> {
        ensure!(group.bits() != 0, GROUP, "the group is null");
        let ranks = within.ranks_of(group)?;
        let ranks =
            ranks.ok_or_else(|| failure!(GROUP, "the group has a member outside the window"))?;
        self.recent.truncate(Self::KEPT - 1);
        self.recent.insert(0, (group.bits(), ranks));
        Ok(&self.recent[0].1)
    }
}

export! {
    fn MPI_Group_free(group: *mut MPI_Group) -> c_int {
        FREED.fetch_add(1, Relaxed);
        host!(PMPI_Group_free(group))
    }
}
