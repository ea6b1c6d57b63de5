//! Reductions, broadcast, gathers and all-to-all on a group.

use bytemuck::Pod;

use super::{Element, ElementType, Op, Wait, World};
use crate::collective::{Reach, agree};
use crate::error::{Error, Result};

impl World {
    /// Replaces `data` on every rank with the reduction of all ranks'.
    pub fn allreduce(&self, data: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.group.reduce(data, element, op, Reach::All)
    }

    /// Replaces `data` on `root` with the reduction of all ranks'.
    pub fn reduce(&self, data: &mut [u8], element: Element, op: Op, root: usize) -> Result<()> {
        self.group.reduce(data, element, op, Reach::Root(root))
    }

    /// Replaces `data` with the reduction of that of the ranks up to this one.
    pub fn scan(&self, data: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.group.reduce(data, element, op, Reach::Prefix)
    }

    /// Copies the `data` of `root` to all ranks.
    pub fn broadcast(&self, data: &mut [u8], root: usize, of: ElementType) -> Result<()> {
        self.group.broadcast(data, root, of)
    }

    /// Returns every rank's bytes, in rank order. They may differ in length.
    pub fn allgather(&self, mine: &[u8], of: ElementType) -> Result<Vec<Vec<u8>>> {
        self.group.allgather(mine, "allgather", of)
    }

    /// Fills `all` on `root` with every rank's `mine`. On the other ranks it is empty.
    pub fn gather(&self, mine: &[u8], all: &mut [u8], root: usize, of: ElementType) -> Result<()> {
        self.group.gather(mine, all, root, of)
    }

    /// Returns every rank's `mine`, on `root` or else on all ranks. The others get no parts.
    pub fn gatherv<T: Pod>(
        &self,
        mine: &[T],
        root: Option<usize>,
        of: ElementType,
    ) -> Result<Vec<Vec<T>>> {
        let Some(root) = root else { return self.group.allgather(mine, "allgatherv", of) };
        let all = self.group.gatherv(mine, root, of)?;
        Ok(if self.rank() == root { all } else { Vec::new() })
    }

    /// Sends an equal part of `data` to each rank, and fills `result` with those for this one.
    pub fn alltoall(&self, data: &[u8], result: &mut [u8], of: ElementType) -> Result<()> {
        self.group.alltoall(data, result, of)
    }

    /// Sends a part to each rank, and returns those for this one.
    pub fn alltoallv<T: Pod>(&self, parts: &[&[T]], of: ElementType) -> Result<Vec<Vec<T>>> {
        self.group.alltoallv(parts, of)
    }

    /// Fails on all ranks if `outcome` is a failure on any.
    pub fn agree(&self, outcome: Result<()>) -> Result<()> {
        let mut call = self.group.begin("the check of the last call")?;
        if call.and_all([outcome.is_ok().into(); 4], Wait::new())?[0] == 1 {
            return Ok(());
        }
        agree(outcome.map(|()| Vec::new()), |mine| call.allgather(mine, Wait::new())).map(drop)
    }

    /// Takes part in a collective call that this rank cannot make, so that it fails on all.
    pub fn refuse(&self, cause: Error) -> Error {
        self.group.refuse(cause)
    }
}
