//! A caller's buffer, and the walk through it from front to back.

use std::mem::MaybeUninit;

use super::cursor::Cursor;
use super::shape::Shape;
use super::span::{Lent, Span, SpanMut, append};

/// Scattered buffers pass through the stack in pieces of at most this size.
pub(crate) const SCRATCH: usize = 8 << 10;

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

    /// A packed copy of its bytes.
    ///
    /// # Safety
    /// They are valid.
    pub unsafe fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        // SAFETY: the caller's promise, and the stream ends here.
        unsafe { Stream::<false>::new(self) }.append_to(&mut bytes, self.shape.size());
        bytes
    }
}

/// What is left of a [`Buffer`] that is lent to the transport, or of a copy of one.
pub(crate) struct Stream<const WRITABLE: bool = false> {
    base: *mut u8,
    cursor: Cursor,
    /// What `base` points to, if it is a copy.
    copy: Option<Vec<u8>>,
}

pub(crate) type StreamMut = Stream<true>;

impl<const WRITABLE: bool> Stream<WRITABLE> {
    /// # Safety
    /// The buffer is valid in the way of a [`Lent`] span.
    #[inline]
    pub unsafe fn new(buffer: Buffer) -> Self {
        Self { base: buffer.base, cursor: buffer.shape.cursor(), copy: None }
    }

    pub fn remaining(&self) -> usize {
        self.cursor.remaining()
    }

    pub fn skip(&mut self, len: usize) {
        self.cursor.skip(len);
    }

    /// A second walk through the caller's buffer, from the same place. The stream is no copy.
    pub fn duplicate(&self) -> Self {
        assert!(!self.is_copy());
        Self { base: self.base, cursor: self.cursor.clone(), copy: None }
    }

    /// The bytes that are left of the next block.
    #[inline]
    pub fn block(&mut self) -> usize {
        self.cursor.block_len()
    }

    /// Consumes `len` bytes if they are one block of the caller's.
    #[inline]
    pub fn lend(&mut self, len: usize) -> Option<Lent<WRITABLE>> {
        if self.is_copy() { None } else { self.take(len) }
    }

    /// Consumes the next block, or `limit` bytes of it. The stream is no copy.
    pub fn lend_block(&mut self, limit: usize) -> Option<Lent<WRITABLE>> {
        assert!(!self.is_copy());
        let (offset, len) = self.cursor.next_block(limit)?;
        // SAFETY: the cursor yields only blocks of the buffer, which is lent.
        Some(unsafe { Span::new(self.base.wrapping_offset(offset), len) })
    }

    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// A span of a copy must not outlive the stream.
    #[inline]
    fn take<'a>(&mut self, len: usize) -> Option<Span<'a, WRITABLE>> {
        let offset = self.cursor.take_contiguous(len)?;
        // SAFETY: the cursor yields only blocks of the buffer.
        Some(unsafe { Span::new(self.base.wrapping_offset(offset), len) })
    }
}

impl Stream {
    /// Goes on with a copy of what is left, so that the caller's buffer is free.
    pub fn keep_copy(&mut self) {
        let (mut copy, len) = (Vec::new(), self.remaining());
        self.append_to(&mut copy, len);
        *self = Self { base: copy.as_mut_ptr(), cursor: Cursor::block(0, len), copy: Some(copy) };
    }

    #[inline]
    pub fn read(&mut self, into: SpanMut) {
        assert!(into.len() <= self.remaining());
        // SAFETY: the buffer is readable, and the span has room.
        unsafe { self.cursor.pack(self.base, into.start(), into.len()) }
    }

    #[inline]
    pub fn append_to(&mut self, bytes: &mut Vec<u8>, len: usize) {
        assert!(len <= self.remaining());
        // SAFETY: the buffer is readable, and has enough left to fill the room.
        unsafe { append(bytes, len, |room| self.cursor.pack(self.base, room, len)) }
    }

    /// Shows `read` the next `len` bytes as one block: at most [`SCRATCH`], if they are scattered.
    #[inline(always)]
    pub fn with_next(&mut self, len: usize, read: impl FnOnce(Span)) {
        let mut scratch = MaybeUninit::uninit();
        read(self.take(len).unwrap_or_else(|| {
            let packed = room_in(&mut scratch, len);
            self.read(packed);
            packed.read_only()
        }));
    }
}

impl StreamMut {
    #[inline]
    pub fn write(&mut self, from: Span) {
        assert!(from.len() <= self.remaining());
        // SAFETY: the buffer is writable, and the span is readable.
        unsafe { self.cursor.unpack(self.base, from.start(), from.len()) }
    }

    /// As [`Self::write`], past the cache.
    ///
    /// # Safety
    /// As for [`SpanMut::stream_unfenced`].
    pub unsafe fn stream_unfenced(&mut self, mut from: Span) {
        while let Some(block) = self.lend_block(from.len()) {
            // SAFETY: the caller fences.
            unsafe { block.stream_unfenced(from.split_off(block.len())) };
        }
    }

    /// Has `fill` write the next `len` bytes as one block: at most [`SCRATCH`], if they are scattered.
    #[inline(always)]
    pub fn fill_next(&mut self, len: usize, fill: impl FnOnce(SpanMut)) {
        let (direct, mut scratch) = (self.take(len), MaybeUninit::uninit());
        let room = direct.unwrap_or_else(|| room_in(&mut scratch, len));
        fill(room);
        if direct.is_none() {
            self.write(room.read_only());
        }
    }
}

#[inline(always)]
fn room_in(scratch: &mut MaybeUninit<[u8; SCRATCH]>, len: usize) -> SpanMut<'_> {
    assert!(len <= SCRATCH);
    // SAFETY: the scratch space is long enough, and is borrowed for as long as the span lives.
    unsafe { Span::new(scratch.as_mut_ptr().cast(), len) }
}
