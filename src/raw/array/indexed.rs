//! Gather and scatter: indices are dealt into a bucket for each owner, and a bucket is one operation.

use rustc_hash::FxHashSet;

use super::bucket::{Bucket, pack, with_constant};
use super::coordinates::Coordinates;
use super::flight::{Fetch, Places};
use super::lifecycle::Array;
use super::whole::overlap;
use crate::data::{Span, SpanMut};
use crate::error::{Error, Result, ensure};
use crate::protocol::Action;
use crate::raw::staged::Staged;
use crate::raw::{Element, Op, Wait};

/// A bucket leaves when it has this many entries, or its part of `ALL_BUCKETS`.
const BUCKET: usize = 4096;
const ALL_BUCKETS: usize = 256 << 10;
/// Or when its elements are this many bytes.
const BUCKET_BYTES: usize = 256 << 10;
/// So many indices are located at a time. A gather that finds all mapped then asks the cache for them.
const BATCH: usize = 128;

impl Array {
    /// Starts to read the element at each of `indices` into `result`.
    pub fn gather(&self, indices: &[impl Coordinates], result: &mut [u8]) -> Result<Fetch> {
        if self.owns(result) || overlap(indices, result) {
            return self.read_apart(result, |copy| self.gather(indices, copy));
        }
        let (mut fetch, size) = (self.fetch()?, self.element_size);
        self.check_count(indices.len(), result).map_err(|error| self.blame("gather", error))?;
        let is_long = indices.len() >= self.window.world().size();
        if let Some(mappings) = is_long.then(|| self.window.mappings()).flatten() {
            let batches = indices.chunks(BATCH).zip(result.chunks_mut(BATCH * size));
            let mut elements = [Span::EMPTY; BATCH];
            with_constant!(size, {
                for (number, (indices, result)) in batches.enumerate() {
                    for (position, (index, element)) in
                        indices.iter().zip(&mut elements).enumerate()
                    {
                        let refuse =
                            |error| self.refuse("gather", number * BATCH + position, error);
                        let (rank, offset) = self.partition.locate(index.axes()).map_err(refuse)?;
                        *element =
                            mappings[rank].part(offset * size, size).expect("the owner has it");
                        element.prefetch(0);
                    }
                    for (element, result) in elements.iter().zip(result.chunks_exact_mut(size)) {
                        SpanMut::from(result).copy_from(*element);
                    }
                }
            });
            return Ok(fetch);
        }
        self.check_indices("gather", indices)?;
        self.for_each_bucket(indices, |rank, bucket| {
            let list = bucket.list(Action::Get, size, &[]);
            if let Some(mapping) = self.window.mapping(rank) {
                with_constant!(size, {
                    list.visit(mapping, size, |number, element| {
                        let position = bucket.positions[number];
                        SpanMut::from(&mut result[position * size..][..size]).copy_from(element)
                    })
                });
                return Ok(());
            }
            let staged = Staged::get_list(&self.window, rank, list)?;
            fetch.push(staged, Places::Listed(bucket.positions.clone()), result, Wait::new())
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
        self.check_reduction(element, op).map_err(|error| self.blame("scatter", error))?;
        self.scatter_by(Action::Accumulate(element, op), indices, values)
    }

    /// Starts to write each of `values`, which may be of any type, over the element at its index, in order.
    pub fn scatter_replace(&self, indices: &[impl Coordinates], values: &[u8]) -> Result<()> {
        self.scatter_by(Action::Accumulate(Element::U8, Op::Replace), indices, values)
    }

    fn scatter_by(
        &self,
        action: Action,
        indices: &[impl Coordinates],
        values: &[u8],
    ) -> Result<()> {
        self.check_count(indices.len(), values).map_err(|error| self.blame("scatter", error))?;
        let (indices, values) = (self.apart(indices), self.apart(values));
        self.check_indices("scatter", &indices)?;
        self.begin_write(|| self.owners(&indices))?;
        let (size, mut packed) = (self.element_size, Vec::new());
        self.for_each_bucket(&indices, |rank, bucket| {
            pack(&bucket.positions, &values, size, &mut packed);
            let list = bucket.list(action, size, &packed[..action.operand_len(packed.len())]);
            if self.briefly(|wait| Staged::list(&self.window, rank, list, wait))?.is_some() {
                return Ok(());
            }
            self.write_piece("scatter", rank, || Staged::list_as_layout(&self.window, rank, list))
        })
    }

    /// Fails, in the name of `call`, unless every index is inside the array.
    pub fn check_indices(&self, call: &str, indices: &[impl Coordinates]) -> Result<()> {
        let outside = indices.iter().position(|index| !self.partition.contains(index.axes()));
        let Some(position) = outside else { return Ok(()) };
        Err(self.refuse(call, position, self.partition.outside(indices[position].axes())))
    }

    pub(super) fn check_count(&self, indices: usize, buffer: &[u8]) -> Result<()> {
        self.check_open()?;
        let values = buffer.len() / self.element_size;
        ensure!(
            indices.checked_mul(self.element_size) == Some(buffer.len()),
            Layout,
            "there are {indices} indices, but {values} values"
        );
        Ok(())
    }

    /// The ranks that own any of `indices`, each once.
    pub(super) fn owners(&self, indices: &[impl Coordinates]) -> Vec<usize> {
        let places = indices.iter().filter_map(|index| self.partition.locate(index.axes()).ok());
        Vec::from_iter(FxHashSet::from_iter(places.map(|(rank, _)| rank)))
    }

    /// Hands out the buckets of indices that have been checked, each with its owner.
    pub(super) fn for_each_bucket(
        &self,
        indices: &[impl Coordinates],
        mut issue: impl FnMut(usize, &Bucket) -> Result<()>,
    ) -> Result<()> {
        let (me, ranks) = (self.window.world().rank(), self.window.world().size());
        let size = self.element_size;
        let full = BUCKET.min(ALL_BUCKETS / ranks).min(BUCKET_BYTES / size).max(1);
        let mut buckets = vec![Bucket::default(); ranks];
        let mut places = [(0, 0); BATCH];
        for (number, indices) in indices.chunks(BATCH).enumerate() {
            // Filling a bucket waits for the entry before, and locating need not wait with it.
            for (index, place) in indices.iter().zip(&mut places) {
                *place = self.partition.locate(index.axes())?;
            }
            for (position, &(rank, offset)) in (number * BATCH..).zip(&places[..indices.len()]) {
                let bucket = &mut buckets[rank];
                bucket.offsets.push(((offset * size) as u64).to_ne_bytes());
                bucket.positions.push(position);
                if bucket.positions.len() == full {
                    issue(rank, bucket)?;
                    bucket.offsets.clear();
                    bucket.positions.clear();
                }
            }
        }
        // Each rank starts at another owner, and does its own part while the others travel.
        let owners =
            (me + 1..ranks).chain(0..=me).filter(|&rank| !buckets[rank].offsets.is_empty());
        owners.into_iter().try_for_each(|rank| issue(rank, &buckets[rank]))
    }

    #[cold]
    fn refuse(&self, call: &str, position: usize, error: Error) -> Error {
        self.blame(call, error.during(format_args!("entry {position}")))
    }
}
