//! An operation that has passed its checks.

use crate::data::Shape;
use crate::protocol::Action;

/// Memory of the caller's that an operation reads or fills.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    /// Where the shape's offsets count from. Null if they are addresses.
    pub base: *mut u8,
    /// The bytes that take part.
    pub shape: Shape<'a>,
}

impl<'a> Buffer<'a> {
    pub(crate) const NONE: Self = Self::bytes(std::ptr::null(), 0);

    /// The bytes that `shape` picks out from `base`.
    #[inline(always)]
    pub const fn new(base: *const u8, shape: Shape<'a>) -> Self {
        Self { base: base.cast_mut(), shape }
    }

    /// One block of `len` bytes.
    #[inline(always)]
    pub const fn bytes(base: *const u8, len: usize) -> Self {
        Self::new(base, Shape::bytes(len))
    }
}

/// An operation of which every side is one block.
pub(crate) struct Block {
    pub action: Action,
    pub offset: usize,
    pub len: usize,
    pub origin: *const u8,
    pub result: *mut u8,
}

#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    pub action: Action,
    /// Empty unless the action writes.
    pub origin: Buffer<'a>,
    /// Empty unless the action fetches.
    pub result: Buffer<'a>,
    /// Where the target's shape starts: bytes into its memory, or an address if that is dynamic.
    pub offset: isize,
    pub shape: Shape<'a>,
    /// For a batch, how many blocks are posted together.
    pub post_size: Option<usize>,
}

impl Operation<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.shape.size()
    }

    /// Whether every side is one block.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.shape.is_plain() && self.origin.shape.is_plain() && self.result.shape.is_plain()
    }

    /// The most blocks that any side has.
    pub fn blocks(&self) -> usize {
        self.shape.blocks().max(self.origin.shape.blocks()).max(self.result.shape.blocks())
    }
}
