//! Reductions, gathers and all-to-all on a group.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};

use super::{Element, ElementType, Op, World};
use crate::data::reduce_slice;
use crate::error::{Error, Result, ensure};

impl World {
    /// Replaces `data` on every rank with the reduction of all ranks'.
    pub fn allreduce(&self, data: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.fold("allreduce", data, element, op, self.size())
    }

    /// Replaces `data` on `root` with the reduction of all ranks'.
    pub fn reduce(&self, data: &mut [u8], element: Element, op: Op, root: usize) -> Result<()> {
        let ranks = if self.rank() == root { self.size() } else { 0 };
        self.fold(&format!("reduce to rank {root}"), data, element, op, ranks)?;
        self.check_root(root)
    }

    /// Replaces `data` with the reduction of that of the ranks up to this one.
    pub fn scan(&self, data: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.fold("scan", data, element, op, self.rank() + 1)
    }

    /// Copies the `data` of `root` to all ranks, which agree on its type.
    pub fn broadcast_of(&self, data: &mut [u8], root: usize, of: ElementType) -> Result<()> {
        self.agreed(&format!("broadcast of {of}"), &[])?;
        self.broadcast(data, root)
    }

    /// Fills `all` with every rank's `mine`, on `root` or else on all ranks.
    pub fn gather(
        &self,
        mine: &[u8],
        all: &mut [u8],
        root: Option<usize>,
        of: ElementType,
    ) -> Result<()> {
        let parts = self.gatherv(mine, root, ElementType { size: mine.len(), ..of })?;
        if !parts.is_empty() {
            all.copy_from_slice(&parts.concat());
        }
        Ok(())
    }

    /// Returns every rank's `mine`, on `root` or else on all ranks. The others get no parts.
    pub fn gatherv<T: Pod>(
        &self,
        mine: &[T],
        root: Option<usize>,
        of: ElementType,
    ) -> Result<Vec<Vec<T>>> {
        let parts = self.agreed(&format!("gather of {of} to {root:?}"), cast_slice(mine))?;
        root.map_or(Ok(()), |root| self.check_root(root))?;
        let is_wanted = root.is_none_or(|root| root == self.rank());
        Ok(parts.iter().filter(|_| is_wanted).map(|part| pod_collect_to_vec(part)).collect())
    }

    /// Sends an equal part of `data` to each rank, and fills `result` with those for this one.
    pub fn alltoall(&self, data: &[u8], result: &mut [u8], of: ElementType) -> Result<()> {
        let name = format!("alltoall of {} bytes of {of} into {}", data.len(), result.len());
        let (all, len) = (self.agreed(&name, data)?, data.len() / self.size());
        let is_even =
            data.len() == result.len() && (data.len() / of.size).is_multiple_of(self.size());
        ensure!(is_even, Argument, "{name}: the buffers are not equal parts for each rank");
        for (rank, theirs) in all.iter().enumerate() {
            result[rank * len..][..len].copy_from_slice(&theirs[self.rank() * len..][..len]);
        }
        Ok(())
    }

    /// Sends a part to each rank, and returns those for this one.
    pub fn alltoallv<T: Pod>(&self, parts: &[&[T]], of: ElementType) -> Result<Vec<Vec<T>>> {
        self.agreed(&format!("alltoallv of {} parts", parts.len()), &[])?;
        ensure!(parts.len() == self.size(), Argument, "alltoallv: give one part for each rank");
        let gathered = (0..).zip(parts).map(|(rank, part)| self.gatherv(part, Some(rank), of));
        Ok(gathered.collect::<Result<Vec<_>>>()?.swap_remove(self.rank()))
    }

    /// Takes part in a collective call that this rank cannot make, so that it fails on all.
    pub fn refuse(&self, cause: Error) -> Error {
        let _ = self.agreed(&format!("a call that failed ({cause})"), &[]);
        cause
    }

    fn fold(&self, name: &str, data: &mut [u8], of: Element, op: Op, ranks: usize) -> Result<()> {
        let name = format!("{name} of {} {of:?} by {op:?}", data.len() / of.size());
        let parts = self.agreed(&name, data)?;
        let is_reduction = of.supports(op) && !matches!(op, Op::Replace | Op::NoOp);
        ensure!(is_reduction, Op, "{name}: {op:?} is not a reduction of {of:?}");
        ensure!(data.len().is_multiple_of(of.size()), Type, "{name}: these are not whole elements");
        if let [first, rest @ ..] = &parts[..ranks] {
            data.copy_from_slice(first);
            rest.iter().for_each(|part| reduce_slice(of, op, data, part));
        }
        Ok(())
    }

    fn agreed(&self, name: &str, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.group.begin(name)?.allgather(mine, super::Wait::new())
    }

    fn check_root(&self, root: usize) -> Result<()> {
        let size = self.size();
        ensure!(root < size, Rank, "root {root} is not in the group, which has {size} ranks");
        Ok(())
    }
}
