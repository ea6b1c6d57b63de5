//! Atomics that fetch, at lists of indices. Like a write, such a call is issued whole or not at all.

use rustc_hash::FxHashSet;

use super::bucket::{Bucket, pack};
use super::coordinates::Coordinates;
use super::flight::{Fetch, Places};
use super::lifecycle::Array;
use super::whole::overlap;
use crate::error::{Result, ensure};
use crate::protocol::Action;
use crate::protocol::list::List;
use crate::raw::staged::Staged;
use crate::raw::{Element, Op};

impl Array {
    /// Starts to combine each of `values` into the element at its index, atomically and in order, and
    /// to read what was there into `old`.
    pub fn fetch_and_op(
        &self,
        indices: &[impl Coordinates],
        values: &[u8],
        (element, op): (Element, Op),
        old: &mut [u8],
    ) -> Result<Fetch> {
        let checked =
            self.check_reduction(element, op).and(self.check_count(indices.len(), values));
        checked.map_err(|error| self.blame("fetch_and_op", error))?;
        let operands = self.apart(values);
        self.fetch_each("fetch_and_op", Action::Fetch(element, op), indices, &operands, old)
    }

    /// Starts to write each of `new` over the element at its index if that is as `expected`, atomically
    /// and in order, and to read what was there into `old`.
    pub fn compare_and_swap(
        &self,
        indices: &[impl Coordinates],
        (expected, new): (&[u8], &[u8]),
        element: Element,
        old: &mut [u8],
    ) -> Result<Fetch> {
        let (call, action) = ("compare_and_swap", Action::CompareSwap(element));
        let check = || {
            self.check_reduction(element, Op::Replace)?;
            ensure!(action.is_defined(), Type, "it needs an integer or a bool, not {element:?}");
            self.check_count(indices.len(), expected).and(self.check_count(indices.len(), new))
        };
        check().map_err(|error| self.blame(call, error))?;
        let mut operands = Vec::with_capacity(2 * new.len());
        for (new, expected) in new.chunks(element.size()).zip(expected.chunks(element.size())) {
            operands.extend_from_slice(new);
            operands.extend_from_slice(expected);
        }
        self.fetch_each(call, action, indices, &operands, old)
    }

    fn fetch_each(
        &self,
        call: &str,
        action: Action,
        indices: &[impl Coordinates],
        operands: &[u8],
        old: &mut [u8],
    ) -> Result<Fetch> {
        if self.owns(old) || overlap(indices, old) || overlap(operands, old) {
            return self
                .read_apart(old, |copy| self.fetch_each(call, action, indices, operands, copy));
        }
        self.check_count(indices.len(), old).map_err(|error| self.blame(call, error))?;
        let indices = self.apart(indices);
        self.check_indices(call, &indices)?;
        let mut fetch = self.fetch()?;
        self.begin_write(|| self.owners(&indices))?;
        let (size, mut packed) = (self.element_size, Vec::new());
        let each = action.operand_len(size);
        let mut keep = |staged, positions: &[usize]| {
            self.briefly(|wait| fetch.push(staged, Places::Listed(positions.to_vec()), old, wait))
        };
        self.for_each_bucket(&indices, |rank, bucket| {
            if each > 0 {
                pack(&bucket.positions, operands, each, &mut packed);
            }
            let list = bucket.list(action, size, &packed);
            if let Some(staged) =
                self.briefly(|wait| Staged::list(&self.window, rank, list, wait))?
            {
                return keep(staged, &bucket.positions);
            }
            for run in runs(bucket, action) {
                self.briefly(|wait| self.window.await_room(call, rank, wait))?;
                let (offsets, operand) =
                    (&list.offsets[run.clone()], &packed[run.start * each..run.end * each]);
                let staged =
                    Staged::list_as_layout(&self.window, rank, List { offsets, operand, ..list })?;
                keep(staged, &bucket.positions[run])?;
            }
            Ok(())
        })?;
        Ok(fetch)
    }
}

/// Cuts a bucket into what one operation on a layout can do. That reads all its elements before it
/// writes any, and compares only one.
fn runs(bucket: &Bucket, action: Action) -> impl Iterator<Item = std::ops::Range<usize>> {
    let longest = if matches!(action, Action::CompareSwap(_)) { 1 } else { usize::MAX };
    let (mut start, mut seen) = (0, FxHashSet::default());
    std::iter::from_fn(move || {
        let rest = &bucket.offsets[start..];
        let len = rest.iter().take(longest).take_while(|&offset| seen.insert(offset)).count();
        seen.clear();
        start += len;
        (len > 0).then_some(start - len..start)
    })
}
