//! Get, put and accumulate of a tile, owner by owner.

use std::ops::Range;

use super::flight::{Fetch, Places};
use super::lifecycle::Array;
use super::share::Share;
use crate::error::{Result, ensure};
use crate::raw::staged::{Combine, Staged};
use crate::raw::{Element, Op, Wait};

/// A share moves in pieces of at most this many bytes, so that its copy stays in the cache.
const PIECE: usize = 256 << 10;

impl Array {
    /// Starts to read `tile` into `result`, in row-major order.
    pub fn get(&self, tile: &[Range<usize>], result: &mut [u8]) -> Result<Fetch> {
        if self.owns(result) {
            return self.read_apart(result, |copy| self.get(tile, copy));
        }
        let (mut fetch, size) = (self.fetch()?, self.element_size);
        for piece in self.pieces("get", tile, result.len())? {
            if let Some((run, at)) = piece.as_block(size)
                && self.window.read_at_once(&mut result[run], piece.rank, at)
            {
                continue;
            }
            let staged = piece.with_target(size, |from| Staged::read(&self.window, from))?;
            fetch.push(staged, Places::Tile(piece), result, Wait::new())?;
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
        let (size, pieces) = (self.element_size, self.pieces(call, tile, data.len())?);
        self.begin_write(|| self.partition.shares(tile).iter().map(|share| share.rank).collect())?;
        let data = self.apart(data);
        for piece in pieces {
            if let Some((run, at)) = piece.as_block(size)
                && self.window.write_at_once(&data[run], piece.rank, at, how)
            {
                continue;
            }
            let mut packed = Vec::with_capacity(piece.len() * size);
            piece.for_each_run(size, |run| packed.extend_from_slice(&data[run]));
            self.write_piece(call, piece.rank, || {
                piece.with_target(size, |to| Staged::write(&self.window, packed, to, how))
            })?;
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
