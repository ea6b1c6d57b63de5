//! Bytes that other threads, processes or adapters may change, so that no reference may point to them.
//!
//! Making a [`Span`] or [`Blocks`] from a pointer takes a promise. Using one is safe.

use std::cell::Cell;
use std::marker::PhantomData;
use std::slice::from_raw_parts;
use std::sync::atomic::AtomicU32;

use super::cache::outgrows_the_cache;
use super::copy::copy;
use super::element::{Element, Op};
use super::grid::Grid;
use super::kernel::{kernel, reduce};
use super::runs::Runs;
use crate::platform::{AtomicWord, LINE};

/// Scattered accesses to this much memory mostly miss the caches.
pub(crate) const PAST_THE_CACHES: usize = 8 << 20;
/// Shorter blocks lose by stores that go past the cache.
pub(crate) const SHORTEST_STREAMED: usize = 2 << 10;

/// Orders this thread's stores past the cache before all that it does later.
#[inline]
pub(crate) fn fence_streams() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

/// One block of bytes that is valid for `'a`. Spans may overlap.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a, const WRITABLE: bool = false> {
    start: *mut u8,
    len: usize,
    life: PhantomData<&'a [Cell<u8>]>,
}

pub(crate) type SpanMut<'a> = Span<'a, true>;

/// A span whose owner keeps it valid until the transport reports that it has let go.
pub(crate) type Lent<const WRITABLE: bool = false> = Span<'static, WRITABLE>;
pub(crate) type LentMut = Lent<true>;

impl<'a, const WRITABLE: bool> Span<'a, WRITABLE> {
    pub const EMPTY: Self = Self { start: std::ptr::null_mut(), len: 0, life: PhantomData };

    /// # Safety
    /// The bytes are readable for `'a`, and writable too if the type says so.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, life: PhantomData }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub fn read_only(self) -> Span<'a> {
        Span { start: self.start, len: self.len, life: PhantomData }
    }

    /// The `len` bytes at `offset`, if they all lie in this span.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.len);
        inside.then_some(Self { start: self.start.wrapping_add(offset), len, ..self })
    }

    /// Takes the first `len` bytes off.
    #[inline(always)]
    pub fn split_off(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let front = Self { len, ..*self };
        (self.start, self.len) = (self.start.wrapping_add(len), self.len - len);
        front
    }

    /// Loads the byte at `offset`, if there is one, for the sake of the page fault alone.
    #[inline(always)]
    pub fn touch(self, offset: usize) {
        if offset < self.len {
            // SAFETY: the byte lies in the span, and its value is not used.
            unsafe { self.start.add(offset).cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
        }
    }

    /// Starts to bring the byte at `offset` into the cache. Any offset is harmless.
    #[inline(always)]
    pub fn prefetch(self, offset: usize) {
        let _address = self.start.wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch accesses no memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(_address.cast());
        }
    }

    #[inline(always)]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        // SAFETY: the span is readable, and the copy fills all the room.
        unsafe {
            append(
                bytes,
                self.len,
                #[inline(always)]
                |room| copy(room, self.start, self.len),
            )
        }
    }

    #[inline(always)]
    pub fn equals(self, other: Span) -> bool {
        // SAFETY: both spans hold `len` bytes, and the slices do not outlive the comparison.
        let same =
            |len| unsafe { from_raw_parts(self.start, len) == from_raw_parts(other.start, len) };
        // Constant lengths compile to one comparison.
        match self.len {
            len if len != other.len => false,
            0 => true,
            4 => same(4),
            8 => same(8),
            len => same(len),
        }
    }
}

impl<'a> SpanMut<'a> {
    #[inline(always)]
    pub fn copy_from(self, from: Span) {
        assert!(self.len == from.len);
        // SAFETY: both spans hold `len` bytes, and the copy allows overlap.
        unsafe { copy(self.start, from.start, self.len) }
    }

    /// Copies a piece of a part of `whole` bytes, past the cache if that would not hold two such parts,
    /// of which a collective call has at least as many.
    #[inline(always)]
    pub fn fill_once(self, from: Span, whole: usize) {
        if outgrows_the_cache(2 * whole) { self.stream_from(from) } else { self.copy_from(from) }
    }

    /// Copies past the cache. A later release store publishes the bytes, as it would those of any copy.
    pub fn stream_from(self, from: Span) {
        // SAFETY: the fence follows at once.
        unsafe { self.stream_unfenced(from) };
        fence_streams();
    }

    /// # Safety
    /// This thread calls [`fence_streams`] before anything else depends on the bytes.
    #[cfg(target_arch = "x86_64")]
    pub unsafe fn stream_unfenced(mut self, mut from: Span) {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
        const AHEAD: usize = 1 << 10;

        assert!(self.len == from.len);
        let head = self.start.align_offset(LINE).min(self.len);
        let (to_head, from_head) = (self.split_off(head), from.split_off(head));
        let lines = self.len - self.len % LINE;
        let (to, source) = (self.split_off(lines).start, from.split_off(lines).start);
        // SAFETY: both spans hold `lines` bytes, and `to` is aligned.
        unsafe {
            for line in (0..lines).step_by(LINE) {
                Span::<false>::new(source, lines).prefetch((line + AHEAD).min(lines));
                for at in (line..line + LINE).step_by(size_of::<__m128i>()) {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(source.add(at).cast()));
                }
            }
        }
        self.copy_from(from);
        to_head.copy_from(from_head);
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub unsafe fn stream_unfenced(self, from: Span) {
        self.copy_from(from);
    }

    #[inline(always)]
    pub fn reduce(self, element: Element, op: Op, operand: Span) {
        assert!(self.len == operand.len);
        // SAFETY: both spans hold `len` bytes.
        unsafe { reduce(element, op, self.start, operand.start, self.len) }
    }

    /// [`Self::reduce`] for many short spans, whose kernel is looked up once.
    #[inline(always)]
    pub fn reducer(element: Element, op: Op) -> impl Fn(SpanMut, Span) {
        let kernel = kernel(element, op).expect("the pair has been checked");
        move |target, operand| {
            assert!(target.len == operand.len);
            // SAFETY: both spans hold `len` bytes.
            unsafe { kernel(target.start, operand.start, target.len) }
        }
    }

    /// The span as one aligned word of 4 bytes, if it is one.
    pub fn as_atomic_32(self) -> Option<&'a AtomicU32> {
        // SAFETY: the word is writable and aligned.
        self.is_word(4).then(|| unsafe { AtomicU32::from_ptr(self.start.cast()) })
    }

    /// The span as one aligned word of 8 bytes, if it is one.
    pub fn as_atomic_64(self) -> Option<&'a AtomicWord> {
        // SAFETY: the word is writable and aligned.
        self.is_word(8).then(|| unsafe { &*self.start.cast::<AtomicWord>() })
    }

    fn is_word(self, width: usize) -> bool {
        self.len == width && self.start.addr().is_multiple_of(width)
    }
}

impl<'a> From<&'a [u8]> for Span<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len(), life: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for SpanMut<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), life: PhantomData }
    }
}

impl<'a> From<&'a [Cell<u8>]> for SpanMut<'a> {
    fn from(bytes: &'a [Cell<u8>]) -> Self {
        Self { start: bytes.as_ptr().cast_mut().cast(), len: bytes.len(), life: PhantomData }
    }
}

/// The blocks of a grid or of runs, in memory that is writable for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    base: *mut u8,
    pattern: Pattern<'a>,
    len: usize,
}

#[derive(Clone, Copy)]
enum Pattern<'a> {
    Grid(&'a Grid),
    Runs(&'a Runs<'a>),
}

/// Calls a method that both patterns have.
macro_rules! either {
    ($blocks:ident.$method:ident($($argument:expr),*)) => {
        match $blocks.pattern {
            Pattern::Grid(grid) => grid.$method($blocks.base, $($argument),*),
            Pattern::Runs(runs) => runs.$method($blocks.base, $($argument),*),
        }
    };
}

impl<'a> Blocks<'a> {
    /// # Safety
    /// Each block, counted from `base`, is writable for `'a`.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, grid: &'a Grid) -> Self {
        Self { base, pattern: Pattern::Grid(grid), len: grid.bytes() }
    }

    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub unsafe fn of_runs(base: *mut u8, runs: &'a Runs<'a>) -> Self {
        Self { base, pattern: Pattern::Runs(runs), len: runs.bytes() }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// The one block, if there are no more.
    #[inline(always)]
    pub fn as_span(self) -> Option<SpanMut<'a>> {
        let Pattern::Grid(grid) = self.pattern else { return None };
        let start = self.base.wrapping_offset(grid.offset);
        grid.is_contiguous().then_some(Span { start, len: self.len, life: PhantomData })
    }

    #[inline(always)]
    pub fn gather(self, into: SpanMut) {
        assert!(self.len == into.len);
        // SAFETY: the blocks are readable, and the span has room for them all.
        unsafe { either!(self.gather(into.start)) }
    }

    /// Whether the blocks are long enough, on average, to be stored past the cache.
    pub fn are_long(self) -> bool {
        match self.pattern {
            Pattern::Grid(grid) => grid.block >= SHORTEST_STREAMED,
            Pattern::Runs(runs) => self.len >= SHORTEST_STREAMED * runs.list().len(),
        }
    }

    /// As [`Self::gather`], for long blocks. Each starts to arrive while the one before is copied.
    pub fn gather_long(self, into: SpanMut, past_the_cache: bool) {
        assert!(self.len == into.len);
        let copy = |(to, from): (SpanMut, Span)| match past_the_cache {
            // SAFETY: the fence follows the last block.
            true => unsafe { to.stream_unfenced(from) },
            false => to.copy_from(from),
        };
        let last = Cell::new(None);
        either!(self.visit(|block, at, len| {
            // SAFETY: the blocks are readable, and the span has room for them all.
            let next = unsafe { (SpanMut::new(into.start.add(at), len), Span::new(block, len)) };
            (0..4).for_each(|line| next.1.prefetch(line * LINE));
            last.replace(Some(next)).into_iter().for_each(copy);
        }));
        last.take().into_iter().for_each(copy);
        fence_streams();
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        // SAFETY: the blocks are readable, and together fill all the room.
        unsafe { append(bytes, self.len, |room| either!(self.gather(room))) }
    }

    #[inline(always)]
    pub fn scatter(self, from: Span) {
        assert!(self.len == from.len);
        // SAFETY: the blocks are writable, and the span holds enough for them all.
        unsafe { either!(self.scatter(from.start)) }
    }

    /// As [`Self::scatter`], past the cache.
    #[inline(never)]
    pub fn stream_from(self, from: Span) {
        assert!(self.len == from.len);
        // SAFETY: the blocks are writable, the span holds enough for them all, and the fence follows.
        either!(self.visit(|block, at, len| unsafe {
            SpanMut::new(block, len).stream_unfenced(Span::new(from.start.add(at), len))
        }));
        fence_streams();
    }

    #[inline(always)]
    pub fn reduce(self, element: Element, op: Op, operand: Span) {
        assert!(self.len == operand.len);
        // SAFETY: the blocks are writable, and the span holds enough for them all.
        unsafe { either!(self.reduce(operand.start, element, op)) }
    }
}

/// Starts to bring a line into the cache, for this core alone. Any address is harmless.
#[inline(always)]
pub(crate) fn prefetch_for_writing<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses no memory, and a CPU that lacks this one skips it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
    }
}

/// Lengthens `bytes` without zeroing the new ones first.
///
/// # Safety
/// `fill` writes all `len` bytes at the pointer that it gets.
#[inline(always)]
pub(super) unsafe fn append(bytes: &mut Vec<u8>, len: usize, fill: impl FnOnce(*mut u8)) {
    bytes.reserve(len);
    fill(bytes.spare_capacity_mut().as_mut_ptr().cast());
    // SAFETY: the room was reserved, and `fill` has initialised it.
    unsafe { bytes.set_len(bytes.len() + len) };
}

/// Appends a value by storing its fields in place. Copying a value that was just built stalls on
/// those stores, for a third of the time of a small put.
#[inline(always)]
pub(crate) fn append_value<T: bytemuck::Pod>(bytes: &mut Vec<u8>, value: T) {
    // SAFETY: the room fits a `T`, and a `Pod` has no padding to leave uninitialised.
    unsafe { append(bytes, size_of::<T>(), |room| room.cast::<T>().write_unaligned(value)) }
}
