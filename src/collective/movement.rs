//! Broadcast, gathers and all-to-all.

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_collect_to_vec};

use super::exchange::Part;
use super::group::{Collective, Group};
use super::signature::Signature;
use crate::data::{ElementType, SpanMut};
use crate::error::{Result, error};
use crate::wait::Wait;

impl Group {
    pub fn broadcast(&self, data: &mut [u8], root: usize, of: ElementType) -> Result<()> {
        self.check_root("broadcast", Some(root))?;
        let call = Signature { count: Some(data.len()), ..Signature::moving("broadcast", of) };
        let mut call = self.begin_with(Signature { root: Some(root), ..call })?;
        if self.rank == root {
            call.give(None, self.part(data));
        }
        call.exchange(Wait::new())?;
        let part = call.parts().next();
        match part {
            Some((_, Part::Here(bytes))) => data.copy_from_slice(bytes),
            Some((_, Part::Follows(_))) => return self.relay(&mut call, data, root),
            None => {}
        }
        Ok(())
    }

    /// Passes the root's data down a binomial tree.
    fn relay(&self, call: &mut Collective, data: &mut [u8], root: usize) -> Result<()> {
        let place = self.between(root, self.rank);
        let height = place.trailing_zeros().min(self.rounds());
        if place > 0 {
            call.transfer(None, [(self.behind(1 << height), &mut *data)], None)?;
        }
        let children = (0..height).rev().map(|round| 1 << round);
        let children = children.filter(|distance| place + distance < self.size());
        call.transfer(children.map(|distance| (self.ahead(distance), &*data)), None, None)
    }

    /// Returns every rank's part, in rank order. They may differ in length.
    pub fn allgather<T: Pod>(
        &self,
        mine: &[T],
        name: &str,
        of: ElementType,
    ) -> Result<Vec<Vec<T>>> {
        self.check_size::<T>(name)?;
        self.begin_with(Signature::moving(name, of))?.allgather(mine, Wait::new())
    }

    /// Fills `all` on `root` with every rank's `mine`, which are equally long.
    pub fn gather(&self, mine: &[u8], all: &mut [u8], root: usize, of: ElementType) -> Result<()> {
        self.check_root("gather", Some(root))?;
        let (count, ranks) = (Some(mine.len()), if self.rank == root { self.size() } else { 0 });
        if mine.len().checked_mul(ranks) != Some(all.len()) {
            let (len, room) = (mine.len(), all.len());
            let cause =
                error!(Argument, "gather: {room} bytes are not {len} for each of {ranks} ranks");
            return Err(self.refuse(cause));
        }
        let call = Signature { count, root: Some(root), ..Signature::moving("gather", of) };
        self.deal_evenly(call, |to| if to == root { mine } else { &[] }, all)
    }

    /// As [`Self::gather`], for parts of any lengths. On the other ranks, all are empty.
    pub fn gatherv<T: Pod>(&self, mine: &[T], root: usize, of: ElementType) -> Result<Vec<Vec<T>>> {
        self.check_root("gatherv", Some(root))?;
        let call = Signature { root: Some(root), ..Signature::moving("gatherv", of) };
        self.deal_unevenly(call, |to| if to == root { cast_slice(mine) } else { &[] })
    }

    /// Sends an equal part of `data` to each rank, and fills `result` with those for this one.
    pub fn alltoall(&self, data: &[u8], result: &mut [u8], of: ElementType) -> Result<()> {
        let (len, size) = (data.len() / self.size(), of.size.max(1));
        if data.len() != result.len() || data.len() != len * self.size() || len % size != 0 {
            let (given, room, ranks) = (data.len() / size, result.len() / size, self.size());
            return Err(self.refuse(error!(
                Argument,
                "alltoall: buffers of {given} and {room} are not equal parts for each of {ranks} ranks"
            )));
        }
        let call = Signature { count: Some(len), ..Signature::moving("alltoall", of) };
        self.deal_evenly(call, |to| &data[to * len..][..len], result)
    }

    /// Sends a part of any length to each rank, and returns those for this one.
    pub fn alltoallv<T: Pod>(&self, parts: &[&[T]], of: ElementType) -> Result<Vec<Vec<T>>> {
        let (given, ranks) = (parts.len(), self.size());
        if given != ranks {
            let cause = error!(Argument, "alltoallv: there are {given} parts for {ranks} ranks");
            return Err(self.refuse(cause));
        }
        self.deal_unevenly(Signature::moving("alltoallv", of), |to| cast_slice(parts[to]))
    }

    /// `result` is empty, or has room for the signature's count from each rank.
    #[inline(always)]
    fn deal_evenly<'a>(
        &self,
        signature: Signature,
        part_for: impl Fn(usize) -> &'a [u8],
        result: &mut [u8],
    ) -> Result<()> {
        let len = signature.count.unwrap_or(0);
        let mut call = self.begin_with(signature)?;
        let is_small = len <= self.small;
        if is_small {
            self.others().for_each(|to| call.give(Some(to), Part::Here(part_for(to))));
        }
        call.exchange(Wait::new())?;
        let mut missing = result.len().saturating_sub(len);
        for (from, part) in call.letters() {
            result[from * len..][..len].copy_from_slice(part);
            missing -= len;
        }
        if missing > 0 || !is_small {
            let mut is_missing = vec![true; self.size()];
            call.letters().for_each(|(from, _)| is_missing[from] = false);
            is_missing[self.rank] = false;
            let rooms = result.chunks_mut(len).enumerate().filter(|&(from, _)| is_missing[from]);
            let sends = self.others().filter(|_| !is_small).map(|to| (to, part_for(to)));
            call.transfer(sends, rooms, None)?;
        }
        if let Some(room) = result.get_mut(self.rank * len..(self.rank + 1) * len) {
            SpanMut::from(room).fill_once(part_for(self.rank).into(), len);
        }
        Ok(())
    }

    fn deal_unevenly<'a, T: Pod>(
        &self,
        signature: Signature,
        part_for: impl Fn(usize) -> &'a [u8],
    ) -> Result<Vec<Vec<T>>> {
        self.check_size::<T>(signature.name)?;
        let mut call = self.begin_with(signature)?;
        self.others().for_each(|to| call.give(Some(to), self.part(part_for(to))));
        call.exchange(Wait::new())?;

        let (mut all, mut follows) = (vec![Vec::new(); self.size()], vec![false; self.size()]);
        for (from, part) in call.parts() {
            (all[from], follows[from]) = match part {
                Part::Here(bytes) => (pod_collect_to_vec(bytes), false),
                Part::Follows(len) => (bytemuck::zeroed_vec(len.div_ceil(size_of::<T>())), true),
            };
        }
        let rooms = all.iter_mut().enumerate().filter(|&(from, _)| follows[from]);
        let sends = self.others().map(|to| (to, part_for(to)));
        call.transfer(
            sends.filter(|(_, part)| part.len() > self.small),
            rooms.map(|(from, room)| (from, cast_slice_mut(room))),
            None,
        )?;
        all[self.rank] = pod_collect_to_vec(part_for(self.rank));
        Ok(all)
    }

    /// Parts travel as bytes, which would not tell how many elements without size there are.
    fn check_size<T>(&self, name: &str) -> Result<()> {
        if size_of::<T>() > 0 {
            return Ok(());
        }
        Err(self.refuse(error!(Type, "{name}: {} has no size", std::any::type_name::<T>())))
    }

    /// Each rank starts with another, so that none is everybody's first.
    #[inline]
    fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.size()).map(|distance| self.ahead(distance))
    }

    fn part<'a>(&self, bytes: &'a [u8]) -> Part<'a> {
        if bytes.len() > self.small { Part::Follows(bytes.len()) } else { Part::Here(bytes) }
    }
}
