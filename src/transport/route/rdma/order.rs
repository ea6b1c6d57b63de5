//! Keeps one origin's operations on one location in the order of issue.
//!
//! The network orders nothing, so this remembers what unfinished operations cover. One that
//! overlaps them waits, unless it takes the same path and that path keeps order by itself.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::protocol::Ticket;

/// How an operation reaches the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Path {
    Put,
    Get,
    Frames,
    /// The chain, or single words.
    Atomics,
}

const PATHS: [Path; 4] = [Path::Put, Path::Get, Path::Frames, Path::Atomics];

/// Two generations, so that a stream which never pauses is still forgotten bit by bit.
#[derive(Default)]
pub(super) struct Order {
    young: Generation,
    old: Generation,
}

#[derive(Default)]
struct Generation {
    by_path: [Coverage; PATHS.len()],
    /// The latest ticket, or 0 if it is empty.
    last: Ticket,
}

#[derive(Default)]
struct Coverage {
    /// Most ranges are never asked about, so they are sorted in only when one is.
    unsorted: Vec<Range<usize>>,
    /// The ends of disjoint ranges, by their starts.
    sorted: BTreeMap<usize, usize>,
}

impl Order {
    /// The ticket that has to finish before an operation on `bytes` may take `path`.
    pub fn obstacle(&mut self, path: Path, bytes: &Range<usize>) -> Option<Ticket> {
        [&mut self.young, &mut self.old].into_iter().filter(|each| each.last > 0).find_map(|each| {
            let mut rivals = PATHS.into_iter().filter(|&other| other != path || path == Path::Put);
            rivals.any(|other| each.by_path[other as usize].overlaps(bytes)).then_some(each.last)
        })
    }

    pub fn record(&mut self, path: Path, bytes: Range<usize>, ticket: Ticket) {
        self.young.by_path[path as usize].unsorted.push(bytes);
        self.young.last = ticket;
    }

    /// The operations up to `finished` are visible at the target.
    pub fn forget(&mut self, finished: Ticket) {
        for _ in 0..2 {
            if self.old.last > finished || self.old.last + self.young.last == 0 {
                return;
            }
            self.old.by_path.iter_mut().for_each(Coverage::clear);
            self.old.last = 0;
            std::mem::swap(&mut self.old, &mut self.young);
        }
    }
}

impl Coverage {
    fn overlaps(&mut self, bytes: &Range<usize>) -> bool {
        for Range { mut start, mut end } in self.unsorted.drain(..) {
            while let Some((&other, &its_end)) = self.sorted.range(..=end).next_back()
                && its_end >= start
            {
                self.sorted.remove(&other);
                (start, end) = (start.min(other), end.max(its_end));
            }
            self.sorted.insert(start, end);
        }
        self.sorted.range(..bytes.end).next_back().is_some_and(|(_, &end)| end > bytes.start)
    }

    fn clear(&mut self) {
        self.unsorted.clear();
        self.sorted.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_operation_waits_for_all_that_it_overlaps_and_only_if_it_overlaps(
            operations in vec((0..PATHS.len(), 0..60usize, 1..8usize, 0..4u64), 0..60),
        ) {
            let (mut order, mut started, mut finished) = (Order::default(), Vec::new(), 0);
            for (ticket, (path, start, len, finishing)) in (1..).zip(operations) {
                let (path, bytes) = (PATHS[path], start..start + len);
                finished = (finished + finishing / 3).min(ticket - 1);
                order.forget(finished);
                let rivals = started.iter().filter(|(_, other, its): &&(_, Path, Range<usize>)| {
                    its.start < bytes.end && bytes.start < its.end && (*other != path || path == Path::Put)
                });
                let latest = rivals.map(|(ticket, ..)| *ticket).max();
                match order.obstacle(path, &bytes) {
                    Some(awaited) => prop_assert!(awaited > finished && latest.is_some_and(|latest| awaited >= latest)),
                    None => prop_assert!(latest.is_none_or(|latest| latest <= finished)),
                }
                order.record(path, bytes.clone(), ticket);
                started.push((ticket, path, bytes));
            }
        }
    }
}
