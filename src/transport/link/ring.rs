//! A queue of messages in shared memory, from one process to one other.
//!
//! Messages start on cache lines, each with a word that holds its number and its length. The
//! reader polls that word, so a small message costs the transfer of one line.
//!
//! Pages exist only once they are touched. The writer goes back to the start after the first page,
//! and goes further only when messages are large or pile up, so a quiet ring costs one page.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use super::bulk::Bulk;
use crate::data::{Blocks, Span, SpanMut};
use crate::platform::{AtomicWord, LINE, QuickMutex, View};
use crate::protocol::frame::Malformed;

/// The first bytes hold the count of bytes that the reader has consumed.
const PROLOGUE: usize = 2 * LINE;
const WORD: usize = size_of::<u64>();
/// In place of a length: the next message is at the start of the ring.
const WRAP: u32 = u32::MAX;

/// Of the first page, this leaves a line to say [`WRAP`] in.
const FIRST_LAP: usize = 4096 - PROLOGUE - LINE;
/// A lap is lengthened until it holds this many times what is unread at its end.
const SLACK: usize = 4;
/// How many messages one sender gets in before the others have a turn.
const BURST: usize = 16;

/// The most that a ring may grow to, where a process has `rings` of them in an arena of `capacity`.
/// A long lap is faster when both ends stream at once, so a few rings share what many would take.
pub(in crate::transport) fn size_for(rings: usize, capacity: usize) -> usize {
    let shared = if capacity >= 16 << 20 { 4 << 20 } else { 0 };
    (shared / rings.next_power_of_two()).clamp(64 << 10, 1 << 20)
}

/// One end's place in the ring.
struct End {
    base: *mut u8,
    capacity: usize,
    at: usize,
    /// Bytes passed since the ring was made.
    passed: u64,
    /// The number of the next message.
    number: u32,
    _memory: View,
}

// SAFETY: the pointer is into the view, which any thread may use.
unsafe impl Send for End {}

impl End {
    fn new(memory: View, size: usize) -> Self {
        let base = memory.base();
        assert!((4096..=memory.len()).contains(&size) && (base.addr() | size).is_multiple_of(LINE));
        Self { base, capacity: size - PROLOGUE, at: 0, passed: 0, number: 1, _memory: memory }
    }

    fn consumed(&self) -> &AtomicWord {
        // SAFETY: the ring is aligned, and `self` keeps it mapped.
        unsafe { AtomicWord::from_ptr(self.base.cast()) }
    }

    fn slot(&self) -> *mut u8 {
        self.base.wrapping_add(PROLOGUE + self.at)
    }

    fn word(&self) -> &AtomicWord {
        // SAFETY: `at` is a multiple of a line, and below the capacity.
        unsafe { AtomicWord::from_ptr(self.slot().cast()) }
    }

    fn footprint(&self, len: u32) -> usize {
        if len == WRAP {
            self.capacity - self.at
        } else {
            (WORD + len as usize).next_multiple_of(LINE)
        }
    }

    fn pass(&mut self, len: u32) {
        let bytes = self.footprint(len);
        self.at = if self.at + bytes == self.capacity { 0 } else { self.at + bytes };
        self.passed += bytes as u64;
        self.number = self.number.wrapping_add(1);
    }

    fn place(&self) -> u64 {
        u64::from(self.number) << 32 | self.at as u64
    }

    #[inline]
    fn message(&self, len: u32) -> Result<&[u8], Malformed> {
        if self.at + self.footprint(len) > self.capacity {
            return Err(Malformed);
        }
        // SAFETY: the message lies inside the ring, and the writer leaves it alone until the count
        // of consumed bytes has passed it.
        let message = unsafe { std::slice::from_raw_parts(self.slot().add(WORD), len as usize) };
        // The second line travels while the first is decoded.
        std::hint::black_box(message.get(LINE - WORD).copied());
        Ok(message)
    }

    /// The length of the next message, if it is there.
    #[inline]
    fn peek(&self) -> Option<u32> {
        let word = self.word().load(Acquire);
        ((word >> 32) as u32 == self.number).then_some(word as u32)
    }
}

pub(super) struct Writer {
    end: End,
    /// The reader's count, as last seen.
    consumed: u64,
    /// How far the writer goes before it wraps.
    lap: usize,
    bulk: Bulk,
}

impl Writer {
    /// `memory` is `size` zeroed bytes.
    pub fn new(memory: View, size: usize) -> Self {
        Self { end: End::new(memory, size), consumed: 0, lap: FIRST_LAP, bulk: Bulk::new() }
    }

    /// Writes `front` and `back` as one message, of at most half the ring. False if it is full.
    #[inline]
    pub fn write(&mut self, front: &[u8], back: Span) -> bool {
        let len = front.len() + back.len();
        if !(len <= LINE - WORD && self.end.at + LINE <= self.lap && self.has_room(0)) {
            return self.write_with(front, back.len(), move |to, bulk| bulk.copy(to, back));
        }
        self.publish(len as u32, |body, _| {
            // SAFETY: the line lies inside the ring, and the reader is done with it.
            let mut body = unsafe { SpanMut::new(body, len) };
            body.split_off(front.len()).copy_from(front.into());
            body.copy_from(back);
        });
        true
    }

    /// As [`Self::write`], for long blocks.
    pub fn write_blocks(&mut self, front: &[u8], back: Blocks) -> bool {
        self.write_with(front, back.len(), |to, bulk| bulk.gather(to, back))
    }

    /// `fill` stores the `back` bytes that follow `front`.
    #[inline(never)]
    fn write_with(
        &mut self,
        front: &[u8],
        back: usize,
        fill: impl FnOnce(SpanMut, &mut Bulk),
    ) -> bool {
        assert!(2 * (LINE + front.len() + back) < self.end.capacity);
        let len = (front.len() + back) as u32;
        if self.end.at + self.end.footprint(len) > self.lap && !self.lengthen_lap(len) {
            if !self.has_room(WRAP) {
                return false;
            }
            self.publish(WRAP, |_, _| {});
        }
        if !self.has_room(len) {
            return false;
        }
        self.publish(len, |body, bulk| {
            // SAFETY: the slot lies inside the ring, and the reader is done with it.
            let mut body = unsafe { SpanMut::new(body, len as usize) };
            // The reader polls the first line, and would take it back between two visits.
            let (first, rest) = front.split_at(front.len().min(LINE - WORD));
            let (first_line, later_lines) =
                (body.split_off(first.len()), body.split_off(rest.len()));
            fill(body, bulk);
            later_lines.copy_from(rest.into());
            first_line.copy_from(first.into());
        });
        true
    }

    /// Goes by how much is unread. True if a message of `len` bytes now fits without a wrap.
    #[cold]
    fn lengthen_lap(&mut self, len: u32) -> bool {
        let footprint = self.end.footprint(len);
        if self.lap < self.end.capacity {
            self.consumed = self.end.consumed().load(Acquire);
            let wanted =
                SLACK * (self.end.passed.saturating_sub(self.consumed) as usize + footprint);
            if wanted > self.lap {
                self.lap = wanted.max(2 * self.lap).min(self.end.capacity);
            }
        }
        self.end.at + footprint <= self.lap
    }

    /// The line after the message must be free too, for [`Self::publish`].
    #[inline(always)]
    fn has_room(&mut self, len: u32) -> bool {
        let needed = (self.end.passed + (self.end.footprint(len) + LINE) as u64)
            .saturating_sub(self.end.capacity as u64);
        if self.consumed < needed {
            self.consumed = self.end.consumed().load(Acquire);
        }
        self.consumed >= needed
    }

    #[inline(always)]
    fn publish(&mut self, len: u32, fill: impl FnOnce(*mut u8, &mut Bulk)) {
        let (slot, word) = (self.end.slot(), u64::from(self.end.number) << 32 | u64::from(len));
        self.end.pass(len);
        // Old data where the reader looks next could pass for a message. Clearing it only then
        // spares a cache miss.
        if self.end.peek().is_some() {
            self.end.word().store(u64::from(!self.end.number) << 32, Relaxed);
        }
        fill(slot.wrapping_add(WORD), &mut self.bulk);
        // SAFETY: as in `End::word`.
        unsafe { AtomicWord::from_ptr(slot.cast()) }.store(word, Release);
    }
}

pub(super) struct Reader {
    /// The end's place and number, so that a look at an empty ring writes nothing.
    next: AtomicU64,
    first_slot: usize,
    /// Whether the last look found a message.
    is_busy: AtomicBool,
    end: QuickMutex<End>,
}

impl Reader {
    pub fn new(memory: View, size: usize) -> Self {
        let end = End::new(memory, size);
        let (next, first_slot) = (end.place().into(), end.slot().expose_provenance());
        Self { next, first_slot, is_busy: false.into(), end: QuickMutex::new(end) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        let next = self.next.load(Relaxed);
        let slot = std::ptr::with_exposed_provenance_mut(self.first_slot + next as u32 as usize);
        // SAFETY: the end has been at this slot, and keeps the ring mapped.
        unsafe { AtomicWord::from_ptr(slot) }.load(Relaxed) >> 32 != next >> 32
    }

    /// Shows `take` some messages in place, until it refuses one. True if it took any, or another
    /// thread is reading. The writer need not be trusted.
    #[inline]
    pub fn read(&self, mut take: impl FnMut(&[u8]) -> bool) -> Result<bool, Malformed> {
        let (was_busy, is_busy) = (self.is_busy.load(Relaxed), !self.is_empty());
        if is_busy != was_busy {
            self.is_busy.store(is_busy, Relaxed);
        }
        if !is_busy {
            return Ok(false);
        }
        let Some(mut end) = self.end.try_lock() else { return Ok(true) };
        let before = end.number;
        for _ in 0..BURST {
            let Some(len) = end.peek() else { break };
            if len != WRAP && !take(end.message(len)?) {
                break;
            }
            end.pass(len);
            end.consumed().store(end.passed, Release);
            self.next.store(end.place(), Relaxed);
            // Looking for another message is a cache miss, which would delay the answer to a lone one.
            if len < 1024 && !was_busy {
                break;
            }
        }
        Ok(end.number != before)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::platform::{Arena, Doorbell};

    fn ring(size: usize) -> (Writer, Reader) {
        let doorbell = Doorbell::new(Arena::new().unwrap()).unwrap();
        let (place, memory) = doorbell.arena().allocate_for_good(size).unwrap();
        let view = doorbell.owner().unwrap().map(place).unwrap();
        (Writer::new(memory, size), Reader::new(view, size))
    }

    fn write(writer: &mut Writer, message: &[u8]) -> bool {
        writer.write(message, Span::EMPTY)
    }

    #[test]
    fn stays_in_its_first_page_until_messages_pile_up() {
        let (mut writer, reader) = ring(256 << 10);
        for _ in 0..10_000 {
            assert!(write(&mut writer, &[1; 100]));
            assert!(PROLOGUE + writer.end.at + WORD <= 4096);
            while reader.read(|_| true).unwrap() {}
        }
        let mut burst = || {
            let written = (0..).take_while(|_| write(&mut writer, &[1; 1000])).count();
            while reader.read(|_| true).unwrap() {}
            written
        };
        assert!([(); 8].map(|()| burst())[7] > 250);
    }

    proptest! {
        /// Every word of a message is the number of one to come, so stale data looks like a message.
        #[test]
        fn delivers_in_order_through_wraps(size in prop::sample::select(&[4096, 32768][..]), steps in prop::collection::vec(prop::option::of(0..200usize), 0..400)) {
            let (mut writer, reader) = ring(size);
            let mut sent = VecDeque::new();
            for step in steps {
                if let Some(words) = step {
                    let number = u64::from(writer.end.number);
                    let message: Vec<u8> = (0..words as u64).flat_map(|i| ((number + i % 9) << 32).to_ne_bytes()).collect();
                    if write(&mut writer, &message) {
                        sent.push_back(message);
                    }
                } else {
                    let mut received = None;
                    while received.is_none() && reader.read(|message| received.is_none() && received.replace(message.to_vec()).is_none()).unwrap() {}
                    prop_assert_eq!(received, sent.pop_front());
                }
            }
        }
    }
}
