//! Get, put and accumulate of a tile, owner by owner.

use std::ops::Range;

use super::Array;
use super::flight::{Fetch, Places};
use super::partition::{Run, Share, Side};
use crate::error::{Result, ensure};
use crate::raw::staged::{Combine, Staged};
use crate::raw::{Element, Layout, Op, Shape, Target};

/// A share moves in pieces of at most this many bytes, so that its copy stays in the cache.
const PIECE: usize = 256 << 10;

impl Array {
    /// Starts to read `tile` into `result`, in row-major order.
    pub fn get(&self, tile: &[Range<usize>], result: &mut [u8]) -> Result<Fetch> {
        let (mut fetch, size) = (self.fetch(), self.element_size);
        for piece in self.pieces("get", tile, result.len())? {
            if let Some((run, at)) = piece.as_block(size)
                && self.window.read_at_once(&mut result[run], piece.rank, at)
            {
                continue;
            }
            let staged = piece.with_target(size, |from| Staged::read(&self.window, from))?;
            fetch.push(staged, Places::Tile(piece), result)?;
        }
        Ok(fetch)
    }

    /// Starts to write `data` over `tile`, in row-major order.
    pub fn put(&self, tile: &[Range<usize>], data: &[u8]) -> Result<()> {
        self.write("put", tile, data, None)
    }

    /// Starts to combine `data` into `tile`, each element atomically.
    pub fn accumulate(
        &self,
        tile: &[Range<usize>],
        data: &[u8],
        element: Element,
        op: Op,
    ) -> Result<()> {
        self.check_reduction(element, op).map_err(|error| self.blame("accumulate", error))?;
        self.write("accumulate", tile, data, Some((element, op)))
    }

    fn write(&self, call: &str, tile: &[Range<usize>], data: &[u8], how: Combine) -> Result<()> {
        let size = self.element_size;
        for piece in self.pieces(call, tile, data.len())? {
            if let Some((run, at)) = piece.as_block(size)
                && self.window.write_at_once(&data[run], piece.rank, at, how)
            {
                continue;
            }
            let mut packed = Vec::with_capacity(piece.len() * size);
            piece.for_each_run(size, |run| packed.extend_from_slice(&data[run]));
            let staged = piece.with_target(size, |to| Staged::write(&self.window, packed, to, how));
            self.leftovers.push(staged?)?;
        }
        Ok(())
    }

    /// Checks a tile against the array and a buffer of `bytes`, and cuts it up.
    fn pieces(
        &self,
        call: &str,
        tile: &[Range<usize>],
        bytes: usize,
    ) -> Result<impl Iterator<Item = Share> + use<>> {
        let size = self.element_size;
        let check = || {
            self.check_open()?;
            let (len, given) = (self.partition.measure(tile)?, bytes / size);
            ensure!(
                len.checked_mul(size) == Some(bytes),
                Layout,
                "tile {tile:?} has {len} elements, but the buffer {given}"
            );
            Ok(())
        };
        check().map_err(|error| self.blame(call, error))?;
        let limit = (PIECE / size).max(1);
        Ok(self.partition.shares(tile).into_iter().flat_map(move |share| share.split(limit)))
    }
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
    fn as_block(&self, size: usize) -> Option<(Range<usize>, usize)> {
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

    fn with_target<R>(&self, size: usize, issue: impl FnOnce(Target) -> Result<R>) -> Result<R> {
        let (displacement, layout) = self.at_owner(size)?;
        issue(Target { rank: self.rank, displacement, shape: Shape::repeat(&layout, 1)? })
    }
}
