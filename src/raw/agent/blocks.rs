//! Lists of blocks, which are checked once against the regions of one agent.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::startup::Agent;
use crate::agent::{AddressMap, Contact, Import, Source};
use crate::error::{Result, error};

/// `count` blocks of `len` bytes, `stride` bytes apart, from an address in their owner's process on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockRun {
    /// Where the first block starts.
    pub address: usize,
    /// The bytes in each block.
    pub len: usize,
    /// The distance from the start of one block to that of the next.
    pub stride: usize,
    /// How many blocks there are.
    pub count: usize,
}

impl BlockRun {
    /// `count` blocks that follow each other without a gap.
    pub const fn dense(address: usize, len: usize, count: usize) -> Self {
        Self { address, len, stride: len, count }
    }
}

/// A numbered list of blocks, from which a [`Transfer`](crate::Transfer) picks. It is made by
/// [`Agent::blocks`](crate::Agent::blocks) or [`Peer::blocks`](crate::Peer::blocks), and may span any
/// number of that agent's regions.
pub struct Blocks {
    pub(super) agent: Agent,
    pub(super) owner: Owner,
    pub(super) list: List,
}

/// Whose blocks they are, with the regions that they lie in.
pub(super) enum Owner {
    Local(Vec<(Range<usize>, Arc<Source>)>),
    Peer(Arc<Contact>, Vec<(Range<usize>, Arc<Import>)>),
}

/// It is kept in runs, so that a cache of millions of blocks takes a few entries.
pub(super) struct List {
    entries: Vec<Entry>,
    len: usize,
}

/// A run within one region.
struct Entry {
    /// The number of its first block.
    first: usize,
    region: usize,
    run: BlockRun,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    /// Its index among the list's regions.
    pub region: usize,
    pub address: usize,
    pub len: usize,
}

impl Agent {
    /// Checks a list of blocks in the regions that it exposes.
    pub fn blocks(&self, runs: impl IntoIterator<Item = BlockRun>) -> Result<Blocks> {
        let (list, regions) = List::new(runs, &*self.0.sources()?, "this agent")?;
        Ok(Blocks { agent: self.clone(), owner: Owner::Local(regions), list })
    }
}

impl Blocks {
    /// How many blocks it has.
    pub fn len(&self) -> usize {
        self.list.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocks").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// Joins single blocks that keep in step, as in a list that names each block of a cache.
fn append(entries: &mut Vec<Entry>, entry: Entry) {
    /// No list has so many in step by chance, which would cost it its lookup by index.
    const IN_STEP: usize = 16;
    let follows = |row: &Entry, next: &Entry, stride: usize| {
        (next.region, next.run.len, next.run.count) == (row.region, row.run.len, 1)
            && next.run.address.checked_sub(row.run.address) == stride.checked_mul(row.run.count)
            && next.run.address > row.run.address
    };
    match entries.last_mut() {
        Some(row) if row.run.count > 1 && follows(row, &entry, row.run.stride) => {
            return row.run.count += 1;
        }
        _ => entries.push(entry),
    }
    if let Some(row @ [first, second, ..]) = entries.last_chunk::<IN_STEP>()
        && let stride = second.run.address.wrapping_sub(first.run.address)
        && first.run.count == 1
        && row.windows(2).all(|pair| follows(&pair[0], &pair[1], stride))
    {
        let first = entries.len() - IN_STEP;
        entries.truncate(first + 1);
        entries[first].run = BlockRun { stride, count: IN_STEP, ..entries[first].run };
    }
}

type Regions<T> = Vec<(Range<usize>, T)>;

impl List {
    /// Also returns the regions that it uses.
    pub fn new<T: Clone>(
        runs: impl IntoIterator<Item = BlockRun>,
        map: &AddressMap<T>,
        owner: &str,
    ) -> Result<(Self, Regions<T>)> {
        let (mut entries, mut len) = (Vec::new(), 0_usize);
        let (mut used, mut indices) = (Vec::new(), FxHashMap::default());
        for mut rest in runs {
            while rest.count > 0 {
                let BlockRun { address, len: bytes, stride, count } = rest;
                let found = map.find(address, bytes).ok_or_else(|| {
                    error!(
                        Range,
                        "blocks: block {len}, of {bytes} bytes at {address:#x}, lies in no known region of {owner}"
                    )
                })?;
                let region = *indices.entry(found).or_insert_with(|| {
                    used.push(map.regions()[found].clone());
                    used.len() - 1
                });
                let room = map.regions()[found].0.end - address - bytes;
                let fitting = room.checked_div(stride).map_or(count, |more| count.min(more + 1));
                let run = BlockRun { count: fitting, ..rest };
                append(&mut entries, Entry { first: len, region, run });
                len = len.checked_add(fitting).ok_or_else(|| error!(Range, "blocks: too many"))?;
                rest.address = address.saturating_add(fitting.saturating_mul(stride));
                rest.count -= fitting;
            }
        }
        Ok((Self { entries, len }, used))
    }

    /// Looks blocks up by their numbers, fastest if each is in the same run as the last.
    pub fn reader(&self) -> impl FnMut(usize) -> Option<Block> {
        let mut latest = 0;
        move |index| {
            let has = |entry: &Entry| index.wrapping_sub(entry.first) < entry.run.count;
            if index >= self.len {
                return None;
            } else if self.entries.len() == self.len {
                latest = index;
            } else if !has(&self.entries[latest]) {
                latest = self.entries.partition_point(|entry| entry.first <= index) - 1;
            }
            let Entry { first, region, run } = self.entries[latest];
            Some(Block {
                region,
                address: run.address + (index - first) * run.stride,
                len: run.len,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn list_of(runs: impl IntoIterator<Item = BlockRun>) -> List {
        let map = AddressMap::new(vec![(0..400, ()), (400..1 << 20, ())]);
        List::new(runs, &map, "nobody").unwrap().0
    }

    fn singles(BlockRun { address, len, stride, count }: BlockRun) -> Vec<BlockRun> {
        (0..count).map(|index| BlockRun::dense(address + index * stride, len, 1)).collect()
    }

    #[test]
    fn blocks_in_step_take_one_entry_for_each_region() {
        assert_eq!(list_of(singles(BlockRun::dense(0, 8, 10_000))).entries.len(), 2);
    }

    proptest! {
        #[test]
        fn every_block_keeps_its_number(
            rows in prop::collection::vec((0..40usize, 1..3usize, 0..3usize, 0..40usize, any::<bool>()), 0..8),
        ) {
            let run = |&(at, len, step, count, _)| BlockRun { address: 8 * at, len, stride: 8 * step, count };
            let given = rows.iter().flat_map(|row| if row.4 { vec![run(row)] } else { singles(run(row)) });
            let (list, all) = (list_of(given), Vec::from_iter(rows.iter().map(run).flat_map(singles)));
            let mut read = list.reader();
            for (index, expected) in all.iter().enumerate().rev() {
                let Block { address, len, .. } = read(index).unwrap();
                prop_assert_eq!((address, len), (expected.address, expected.len));
            }
            prop_assert!(read(all.len()).is_none());
        }
    }
}
