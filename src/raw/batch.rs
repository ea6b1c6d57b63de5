//! Many pieces of one target, checked once and issued as one operation.

use super::call::{Call, Target};
use crate::data::{Buffer, Layout, Shape};
use crate::error::{Result, ensure, error};
use crate::protocol::Action;

/// A checked list of pieces, with neighbours merged. Issuing it costs no check per piece.
#[derive(Clone)]
pub struct Batch {
    rank: usize,
    local: Layout,
    remote: Layout,
    post_size: usize,
}

/// The lengths of a [`Batch`](crate::Batch)'s entries. A number or a slice converts into it.
#[derive(Clone, Copy, Debug)]
pub enum Lengths<'a> {
    /// The same for all.
    All(usize),
    /// One for each.
    Each(&'a [usize]),
}

impl From<usize> for Lengths<'_> {
    fn from(len: usize) -> Self {
        Self::All(len)
    }
}

impl<'a, S: AsRef<[usize]> + ?Sized> From<&'a S> for Lengths<'a> {
    fn from(lengths: &'a S) -> Self {
        Self::Each(lengths.as_ref())
    }
}

impl<'a, S: AsRef<[usize]> + ?Sized> From<&'a mut S> for Lengths<'a> {
    fn from(lengths: &'a mut S) -> Self {
        Self::from(&*lengths)
    }
}

impl Batch {
    /// As [`Targets::prepare`](super::Targets::prepare), for a target of so many bytes, or a dynamic one.
    pub(super) fn new(
        (rank, target): (usize, Option<usize>),
        [local, remote, lengths]: [&[usize]; 3],
        unit: usize,
        local_len: usize,
    ) -> Result<Self> {
        let counts @ [here, there, lens] = [local.len(), remote.len(), lengths.len()];
        let shortest = counts.into_iter().min().unwrap_or(0);
        ensure!(
            counts == [shortest; 3],
            Argument,
            "entry {shortest} is incomplete: there are {here} local offsets, {there} remote offsets and {lens} lengths"
        );
        ensure!(unit > 0, Argument, "the unit is 0");
        let (step, limit) = target.map_or((1, usize::MAX), |limit| (unit, limit));
        Ok(Self {
            rank,
            local: side("local buffer", (local, unit), (lengths, unit), local_len)?,
            remote: side("target", (remote, step), (lengths, unit), limit)?,
            post_size: usize::MAX,
        })
    }

    /// The operation on a buffer at `base`, and how many pieces it posts together.
    pub(super) fn call(&self, action: Action, base: *const u8) -> Result<(Call<'_>, usize)> {
        let local = Buffer::new(base, Shape::repeat(&self.local, 1)?);
        let target =
            Target { rank: self.rank, displacement: 0, shape: Shape::repeat(&self.remote, 1)? };
        Ok((Call::new(action, local, local, target), self.post_size))
    }

    /// The target.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The bytes that the local buffer must have.
    pub fn local_len(&self) -> usize {
        self.local.span().end as usize
    }

    /// Posts this many pieces together, at least one. By default, as many as the route takes.
    #[must_use]
    pub fn with_post_size(self, pieces: usize) -> Self {
        Self { post_size: pieces.max(1), ..self }
    }
}

/// One side's pieces as a layout, if all lie within `limit` bytes. Offsets and lengths each come
/// with the bytes that they count in.
fn side(
    name: &str,
    (offsets, step): (&[usize], usize),
    (lengths, unit): (&[usize], usize),
    limit: usize,
) -> Result<Layout> {
    Layout::listed((offsets, step), (lengths, unit), limit).unwrap_or_else(|index| {
        let (offset, len, units) = (offsets[index], lengths[index], limit.min(isize::MAX as usize) / unit);
        Err(error!(
            Range,
            "entry {index}: {len} elements at offset {offset} are outside the {name}, which has {units}"
        ))
    })
}
