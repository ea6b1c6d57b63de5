//! What one side of an operation covers.

use std::ops::Range;

use super::{Cursor, Layout};
use crate::error::{Error, Result, error};

/// A number of plain bytes, or of repetitions of a [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    /// `None` for one block at offset 0, so that the common case is a test of one word.
    layout: Option<&'a Layout>,
    size: usize,
}

impl<'a> Shape<'a> {
    /// One block of `len` bytes at offset 0.
    #[inline]
    pub const fn bytes(len: usize) -> Self {
        Self { layout: None, size: len }
    }

    /// `count` repetitions of `layout`, one extent apart. Fails if a size or offset overflows.
    #[inline]
    pub fn repeat(layout: &'a Layout, count: usize) -> Result<Self> {
        match layout.size().checked_mul(count) {
            Some(0) => Ok(Self::bytes(0)),
            Some(size)
                if size <= isize::MAX as usize
                    && layout.axis(count).sweep(layout.span()).is_some() =>
            {
                Ok(Self { layout: Some(layout), size }.simplified())
            }
            _ => Err(overflow(layout, count)),
        }
    }

    /// Only the first `bytes` of this shape.
    #[inline]
    pub fn truncated(self, bytes: usize) -> Self {
        Self { size: self.size.min(bytes), ..self }.simplified()
    }

    #[inline]
    fn simplified(self) -> Self {
        let is_plain = self.size == 0 || matches!(self.form(), Form::Block(0));
        if is_plain { Self::bytes(self.size) } else { self }
    }

    /// The bytes that move.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether this is one block at offset 0.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.layout.is_none()
    }

    /// The offsets from the lowest byte to the highest. A repetition that is cut short counts in
    /// full, unless the shape is one block.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        match self.form() {
            // A length past `isize::MAX` saturates, and so fits no window.
            Form::Block(offset) => offset..offset.saturating_add_unsigned(self.size),
            Form::Scattered(layout) => {
                let span = layout.axis(self.count(layout)).sweep(layout.span());
                span.expect("checked when the shape was made")
            }
        }
    }

    /// At least the number of blocks.
    #[inline]
    pub fn blocks(&self) -> usize {
        match self.form() {
            Form::Block(_) => 1,
            Form::Scattered(layout) => layout.blocks() * self.count(layout),
        }
    }

    /// Whether every block is made of whole elements of `element_size` bytes.
    #[inline]
    pub fn holds_whole(&self, element_size: usize) -> bool {
        let divides = |bytes: usize| {
            // Nearly every element's size is a power of two, which saves a division.
            if element_size.is_power_of_two() {
                bytes & (element_size - 1) == 0
            } else {
                bytes.is_multiple_of(element_size)
            }
        };
        match self.form() {
            Form::Block(_) => divides(self.size),
            Form::Scattered(layout) => divides(self.size) && divides(layout.granule()),
        }
    }

    #[inline]
    pub(crate) fn cursor(&self) -> Cursor {
        match self.form() {
            Form::Block(offset) => Cursor::block(offset, self.size),
            Form::Scattered(layout) => Cursor::over(layout.clone(), self.size),
        }
    }

    #[inline]
    fn form(&self) -> Form<'a> {
        let Some(layout) = self.layout else { return Form::Block(0) };
        let is_single = layout.blocks() == 1 && self.size <= layout.size();
        if is_single || layout.as_contiguous().is_some() {
            Form::Block(layout.span().start)
        } else {
            Form::Scattered(layout)
        }
    }

    /// How many repetitions of `layout` are begun.
    #[inline]
    fn count(&self, layout: &Layout) -> usize {
        if self.size <= layout.size() { 1 } else { self.size.div_ceil(layout.size()) }
    }
}

enum Form<'a> {
    Block(isize),
    Scattered(&'a Layout),
}

#[cold]
fn overflow(layout: &Layout, count: usize) -> Error {
    error!(
        Layout,
        "{count} repetitions of a layout of {} bytes with an extent of {} overflow",
        layout.size(),
        layout.extent()
    )
}
