//! Gather and scatter: indices are dealt into a bucket for each owner, and a bucket is one operation.

use super::Array;
use super::coordinates::Coordinates;
use super::entry::{Entry, with_constant};
use super::flight::{Fetch, Places};
use crate::error::{Error, Result, ensure};
use crate::raw::staged::Staged;
use crate::raw::{Element, Layout, Op, Shape, Target};

/// A bucket leaves when it has this many entries, or its part of `ALL_BUCKETS`.
const BUCKET: usize = 4096;
const ALL_BUCKETS: usize = 256 << 10;
/// Or when its elements are this many bytes.
const BUCKET_BYTES: usize = 256 << 10;

impl Array {
    /// Starts to read the element at each of `indices` into `result`.
    pub fn gather(&self, indices: &[impl Coordinates], result: &mut [u8]) -> Result<Fetch> {
        let (mut fetch, size) = (self.fetch(), self.element_size);
        self.check_count(indices.len(), result).map_err(|error| self.blame("gather", error))?;
        if let Some(mappings) = self.window.mappings() {
            with_constant!(size, {
                for (position, (index, element)) in
                    indices.iter().zip(result.chunks_exact_mut(size)).enumerate()
                {
                    let place = self.partition.locate(index.numbers());
                    let (rank, offset) = place.map_err(|e| self.refuse("gather", position, e))?;
                    mappings[rank].load(offset, element);
                }
            });
            return Ok(fetch);
        }
        self.for_each_bucket("gather", indices, |rank, entries| {
            if let Some(mapping) = self.window.mapping(rank) {
                with_constant!(size, {
                    for entry in entries {
                        mapping.load(entry.offset, &mut result[entry.position * size..][..size]);
                    }
                });
                return Ok(());
            }
            let staged = self.listed(rank, entries, |from| Staged::read(&self.window, from))?;
            fetch.push(staged, Places::Listed(entries.to_vec()), result)
        })?;
        Ok(fetch)
    }

    /// Starts to combine each of `values` into the element at its index, atomically and in order.
    pub fn scatter(
        &self,
        indices: &[impl Coordinates],
        values: &[u8],
        element: Element,
        op: Op,
    ) -> Result<()> {
        let checked =
            self.check_reduction(element, op).and(self.check_count(indices.len(), values));
        checked.map_err(|error| self.blame("scatter", error))?;
        self.for_each_bucket("scatter", indices, |rank, entries| {
            let (packed, how) = (Entry::pack(entries, values, element.size()), Some((element, op)));
            let write = |to: Target| Staged::write(&self.window, packed, to, how);
            self.leftovers.push(self.listed(rank, entries, write)?)
        })
    }

    /// Fails, in the name of `call`, unless every index is inside the array.
    pub fn check_indices(&self, call: &str, indices: &[impl Coordinates]) -> Result<()> {
        let outside = indices.iter().position(|index| !self.partition.contains(index.numbers()));
        let Some(position) = outside else { return Ok(()) };
        Err(self.refuse(call, position, self.partition.outside(indices[position].numbers())))
    }

    fn listed<R>(
        &self,
        rank: usize,
        entries: &[Entry],
        issue: impl FnOnce(Target) -> Result<R>,
    ) -> Result<R> {
        let blocks = entries.iter().map(|entry| ((entry.offset * self.element_size) as isize, 1));
        let layout = Layout::indexed(blocks, &Layout::bytes(self.element_size)?)?;
        issue(Target { rank, displacement: 0, shape: Shape::repeat(&layout, 1)? })
    }

    fn check_count(&self, indices: usize, buffer: &[u8]) -> Result<()> {
        self.check_open()?;
        let values = buffer.len() / self.element_size;
        ensure!(
            indices.checked_mul(self.element_size) == Some(buffer.len()),
            Layout,
            "there are {indices} indices, but {values} values"
        );
        Ok(())
    }

    /// Checks every index, and only then hands out the buckets, each with its owner.
    fn for_each_bucket(
        &self,
        call: &str,
        indices: &[impl Coordinates],
        mut issue: impl FnMut(usize, &[Entry]) -> Result<()>,
    ) -> Result<()> {
        self.check_indices(call, indices)?;
        let (me, ranks) = (self.window.world().rank(), self.window.world().size());
        let full = BUCKET.min(ALL_BUCKETS / ranks).min(BUCKET_BYTES / self.element_size).max(1);
        let mut buckets = vec![Vec::new(); ranks];
        for (position, index) in indices.iter().enumerate() {
            let (rank, offset) = self.partition.locate(index.numbers())?;
            let bucket = &mut buckets[rank];
            bucket.push(Entry { offset, position });
            if bucket.len() == full {
                issue(rank, bucket)?;
                bucket.clear();
            }
        }
        // Each rank starts at another owner, and does its own part while the others travel.
        let owners = (me + 1..ranks).chain(0..=me).filter(|&rank| !buckets[rank].is_empty());
        owners.into_iter().try_for_each(|rank| issue(rank, &buckets[rank]))
    }

    #[cold]
    fn refuse(&self, call: &str, position: usize, error: Error) -> Error {
        self.blame(call, error.during(format_args!("entry {position}")))
    }
}
