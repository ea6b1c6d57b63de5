//! The part of a tile that has one owner.

use std::ops::Range;

use crate::error::Result;
use crate::raw::{Layout, Shape, Target};

/// Elements of a tile that have one owner, in whose memory they are a box.
#[derive(Clone)]
pub(super) struct Share {
    pub rank: usize,
    pub sides: Vec<Side>,
}

/// A [`Share`] along one axis.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub in_tile: Run,
    pub tile_len: usize,
    /// Where it starts among the indices that the owner has, and how many those are.
    pub at_owner: usize,
    pub owner_len: usize,
}

/// Indices along one axis: `count` of them, `step` apart from `first` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub first: usize,
    pub count: usize,
    pub step: usize,
}

impl Share {
    pub fn len(&self) -> usize {
        self.sides.iter().map(|side| side.in_tile.count).product()
    }

    /// Halves the share, outermost axis first, until no piece has more than `limit` elements.
    pub fn split(self, limit: usize) -> impl Iterator<Item = Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let mut front = pending.pop()?;
            while front.len() > limit {
                let axis = front.sides.iter().position(|side| side.in_tile.count > 1)?;
                let mut back = front.clone();
                let (Side { in_tile: run, at_owner, .. }, kept) =
                    (&mut back.sides[axis], front.sides[axis].in_tile.count / 2);
                *run = Run { first: run.first + kept * run.step, count: run.count - kept, ..*run };
                *at_owner += kept;
                front.sides[axis].in_tile.count = kept;
                pending.push(back);
            }
            Some(front)
        })
    }

    /// Visits the share's bytes in the tile's buffer, in order, where elements have `size` bytes.
    pub fn for_each_run(&self, size: usize, mut visit: impl FnMut(Range<usize>)) {
        fn walk(sides: &[Side], outer: usize, visit: &mut impl FnMut(usize, usize)) {
            let Some((Side { in_tile: run, tile_len, .. }, inner)) = sides.split_first() else {
                return visit(outer, 1);
            };
            let first = outer * tile_len + run.first;
            if inner.is_empty() && run.step == 1 {
                return visit(first, run.count);
            }
            (0..run.count).for_each(|turn| walk(inner, first + turn * run.step, visit));
        }
        walk(&self.sides, 0, &mut |first, count| visit(first * size..(first + count) * size));
    }

    /// The share's bytes in the tile's buffer and its offset at the owner, if both are one block.
    pub fn as_block(&self, size: usize) -> Option<(Range<usize>, usize)> {
        let (mut first, mut at, mut len) = (0, 0, 1);
        for Side { in_tile: run, tile_len, at_owner, owner_len } in &self.sides {
            let is_whole = run.count == *tile_len && run.count == *owner_len;
            if !(is_whole || len == 1 && (run.step == 1 || run.count == 1)) {
                return None;
            }
            (first, at) = (first * tile_len + run.first, at * owner_len + at_owner);
            len *= run.count;
        }
        Some((first * size..(first + len) * size, at))
    }

    /// The share's first offset in the owner's memory, and its bytes from there on.
    pub fn at_owner(&self, size: usize) -> Result<(usize, Layout)> {
        let (mut at, mut layout, mut stride) = (0, Layout::bytes(size)?, 1);
        for side in self.sides.iter().rev() {
            layout = Layout::strided(side.in_tile.count, 1, (stride * size) as isize, &layout)?;
            (at, stride) = (at + side.at_owner * stride, stride * side.owner_len);
        }
        Ok((at, layout))
    }

    pub fn with_target<R>(
        &self,
        size: usize,
        issue: impl FnOnce(Target) -> Result<R>,
    ) -> Result<R> {
        let (displacement, layout) = self.at_owner(size)?;
        issue(Target { rank: self.rank, displacement, shape: Shape::repeat(&layout, 1)? })
    }
}
