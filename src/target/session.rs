//! Applies the records of one frame, in place and in order, until one has to wait.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::exposure::{Memory, Standing};
use super::replier::Replier;
use super::{Contender, apply, apply_block, apply_word};
use crate::data::{Grid, copy};
use crate::memory::ControlBlock;
use crate::protocol::frame::{Malformed, Reader, Request};
use crate::protocol::{Action, Control};

/// The accumulate lock is given up after this many bytes, for origins that have it mapped.
const BYTES_PER_HOLD: usize = 64 << 10;

pub(super) struct Session<'a> {
    memory: &'a Memory,
    origin: &'a mut Standing,
    pub replier: Replier<'a>,
    /// The bytes accumulated since the accumulate lock was taken, while it is held.
    held: Option<usize>,
}

impl<'a> Session<'a> {
    pub fn new(memory: &'a Memory, origin: &'a mut Standing, replier: Replier<'a>) -> Self {
        Self { memory, origin, replier, held: None }
    }

    /// Leaves `records` at the first one that must wait, or empty.
    pub fn run(&mut self, records: &mut Reader) -> Result<(), Malformed> {
        let outcome = self.apply_all(records);
        self.unlock_accumulates();
        outcome
    }

    #[inline(always)]
    fn apply_all(&mut self, records: &mut Reader) -> Result<(), Malformed> {
        let mut rest = *records;
        while !rest.is_empty() {
            let unapplied = rest;
            let applied = match rest.request()? {
                Request::Block { action, offset, len, operand } => {
                    self.block(action, offset, len, operand)?
                }
                Request::Grid { action, grid, operand } => self.grid(action, &grid, operand)?,
                Request::Control(control) => self.control(control)?,
                Request::Locate(address) => self.locate(address),
            };
            if !applied {
                rest = unapplied;
                break;
            }
        }
        *records = rest;
        Ok(())
    }

    #[inline(always)]
    fn block(
        &mut self,
        action: Action,
        offset: isize,
        len: usize,
        operand: &[u8],
    ) -> Result<bool, Malformed> {
        if !self.memory.extent.holds_block(offset, len) {
            return Ok(self.refuse(action, offset, len));
        }
        let target = self.memory.extent.base().wrapping_offset(offset);
        let lock_free = self.memory.lock_free && action.element().is_some();
        if lock_free && !action.is_single_word(target.addr(), len) {
            return Err(Malformed);
        }
        if !lock_free && !self.lock_accumulates(action, len) {
            return Ok(false);
        }
        // SAFETY: the range is exposed, and the decoder checked the action against the operand.
        // Unlocks, signals and detachments wait for what is lent, so it stays exposed.
        unsafe {
            if action == Action::Get && self.replier.would_lend(len) {
                self.replier.lend(target, len);
            } else if lock_free {
                apply_word(action, target, len, operand.as_ptr(), self.result(action, len));
            } else {
                apply_block(action, target, len, operand.as_ptr(), self.result(action, len));
            }
        }
        Ok(true)
    }

    fn grid(&mut self, action: Action, grid: &Grid, operand: &[u8]) -> Result<bool, Malformed> {
        if self.memory.lock_free && action.element().is_some() {
            return Err(Malformed);
        }
        if !self.memory.extent.holds_grid(grid) {
            return Ok(self.refuse(action, grid.offset, grid.bytes()));
        }
        if !self.lock_accumulates(action, grid.bytes()) {
            return Ok(false);
        }
        // SAFETY: every block is exposed, and the decoder checked the action against the operand.
        unsafe {
            apply(
                action,
                self.memory.extent.base(),
                grid,
                operand.as_ptr(),
                self.result(action, grid.bytes()),
            )
        };
        Ok(true)
    }

    /// # Safety
    /// If the action fetches, the caller writes `len` bytes to the result.
    #[inline(always)]
    unsafe fn result(&mut self, action: Action, len: usize) -> *mut u8 {
        // SAFETY: as promised.
        if action.fetches() { unsafe { self.replier.room(len) } } else { std::ptr::null_mut() }
    }

    #[cold]
    fn refuse(&mut self, action: Action, offset: isize, len: usize) -> bool {
        self.replier.refuse(offset as usize, if action.fetches() { len } else { 0 });
        true
    }

    fn locate(&mut self, address: usize) -> bool {
        let location = self.memory.extent.locate(address);
        let bytes = bytemuck::bytes_of(&location);
        // SAFETY: exactly the room that was asked for is filled.
        unsafe { copy(self.replier.room(bytes.len()), bytes.as_ptr(), bytes.len()) };
        true
    }

    fn control(&mut self, control: Control) -> Result<bool, Malformed> {
        let words = self.memory.control;
        let (word, amount) = match control {
            // Either would corrupt the lock's word for every origin.
            Control::Lock(_) if self.origin.holding.is_some() => return Err(Malformed),
            Control::Unlock(lock) if self.origin.holding != Some(lock) => return Err(Malformed),
            Control::Lock(lock) => {
                let word = words.word(ControlBlock::WINDOW_LOCK);
                let mut contender = self
                    .origin
                    .locking
                    .take()
                    .unwrap_or_else(|| Contender::new(lock, word.load(Relaxed)));
                let granted = contender.try_take(word);
                self.origin.locking = (!granted).then_some(contender);
                self.origin.holding = granted.then_some(lock);
                return Ok(granted);
            }
            Control::AwaitPost => return Ok(std::mem::take(&mut self.origin.posted)),
            Control::Unlock(lock) => (ControlBlock::WINDOW_LOCK, lock.release()),
            Control::Notify(counter) if (counter as usize) < ControlBlock::NOTIFY_COUNTERS => {
                (ControlBlock::NOTIFY + counter as usize, 1)
            }
            Control::Signal { word, amount }
                if (ControlBlock::COMPLETED..self.memory.words).contains(&(word as usize)) =>
            {
                (word as usize, amount)
            }
            Control::Notify(_) | Control::Signal { .. } => return Err(Malformed),
        };
        // Each of these lets somebody change memory that an earlier get may still be reading.
        if self.replier.is_lending() {
            return Ok(false);
        }
        self.origin.holding.take_if(|lock| control == Control::Unlock(*lock));
        words.word(word).fetch_add(amount, SeqCst);
        Ok(true)
    }

    /// False if the action needs the accumulate lock, and another origin holds it.
    #[inline(always)]
    fn lock_accumulates(&mut self, action: Action, len: usize) -> bool {
        if action.element().is_none() {
            return true;
        }
        if self.held.is_some_and(|bytes| bytes >= BYTES_PER_HOLD) {
            self.unlock_accumulates();
            if self.memory.control.take_accumulates_wanted() {
                return false;
            }
        }
        if self.held.is_none() && !self.memory.control.contend_for_accumulates() {
            return false;
        }
        self.held = Some(self.held.unwrap_or(0) + len);
        true
    }

    fn unlock_accumulates(&mut self) {
        if self.held.take().is_some() {
            self.memory.control.unlock_accumulates();
        }
    }
}
