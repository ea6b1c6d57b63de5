//! Operations that have passed their checks.
//!
//! Their constructors carry the one promise on which the transport rests: the buffers stay
//! valid until it reports the operation locally complete. So no route needs `unsafe` of its own.

use super::apply::{apply, apply_list, update_blocks};
use super::remote::RemoteRegion;
use super::route::lanes::{Kind, Lanes};
use super::stripes::PERIOD;
use crate::data::{
    Blocks, Buffer, Cursor, Grid, LentMut, Runs, SCRATCH, SHORTEST_STREAMED, Shape, Span, SpanMut,
    Stream, StreamMut, outgrows_the_cache,
};
use crate::memory::Pairing;
use crate::protocol::Action;
use crate::protocol::list::List;

/// Origins up to this size are worth copying, to release them at once.
const SMALL_ORIGIN: usize = 256;

/// An operation of which every side is one block.
pub(crate) struct PlainOperation<'a> {
    action: Action,
    offset: usize,
    len: usize,
    origin: Span<'a>,
    result: LentMut,
    mapping: *mut u8,
}

impl<'a> PlainOperation<'a> {
    /// # Safety
    /// As for [`Operation::new`], with `len` bytes for each shape. `mapping` is the target's.
    #[inline(always)]
    pub unsafe fn new(
        action: Action,
        (origin, result): (*const u8, *mut u8),
        mapping: *mut u8,
        (offset, len): (usize, usize),
    ) -> Self {
        let result_len = if action.fetches() { len } else { 0 };
        // SAFETY: the caller lends both buffers, for as many bytes as the action uses.
        let (origin, result) =
            unsafe { (Span::new(origin, action.operand_len(len)), Span::new(result, result_len)) };
        Self { action, offset, len, origin, result, mapping }
    }

    #[inline(always)]
    pub fn action(&self) -> Action {
        self.action
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn offset(&self) -> usize {
        self.offset
    }

    #[inline(always)]
    pub(super) fn buffers(&self) -> (Span<'a>, LentMut) {
        (self.origin, self.result)
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> Kind {
        Kind(self.action, self.len)
    }

    #[inline(always)]
    pub(super) fn add_to(&self, lanes: &Lanes) -> bool {
        lanes.add(self.kind(), self.offset, self.buffers())
    }

    /// Does the work on the target, which is mapped.
    #[inline(always)]
    pub(super) fn apply(&self) {
        assert!(!self.mapping.is_null() || self.len == 0);
        // SAFETY: the range lies in the target, whose mapping stays while it is open.
        unsafe { self.apply_through(self.mapping) }
    }

    /// As [`Self::apply`], for a dynamic target.
    ///
    /// # Safety
    /// The target's bytes are mapped at their offset from `mapping`.
    #[inline(always)]
    pub(super) unsafe fn apply_through(&self, mapping: *mut u8) {
        // SAFETY: the caller vouches for them.
        let target = unsafe { Span::new(mapping.wrapping_add(self.offset), self.len) };
        apply(self.action, target, self.origin, self.result);
    }
}

/// An operation on listed elements of a fixed region. Its list is not needed once it is issued.
pub(crate) struct ListOperation<'a> {
    pub list: List<'a>,
    pub(super) result: LentMut,
    mapping: SpanMut<'a>,
}

impl<'a> ListOperation<'a> {
    /// # Safety
    /// The target stays open, and `result` has room for what the list fetches, until the operation
    /// is locally complete.
    pub unsafe fn new(list: List<'a>, result: *mut u8, target: &'a RemoteRegion) -> Self {
        let fetched = if list.action.fetches() { list.len() } else { 0 };
        let mapped = if target.mapping().is_null() { 0 } else { target.limit() };
        // SAFETY: the caller lends the result, and a mapping stays while its target is open.
        unsafe {
            Self {
                list,
                result: Span::new(result, fetched),
                mapping: Span::new(target.mapping(), mapped),
            }
        }
    }

    /// Does the work on the target, which is mapped.
    pub(super) fn apply(&self) {
        let mut fetched = Vec::new();
        apply_list(&self.list, self.mapping, &mut fetched);
        self.result.copy_from(fetched[..].into());
    }
}

pub(crate) struct Operation<'a> {
    action: Action,
    origin: Buffer<'a>,
    result: Buffer<'a>,
    offset: isize,
    shape: Shape<'a>,
    target: &'a RemoteRegion,
    /// From where the offset counts in this process, or null.
    mapping: *mut u8,
    /// For a batch, how many blocks are posted together.
    pub post_size: Option<usize>,
    /// Set for a piece of a call that must be issued whole, which a full channel takes all the same.
    pub insists: bool,
    /// For a piece of a long call, the bytes of the whole, as which it is copied.
    pub call_len: usize,
    /// How many bytes of the target have been dealt with through its mapping.
    pub(super) applied: usize,
}

impl<'a> Operation<'a> {
    /// `offset` is where `shape` starts: bytes into the target, or an address if that is dynamic.
    ///
    /// # Safety
    /// The shape lies within the target's limit, and the buffers are as long as the action needs.
    /// They stay valid, and the target stays open, until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn new(
        action: Action,
        (origin, result): (Buffer<'a>, Buffer<'a>),
        target: &'a RemoteRegion,
        (offset, shape): (isize, Shape<'a>),
    ) -> Self {
        let (mapping, (post_size, insists, call_len, applied)) =
            (target.mapping(), Default::default());
        Self {
            action,
            origin,
            result,
            offset,
            shape,
            target,
            mapping,
            post_size,
            insists,
            call_len,
            applied,
        }
    }

    /// The same operation, on a dynamic target that is mapped.
    ///
    /// # Safety
    /// While the result lives, the target's bytes are mapped at their offsets from `mapping`.
    pub(super) unsafe fn through(&self, mapping: *mut u8) -> Self {
        // Null would mean that there is no mapping, so offsets then count from further back.
        let lead = if mapping.is_null() { PERIOD } else { 0 };
        Self { mapping: mapping.wrapping_sub(lead), offset: self.offset + lead as isize, ..*self }
    }

    #[inline(always)]
    pub fn action(&self) -> Action {
        self.action
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.shape.size()
    }

    #[inline(always)]
    pub fn target(&self) -> &'a RemoteRegion {
        self.target
    }

    /// The most blocks that any side has.
    pub(super) fn blocks(&self) -> usize {
        self.shape.blocks().max(self.origin.shape.blocks()).max(self.result.shape.blocks())
    }

    /// The target's bytes, from the first to the last.
    pub(super) fn bounds(&self) -> std::ops::Range<usize> {
        let span = self.shape.span();
        (self.offset + span.start) as usize..(self.offset + span.end) as usize
    }

    #[inline(always)]
    pub(super) fn as_plain(&self) -> Option<PlainOperation<'a>> {
        let Self { action, origin, result, offset, shape, mapping, .. } = *self;
        let (buffers, range) =
            ((origin.base.cast_const(), result.base), (offset as usize, self.len()));
        // SAFETY: the promise made to `new` covers the same bytes.
        (shape.is_plain() && origin.shape.is_plain() && result.shape.is_plain())
            .then(|| unsafe { PlainOperation::new(action, buffers, mapping, range) })
    }

    /// The buffer of a put or a get and its address at the target, if each is one block.
    #[inline(always)]
    pub(super) fn as_pairing(&self) -> Option<Pairing> {
        let PlainOperation { action, offset, len, origin, result, .. } = self.as_plain()?;
        let here = if action.fetches() { result.start() } else { origin.start() };
        Some(Pairing { here, there: self.target.address_of(offset), len })
    }

    /// The target's bytes in its mapping, if they are one block.
    pub(super) fn mapped_block(&self) -> Option<SpanMut<'a>> {
        let mapping = Some(self.mapping).filter(|mapping| !mapping.is_null())?;
        // SAFETY: the range lies in the target, whose mapping stays while it is open.
        (self.shape.is_plain())
            .then(|| unsafe { Span::new(mapping.wrapping_offset(self.offset), self.len()) })
    }

    /// Does a put or get on a mapped target without packing it, if both sides are one grid of the
    /// same form, as the faces of a halo are.
    pub(super) fn copy_alike(&self) -> bool {
        let buffer = if self.action.fetches() { self.result } else { self.origin };
        let whole = |shape: Shape| {
            shape.cursor().next_grid(usize::MAX).filter(|grid| grid.bytes() == self.len())
        };
        let Some((near, far)) =
            whole(buffer.shape).zip(whole(self.shape)).filter(|(near, far)| near.is_like(far))
        else {
            return false;
        };
        assert!(!self.mapping.is_null());
        let mapping = self.mapping.wrapping_offset(self.offset);
        // SAFETY: the grids are the buffer's and the target's, whose mapping stays while it is open.
        unsafe {
            match self.action.fetches() {
                true => near.copy_from(buffer.base, &far, mapping),
                false => far.copy_from(mapping, &near, buffer.base),
            }
        }
        true
    }

    /// Whether neither side is one block.
    pub(super) fn is_scattered_twice(&self) -> bool {
        !(self.shape.is_plain() || (self.origin.shape.is_plain() && self.result.shape.is_plain()))
    }

    #[inline]
    pub(super) fn transfer(&self) -> Transfer {
        // SAFETY: both buffers were lent to `new`.
        let (origin, result) = unsafe { (Stream::new(self.origin), Stream::new(self.result)) };
        Transfer {
            action: self.action,
            origin,
            result: self.action.fetches().then_some(result),
            post_size: self.post_size.unwrap_or(usize::MAX),
            streams: outgrows_the_cache(self.len().max(self.call_len))
                && self.len() >= SHORTEST_STREAMED * self.blocks(),
            offset: self.offset,
            target: self.shape.cursor(),
            mapping: self.mapping,
            scattered_buffers: !(self.origin.shape.is_plain() && self.result.shape.is_plain()),
        }
    }

    /// What is left as a transfer that outlives the call, with its own copy of a small origin.
    pub(super) fn queued(&self) -> Box<Transfer> {
        let mut transfer = Box::new(self.transfer());
        if self.applied > 0 {
            transfer.skip(self.applied);
        }
        if (1..=SMALL_ORIGIN).contains(&transfer.origin.remaining()) {
            transfer.origin.keep_copy();
        }
        transfer
    }
}

/// An operation that proceeds piece by piece.
pub(super) struct Transfer {
    pub action: Action,
    pub origin: Stream,
    pub result: Option<StreamMut>,
    pub post_size: usize,
    /// Whether its bytes are best stored past the cache.
    pub streams: bool,
    offset: isize,
    target: Cursor,
    mapping: *mut u8,
    scattered_buffers: bool,
}

impl Transfer {
    /// Whether a buffer of the caller's is still needed.
    pub fn borrows(&self) -> bool {
        self.action.fetches() || !self.origin.is_copy()
    }

    fn skip(&mut self, len: usize) {
        self.target.skip(len);
        self.origin.skip(self.action.operand_len(len));
        self.result.iter_mut().for_each(|result| result.skip(len));
    }

    /// Gives up the bytes that are left, and returns how many they were.
    pub fn stop(&mut self) -> usize {
        let left = self.remaining();
        self.target.truncate(0);
        left
    }

    /// Some of the bytes that are left, as a transfer of their own. The origin is no copy.
    pub fn part(&self, start: usize, len: usize) -> Self {
        let (origin, target) = (self.origin.duplicate(), self.target.clone());
        let result = self.result.as_ref().map(Stream::duplicate);
        let mut part = Self { origin, result, target, ..*self };
        part.skip(start);
        part.target.truncate(len);
        part
    }

    /// Pairs the buffer's next block with an offset in the target, for a put or a get.
    #[inline]
    pub fn next_pairing(&mut self, limit: usize) -> Option<Pairing> {
        let left = self.result.as_mut().map_or_else(|| self.origin.block(), Stream::block);
        let (there, len) = self.next_block(left.min(limit))?;
        let here = match &mut self.result {
            Some(result) => result.lend(len)?.start(),
            None => self.origin.lend(len)?.start(),
        };
        Some(Pairing { here, there, len })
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

    /// `limit`, lowered to what can be applied at once.
    pub fn applicable(&self, limit: usize) -> usize {
        self.whole(if self.scattered_buffers { limit.min(SCRATCH) } else { limit })
    }

    /// Offsets that take in the target's next `len` bytes.
    #[inline]
    pub fn reach(&self, len: usize) -> std::ops::Range<usize> {
        let reach = self.target.reach(len);
        (self.offset + reach.start) as usize..(self.offset + reach.end) as usize
    }

    /// The next regular piece of the target. `limit` splits no element.
    #[inline]
    pub fn next_grid(&mut self, limit: usize) -> Option<Grid> {
        let grid = self.target.next_grid(limit)?;
        Some(Grid { offset: grid.offset + self.offset, ..grid })
    }

    /// The next short, irregular blocks of the target, with the origin that has their operand.
    #[inline]
    pub fn next_runs(&mut self, limit: usize, most: usize) -> Option<(Runs<'_>, &mut Stream)> {
        if !self.target.has_runs() {
            return None;
        }
        let mut runs = self.target.next_runs(limit, most)?;
        runs.offset += self.offset;
        Some((runs, &mut self.origin))
    }

    /// The offset and length of the target's next block. `limit` splits no element.
    pub fn next_block(&mut self, limit: usize) -> Option<(usize, usize)> {
        self.target.next_block(limit).map(|(offset, len)| ((offset + self.offset) as usize, len))
    }

    /// Applies pieces of at most `limit` bytes to the target, which is mapped, until no more than
    /// `rest` bytes remain. `limit` is [applicable](Self::applicable).
    pub fn apply_mapped(&mut self, limit: usize, rest: usize) {
        assert!(!self.mapping.is_null());
        while self.remaining() > rest {
            let Self { action, origin, result, target, offset, mapping, .. } = self;
            let base = mapping.wrapping_offset(*offset);
            // SAFETY: the cursor's blocks lie in the target, whose mapping stays while it is open.
            unsafe {
                if target.has_runs()
                    && let Some(runs) = target.next_runs(limit, usize::MAX)
                {
                    apply_next(*action, Blocks::of_runs(base, &runs), origin, result);
                } else if let Some(grid) = target.next_grid(limit) {
                    apply_next(*action, Blocks::new(base, &grid), origin, result);
                }
            }
        }
    }

    /// Applies the buffers' next bytes to a copy of a piece of the target.
    pub fn apply_staged(&mut self, staged: SpanMut) {
        let grid = Grid::contiguous(0, staged.len());
        // SAFETY: the grid's one block is the span.
        let blocks = unsafe { Blocks::new(staged.start(), &grid) };
        apply_next(self.action, blocks, &mut self.origin, &mut self.result);
    }
}

/// Applies the buffers' next bytes to `target`.
#[inline(always)]
fn apply_next(action: Action, target: Blocks, origin: &mut Stream, result: &mut Option<StreamMut>) {
    let len = target.len();
    if let Some(result) = result {
        result.fill_next(len, |result| match target.as_span() {
            Some(block) => result.copy_from(block.read_only()),
            None => target.gather(result),
        });
    }
    if action.writes() {
        origin.with_next(action.operand_len(len), |operand| update_blocks(action, target, operand));
    }
}
