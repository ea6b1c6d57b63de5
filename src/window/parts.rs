//! The parts of a window that this rank knows, which any thread can look up without a lock.

use std::ops::{Index, Range};
use std::sync::OnceLock;

use super::part::Part;

const FAN_OUT: usize = 4;

pub(crate) struct Parts {
    /// Those of consecutive ranks around this one. In most windows, that is all.
    run: Box<[Part]>,
    first: usize,
    /// A tree that only grows, and branches by the digits of a rank.
    others: Branches,
    acquainted: Box<[usize]>,
}

type Branches = [OnceLock<Box<Node>>; FAN_OUT];

struct Node {
    part: Part,
    branches: Branches,
}

impl Parts {
    /// `known` is sorted by rank, and has `own` among them.
    pub(super) fn new(known: Vec<Part>, own: usize) -> Self {
        let acquainted = known.iter().map(|part| part.rank).collect();
        // Consecutive ranks are equally far ahead of their places in the list.
        let lead = own - known.partition_point(|part| part.rank < own);
        let (run, others): (Vec<_>, Vec<_>) =
            known.into_iter().enumerate().partition(|(place, part)| part.rank - place == lead);
        let first = run[0].1.rank;
        let run = run.into_iter().map(|(_, part)| part).collect();
        let parts = Self { run, first, others: Branches::default(), acquainted };
        others.into_iter().for_each(|(_, part)| _ = parts.insert(part));
        parts
    }

    /// The ranks that were known from the start, in order. All on this host are among them.
    pub(super) fn acquainted(&self) -> &[usize] {
        &self.acquainted
    }

    /// The ranks that take the least time to find.
    pub(super) fn run(&self) -> Range<usize> {
        self.first..self.first + self.run.len()
    }

    /// For the fast paths, where the mere presence of a call would cost registers.
    #[inline(always)]
    pub fn in_run(&self, rank: usize) -> Option<&Part> {
        self.run.get(rank.wrapping_sub(self.first))
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Part> {
        match self.in_run(rank) {
            Some(part) => Some(part),
            None => self.branch_for(rank).get().map(|node| &node.part),
        }
    }

    /// Adds a part that is not known yet. One thread at a time may.
    pub(super) fn insert(&self, part: Part) -> &Part {
        let branch = self.branch_for(part.rank);
        &branch.get_or_init(|| Box::new(Node { part, branches: Branches::default() })).part
    }

    /// In no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Part> {
        let mut unvisited: Vec<_> = self.others.iter().filter_map(OnceLock::get).collect();
        self.run.iter().chain(std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            unvisited.extend(node.branches.iter().filter_map(OnceLock::get));
            Some(&node.part)
        }))
    }

    /// The branch that holds `rank`, or else the empty one where it belongs.
    #[inline(never)]
    fn branch_for(&self, rank: usize) -> &OnceLock<Box<Node>> {
        let (mut branch, mut digits) = (&self.others[rank % FAN_OUT], rank);
        while let Some(node) = branch.get().filter(|node| node.part.rank != rank) {
            digits /= FAN_OUT;
            branch = &node.branches[digits % FAN_OUT];
        }
        branch
    }
}

impl Index<usize> for Parts {
    type Output = Part;

    #[inline(always)]
    fn index(&self, rank: usize) -> &Part {
        self.get(rank).expect("a part is fetched before it is used")
    }
}
