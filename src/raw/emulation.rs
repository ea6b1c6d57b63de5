//! Any accumulate on a window with the single-word hint, for the MPI shim: Open MPI refuses none.
//!
//! Elements that are aligned words change by compare-and-swap, which is atomic with the single-word
//! operations. All other elements are out of those words' reach, and change under a lock.
//!
//! A call reads before it writes, and can time out only until then.

use std::cell::Cell;
use std::ops::Range;

use super::call::Call;
use super::window::Window;
use crate::data::{Buffer, Element, Op, Shape, Stream, StreamMut, reduce_slice};
use crate::error::{Result, patiently};
use crate::protocol::Action;
use crate::protocol::lock::Lock;
use crate::transport::Operation;
use crate::window::{Assert, Backing, Options};

/// The most bytes of the target that are worked on at once.
const BATCH: usize = 4096;

/// One call's work on one batch of the target's blocks.
struct Batch<'a> {
    window: &'a Window,
    rank: usize,
    action: Action,
    /// Whether the call has issued a write, after which it must go on to its end.
    has_written: &'a Cell<bool>,
    operand: Vec<u8>,
    /// What the target held, what it is to hold, and what a compare-and-swap found there.
    old: Vec<u8>,
    new: Vec<u8>,
    found: Vec<u8>,
}

/// Where some elements are in the target's memory, and in the batch's buffers.
type Piece = (isize, Range<usize>);

impl Window {
    /// From now on, what the single-word hint would refuse is done, and complete when its call
    /// returns. Collective.
    pub fn emulate_wide_atomics(&self) -> Result<()> {
        if self.agreed.terms.has_single_words() {
            // SAFETY: no memory is borrowed.
            let locks =
                unsafe { Self::create(self.world(), Backing::Allocate(1), Options::default()) }?;
            self.wide_locks().get_or_init(|| locks.into());
        }
        Ok(())
    }

    /// Does a call whose target's shape starts at `start`.
    ///
    /// # Safety
    /// The call has passed its checks, and its buffers are valid.
    #[cold]
    pub(super) unsafe fn emulate(&self, call: &Call, start: isize) -> Result<()> {
        let (action, rank, size) = (call.action, call.target.rank, call.action.grain());
        // SAFETY: the buffers are valid, and the streams end with this call.
        let (mut origin, mut result): (Stream, StreamMut) =
            unsafe { (Stream::new(call.origin), Stream::new(call.result)) };
        let (region, mut blocks) = (&self.part(rank)?.region, call.target.shape.cursor());
        let has_written = &Cell::new(false);
        while blocks.remaining() > 0 {
            let (mut words, mut others, mut len) = (Vec::new(), Vec::new(), 0);
            while len < BATCH
                && let Some((offset, bytes)) =
                    blocks.next_block((BATCH - len).next_multiple_of(size))
            {
                let at = start + offset;
                if matches!(size, 4 | 8) && region.address_of(at as usize).is_multiple_of(size) {
                    let word = |skip| (at + skip as isize, len + skip..len + skip + size);
                    words.extend((0..bytes).step_by(size).map(word));
                } else {
                    others.push((at, len..len + bytes));
                }
                len += bytes;
            }
            let mut operand = vec![0; action.operand_len(len)];
            if action.writes() {
                origin.read(operand[..].as_mut().into());
            }
            let (old, new, found) = (vec![0; len], vec![0; len], vec![0; len]);
            let mut batch =
                Batch { window: self, rank, action, has_written, operand, old, new, found };
            if let Err(error) = batch.swap_words(words).and_then(|()| batch.update_others(&others))
            {
                batch.abandon();
                return Err(error);
            }
            if action.fetches() {
                result.write(batch.old[..].into());
            }
        }
        Ok(())
    }
}

impl Batch<'_> {
    fn swap_words(&mut self, mut words: Vec<Piece>) -> Result<()> {
        let word = if self.action.grain() == 4 { Element::U32 } else { Element::U64 };
        let writes = self.action.writes();
        let mut step = Action::Fetch(word, Op::NoOp);
        while !words.is_empty() {
            for piece in &words {
                self.compute(&piece.1);
                self.issue(self.window, step, piece)?;
            }
            self.wait(|| self.window.drain(Some(self.rank)))?;
            words.retain(|(_, range)| {
                let (old, found) = (&mut self.old[range.clone()], &self.found[range.clone()]);
                let is_left = !step.writes() || old != found;
                old.copy_from_slice(found);
                is_left && writes
            });
            step = Action::CompareSwap(word);
        }
        Ok(())
    }

    fn update_others(&mut self, pieces: &[Piece]) -> Result<()> {
        let (Some(first), Some(locks)) = (pieces.first(), self.window.wide_locks().get()) else {
            return Ok(());
        };
        // The epoch's own lock comes first, since its holder may be about to ask for this one.
        self.fetch(std::slice::from_ref(first))?;
        let locks = locks.lock();
        self.wait(|| locks.lock(Lock::Exclusive, self.rank, Assert::empty()))?;
        let updated = self.update_under_lock(&locks, pieces);
        updated.and(self.wait(|| locks.unlock(self.rank)))
    }

    fn update_under_lock(&mut self, locks: &Window, pieces: &[Piece]) -> Result<()> {
        // A lock is certain to be held only once an operation under it is complete.
        let unread = pieces[0].1.start;
        self.issue(locks, Action::Get, &(0, unread..unread + 1))?;
        self.wait(|| locks.flush(self.rank))?;
        self.fetch(pieces)?;
        if !self.action.writes() {
            return Ok(());
        }
        for piece in pieces {
            self.compute(&piece.1);
            self.issue(self.window, Action::Put, piece)?;
        }
        self.wait(|| self.window.flush_anytime(Some(self.rank)))
    }

    fn fetch(&mut self, pieces: &[Piece]) -> Result<()> {
        pieces.iter().try_for_each(|piece| self.issue(self.window, Action::Get, piece))?;
        self.wait(|| self.window.drain(Some(self.rank)))
    }

    fn wait(&self, wait: impl Fn() -> Result<()>) -> Result<()> {
        if self.has_written.get() { patiently(wait) } else { wait() }
    }

    /// Gets into `old`, puts from `new`, or swaps the one for the other. Atomics fetch into `found`.
    fn issue(&mut self, window: &Window, action: Action, (at, range): &Piece) -> Result<()> {
        let (len, mut operands) = (range.len(), [0; 16]);
        let of =
            |bytes: &mut Vec<u8>| Buffer::bytes(bytes.as_mut_ptr().wrapping_add(range.start), len);
        let buffers = match action {
            Action::Get => (Buffer::NONE, of(&mut self.old)),
            Action::Fetch(..) => (Buffer::NONE, of(&mut self.found)),
            Action::Put => (of(&mut self.new), Buffer::NONE),
            _ => {
                operands[..len].copy_from_slice(&self.new[range.clone()]);
                operands[len..2 * len].copy_from_slice(&self.old[range.clone()]);
                (Buffer::bytes(operands.as_ptr(), 2 * len), of(&mut self.found))
            }
        };
        let region = &window.part(self.rank)?.region;
        // SAFETY: the piece lies in a checked target, and a word is aligned. The batch's buffers are
        // freed only after completion, and routes copy the operands of a compare-and-swap at once.
        let mut operation =
            unsafe { Operation::new(action, buffers, region, (*at, Shape::bytes(len))) };
        self.has_written.set(self.has_written.get() || action.writes());
        operation.insists = self.has_written.get();
        window.issue_operation(self.rank, operation, false).map(drop)
    }

    /// After a failure, operations may go on using the buffers.
    fn abandon(self) {
        let locks = self.window.wide_locks().get();
        if self.window.holds_buffers() || locks.is_some_and(|locks| locks.lock().holds_buffers()) {
            std::mem::forget(self);
        }
    }

    /// Works out the new values from the old.
    fn compute(&mut self, range: &Range<usize>) {
        let new = &mut self.new[range.clone()];
        new.copy_from_slice(&self.old[range.clone()]);
        match self.action {
            _ if !self.action.writes() => {}
            Action::Accumulate(element, op) | Action::Fetch(element, op) => {
                reduce_slice(element, op, new, &self.operand[range.clone()]);
            }
            _ => {
                let (desired, expected) = self.operand.split_at(new.len());
                if new == expected {
                    new.copy_from_slice(desired);
                }
            }
        }
    }
}
