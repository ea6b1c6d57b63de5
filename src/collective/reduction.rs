//! Allreduce, reduce and scan.
//!
//! Each element of a result is combined in an order that depends only on the group and the length,
//! and in the same order on every rank that gets it.

use std::ops::Range;

use super::exchange::Part;
use super::group::{Collective, Group};
use super::signature::{Content, Signature};
use crate::data::{Element, Op, reduce_slice};
use crate::error::{Result, ensure};
use crate::wait::Wait;

/// Who gets what.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Every rank gets the reduction of all.
    All,
    /// Only this one does, and the data of the others stays as it is.
    Root(usize),
    /// Every rank gets the reduction of the ranks up to itself.
    Prefix,
}

impl Group {
    pub fn reduce(&self, data: &mut [u8], element: Element, op: Op, reach: Reach) -> Result<()> {
        let (name, root, ranks) = match reach {
            Reach::All => ("allreduce", None, self.size()),
            Reach::Root(root) if root == self.rank => ("reduce", Some(root), self.size()),
            Reach::Root(root) => ("reduce", Some(root), 0),
            Reach::Prefix => ("scan", None, self.rank + 1),
        };
        let count = check(name, data.len(), element, op).map_err(|cause| self.refuse(cause))?;
        self.check_root(name, root)?;
        let content = Content::Reduced(element, op);
        let mut call = self.begin_with(Signature { name, count: Some(count), root, content })?;

        if data.len() <= self.small {
            call.give(None, Part::Here(data));
        }
        call.exchange(Wait::new())?;
        if call.letters().count() < self.size() && !data.is_empty() {
            return match reach {
                Reach::Prefix => self.scan(&mut call, data, (element, op)),
                _ if ranks == 0 => self.allreduce(&mut call, &mut data.to_vec(), (element, op)),
                _ => self.allreduce(&mut call, data, (element, op)),
            };
        }
        let lower = call.letters().filter(|&(rank, _)| rank < self.rank);
        let mut parts = lower.chain(call.letters()).take(ranks).map(|(_, part)| part);
        if let Some(first) = parts.next() {
            data.copy_from_slice(first);
            parts.for_each(|part| reduce_slice(element, op, data, part));
        }
        Ok(())
    }

    /// Rabenseifner's method: pairs of ranks halve the range that each reduces, round by round, and
    /// then double the range that each knows. Ranks past a power of two have another stand in.
    fn allreduce(&self, call: &mut Collective, data: &mut [u8], how: (Element, Op)) -> Result<()> {
        let (me, ranks) = (self.rank, 1 << self.size().ilog2());
        if me >= ranks {
            call.transfer([(me - ranks, &*data)], None, Some(how))?;
            return call.transfer(None, [(me - ranks, data)], None);
        }
        let outsider = Some(me + ranks).filter(|&rank| rank < self.size());
        if let Some(outsider) = outsider {
            call.transfer(None, [(outsider, &mut *data)], Some(how))?;
        }
        let count = data.len() / how.0.size();
        // The bytes that fall to the `width` ranks around `rank`.
        let share = |rank: usize, width: usize| -> Range<usize> {
            let [start, end] = [rank & !(width - 1), (rank | (width - 1)) + 1]
                .map(|rank| (count / ranks * rank + rank.min(count % ranks)) * how.0.size());
            start..end
        };
        let widths = (0..ranks.ilog2()).map(|round| 1 << round);
        let steps = widths.clone().rev().map(|width| (width, true));
        for (width, is_halving) in steps.chain(widths.map(|width| (width, false))) {
            let partner = me ^ width;
            let [mine, theirs] = data
                .get_disjoint_mut([share(me, width), share(partner, width)])
                .expect("the shares of two ranks lie apart");
            let (out, room) = if is_halving { (theirs, mine) } else { (mine, theirs) };
            call.transfer([(partner, &*out)], [(partner, room)], is_halving.then_some(how))?;
        }
        outsider.map_or(Ok(()), |outsider| call.transfer([(outsider, &*data)], None, None))
    }

    /// Each round doubles the number of ranks that a result covers.
    fn scan(&self, call: &mut Collective, data: &mut [u8], how: (Element, Op)) -> Result<()> {
        for distance in (0..self.rounds()).map(|round| 1 << round) {
            let to = Some(self.rank + distance).filter(|&to| to < self.size());
            let so_far = if to.is_some() { data.to_vec() } else { Vec::new() };
            let from = self.rank.checked_sub(distance).map(|from| (from, &mut *data));
            call.transfer(to.map(|to| (to, &so_far[..])), from, Some(how))?;
        }
        Ok(())
    }
}

/// Returns the number of elements.
#[inline]
fn check(name: &str, bytes: usize, element: Element, op: Op) -> Result<usize> {
    let is_reduction = element.supports(op) && !matches!(op, Op::Replace | Op::NoOp);
    ensure!(is_reduction, Op, "{name}: {op:?} is not a reduction of {element:?}");
    let is_whole = bytes.is_multiple_of(element.size());
    ensure!(is_whole, Type, "{name}: {bytes} bytes are not whole elements of {element:?}");
    Ok(bytes / element.size())
}
