//! An operation that proceeds piece by piece.

use std::mem::MaybeUninit;

use super::{Buffer, Operation};
use crate::data::{Cursor, Grid};
use crate::protocol::Action;
use crate::target::apply;

/// Scattered buffers pass through the stack in pieces of this size.
const SCRATCH: usize = 8 << 10;
/// Origins up to this size are worth copying, to release them at once.
const SMALL_ORIGIN: usize = 256;

/// A caller's buffer, consumed from front to back. It stays valid while this exists.
pub(crate) struct Stream {
    base: *mut u8,
    cursor: Cursor,
}

impl Stream {
    pub fn new(buffer: Buffer) -> Self {
        Self { base: buffer.base, cursor: buffer.shape.cursor() }
    }

    /// Consumes `len` bytes if they are one block.
    #[inline]
    pub fn take_contiguous(&mut self, len: usize) -> Option<*mut u8> {
        self.cursor.take_contiguous(len).map(|offset| self.base.wrapping_offset(offset))
    }

    /// Consumes the next block, or `limit` bytes of it.
    pub fn next_block(&mut self, limit: usize) -> Option<(*mut u8, usize)> {
        self.cursor.next_block(limit).map(|(offset, len)| (self.base.wrapping_offset(offset), len))
    }

    pub fn skip(&mut self, len: usize) {
        self.cursor.skip(len);
    }

    /// # Safety
    /// `len` bytes remain, and `into` has room for them.
    #[inline]
    pub unsafe fn read(&mut self, into: *mut u8, len: usize) {
        // SAFETY: as promised, here and by whoever issued the operation.
        unsafe { self.cursor.pack(self.base, into, len) }
    }

    /// # Safety
    /// `len` bytes remain, and `from` holds as many.
    #[inline]
    pub unsafe fn write(&mut self, from: *const u8, len: usize) {
        // SAFETY: as promised, here and by whoever issued the operation.
        unsafe { self.cursor.unpack(self.base, from, len) }
    }
}

pub(crate) struct Transfer {
    pub action: Action,
    pub origin: Stream,
    pub result: Stream,
    pub post_size: usize,
    offset: isize,
    target: Cursor,
    scattered_buffers: bool,
    /// What `origin` points to, if it was copied.
    kept: Option<Vec<u8>>,
}

impl Transfer {
    #[inline]
    pub fn new(operation: &Operation) -> Self {
        Self {
            action: operation.action,
            origin: Stream::new(operation.origin),
            result: Stream::new(operation.result),
            post_size: operation.post_size.unwrap_or(usize::MAX),
            offset: operation.offset,
            target: operation.shape.cursor(),
            scattered_buffers: !(operation.origin.shape.is_plain()
                && operation.result.shape.is_plain()),
            kept: None,
        }
    }

    /// A transfer that outlives the call, and has its own copy of a small origin.
    ///
    /// # Safety
    /// The origin is readable.
    pub unsafe fn queued(operation: &Operation) -> Box<Self> {
        let mut transfer = Box::new(Self::new(operation));
        let len = operation.origin.shape.size();
        if (1..=SMALL_ORIGIN).contains(&len) {
            let kept = transfer.kept.insert(vec![0; len]).as_mut_ptr();
            // SAFETY: the origin has `len` bytes, and so has the copy.
            unsafe { transfer.origin.read(kept, len) };
            transfer.origin = Stream::new(Buffer::bytes(kept, len));
        }
        transfer
    }

    /// Whether a buffer of the caller's is still needed.
    pub fn borrows(&self) -> bool {
        self.action.fetches() || self.kept.is_none()
    }

    /// The bytes of the target that no piece has covered yet.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.target.remaining()
    }

    /// `limit`, lowered so that it splits no element.
    #[inline]
    pub fn whole(&self, limit: usize) -> usize {
        limit - limit % self.action.grain()
    }

    /// `limit`, lowered to what [`Self::apply`] takes at once.
    pub fn applicable(&self, limit: usize) -> usize {
        self.whole(if self.scattered_buffers { limit.min(SCRATCH) } else { limit })
    }

    /// The next regular piece of the target. `limit` splits no element.
    #[inline]
    pub fn next_grid(&mut self, limit: usize) -> Option<Grid> {
        let grid = self.target.next_grid(limit)?;
        Some(Grid { offset: grid.offset + self.offset, ..grid })
    }

    /// The offset and length of the target's next block. `limit` splits no element.
    pub fn next_block(&mut self, limit: usize) -> Option<(usize, usize)> {
        self.target.next_block(limit).map(|(offset, len)| ((offset + self.offset) as usize, len))
    }

    /// Applies the buffers' next bytes to `grid`, counted from `base`.
    ///
    /// # Safety
    /// The grid is memory that this thread may update, and is no larger than [`Self::applicable`].
    #[inline]
    pub unsafe fn apply(&mut self, base: *mut u8, grid: &Grid) {
        let (action, len) = (self.action, grid.bytes());
        let mut scratch = [const { MaybeUninit::<[u8; SCRATCH]>::uninit() }; 2];
        let [operand_scratch, result_scratch] =
            scratch.each_mut().map(|bytes| bytes.as_mut_ptr().cast::<u8>());
        // SAFETY: the buffers are as long as the target, and a piece of scattered ones fits the
        // scratch space.
        unsafe {
            let mut operand = operand_scratch;
            if action.writes() {
                match self.origin.take_contiguous(action.operand_len(len)) {
                    Some(direct) => operand = direct,
                    None => self.origin.read(operand, len),
                }
            }
            let direct = if action.fetches() {
                self.result.take_contiguous(len)
            } else {
                Some(result_scratch)
            };
            apply(action, base, grid, operand, direct.unwrap_or(result_scratch));
            if direct.is_none() {
                self.result.write(result_scratch, len);
            }
        }
    }
}
