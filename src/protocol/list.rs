//! Gets, accumulates and atomics on equal elements that lie anywhere.

use super::Action;
use crate::data::Span;

/// One action on each of some elements, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct List<'a> {
    /// Anything but a put. `size` holds a whole number of its elements.
    pub action: Action,
    pub size: usize,
    /// In bytes, each a `u64`.
    pub offsets: &'a [[u8; 8]],
    /// What the action needs for each element, packed.
    pub operand: &'a [u8],
}

impl<'a> List<'a> {
    /// The most bytes of offsets and elements in one record, which every link takes as one piece.
    pub const LARGEST: usize = 16 << 10;

    /// The bytes in all elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len() * self.size
    }

    #[inline]
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.offsets.iter().map(|offset| u64::from_ne_bytes(*offset) as usize)
    }

    /// Visits the number and the bytes of each element that lies in `memory`, in order. `size` is
    /// that of an element, as a constant where that helps.
    #[inline(always)]
    pub fn visit<'m, const WRITABLE: bool>(
        &self,
        memory: Span<'m, WRITABLE>,
        size: usize,
        mut visit: impl FnMut(usize, Span<'m, WRITABLE>),
    ) {
        // Nearly every element is a cache miss, and this many of them overlap.
        const AHEAD: usize = 32;
        let offset = |bytes: &[u8; 8]| u64::from_ne_bytes(*bytes) as usize;
        for (number, bytes) in self.offsets.iter().enumerate() {
            if let Some(later) = self.offsets.get(number + AHEAD) {
                memory.prefetch(offset(later));
            }
            if let Some(element) = memory.part(offset(bytes), size) {
                visit(number, element);
            }
        }
    }

    /// Whether every element lies in the first `len` bytes.
    pub fn lies_within(&self, len: usize) -> bool {
        self.offsets().max().is_none_or(|last| last < len && self.size <= len - last)
    }

    /// How many elements of `size` a record of `action` holds.
    pub fn most(action: Action, size: usize) -> usize {
        Self::LARGEST / (size_of::<u64>() + size.max(action.operand_len(size)))
    }

    /// The list in pieces that each fit a record, as one element does.
    pub fn records(mut self) -> impl Iterator<Item = Self> {
        self.offsets.chunks(Self::most(self.action, self.size)).map(move |offsets| {
            let len = self.action.operand_len(offsets.len() * self.size);
            Self { offsets, operand: self.operand.split_off(..len).unwrap_or_default(), ..self }
        })
    }
}
