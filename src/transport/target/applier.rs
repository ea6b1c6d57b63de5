//! Applies the records of one frame, in place and in order, until one has to wait.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::extent::{Exposed, Extent};
use super::fragile;
use super::queues::{Places, Queues};
use super::replier::Replier;
use crate::data::{Blocks, LentMut, PAST_THE_CACHES, SHORTEST_STREAMED};
use crate::protocol::frame::{Block, Malformed, Reader, Record};
use crate::protocol::list::List;
use crate::protocol::lock::Lock;
use crate::protocol::{Action, Control};
use crate::transport::apply::{apply_list, update, update_blocks, update_word};
use crate::transport::control::ControlBlock;
use crate::transport::lock_attempt::{LockAttempt, LockWaits};
use crate::transport::stripes::{BYTES_PER_HOLD, Stripes};

/// A guest's frame of a few bytes can ask for megabytes. So it stops after this many pieces' worth,
/// until the replies have left.
const PIECES_PER_SLICE: usize = 2;
/// The bytes of a few small records.
const SHORTEST_BURST: usize = 128;

/// What an origin holds or waits for.
#[derive(Default)]
pub(super) struct Rights {
    pub locking: Option<LockAttempt>,
    pub holding: Option<Lock>,
    pub admitted: bool,
    pub places: Places,
    /// From the first byte to the last that answers to its gets may still have to read.
    lent: Option<Range<usize>>,
}

pub(super) struct Applier<'a> {
    memory: &'a Exposed,
    origin: &'a mut Rights,
    queues: &'a mut Queues,
    lock_waits: &'a mut LockWaits,
    pub replier: Replier<'a>,
    /// Whether long puts go past the cache.
    pub streams: bool,
    /// Of the accumulate lock, with the bytes accumulated since the first was taken.
    held: Stripes,
    accumulated: usize,
}

impl<'a> Applier<'a> {
    pub fn new(
        memory: &'a Exposed,
        origin: &'a mut Rights,
        (queues, lock_waits): (&'a mut Queues, &'a mut LockWaits),
        replier: Replier<'a>,
    ) -> Self {
        Self {
            memory,
            origin,
            queues,
            lock_waits,
            replier,
            streams: false,
            held: Stripes::default(),
            accumulated: 0,
        }
    }

    /// Leaves `records` at the first one that must wait, or empty.
    pub fn run(&mut self, records: &mut Reader, is_guest: bool) -> Result<(), Malformed> {
        let outcome = if is_guest { self.apply_slice(records) } else { self.apply_all(records) };
        self.unlock_accumulates();
        outcome
    }

    /// A guest may access and notify. It takes no lock, which its death would leave taken.
    #[inline(never)]
    fn apply_slice(&mut self, records: &mut Reader) -> Result<(), Malformed> {
        let (piece, mut covered) = (self.replier.link.limits.piece, 0);
        while !records.is_empty() && covered < PIECES_PER_SLICE * piece {
            let mut rest = *records;
            let record = rest.record()?;
            let len = match &record {
                Record::Block(block) => block.len,
                Record::Grid { grid, .. } => grid.bytes(),
                Record::Runs { runs, .. } => runs.bytes(),
                Record::Control(Control::Notify(_)) => 0,
                _ => return Err(Malformed),
            };
            let is_applied = match record {
                _ if len > piece => return Err(Malformed),
                _ if self.memory.is_fragile && len > 0 => self.apply_fragile(record, len)?,
                Record::Block(block) => self.block(block)?,
                _ => self.apply_record(record)?,
            };
            if !is_applied {
                break;
            }
            (*records, covered) = (rest, covered + len);
        }
        Ok(())
    }

    #[cold]
    fn apply_fragile(&mut self, record: Record, len: usize) -> Result<bool, Malformed> {
        let (action, operand, blocks) = match record {
            Record::Block(it) => (it.action, it.operand, vec![(it.offset, it.len)]),
            Record::Grid { action, grid, operand } if grid.checked_span().is_some() => {
                (action, operand, fragile::blocks_of_grid(&grid))
            }
            Record::Runs { action, runs, operand } => {
                (action, operand, fragile::blocks_of_runs(&runs))
            }
            _ => return Err(Malformed),
        };
        self.memory.permit(action)?;
        // The region's own lock keeps the accumulates of guests apart.
        let inside = blocks.iter().map(|&(offset, len)| self.memory.extent.block(offset, len));
        match inside.collect::<Option<Vec<_>>>().and_then(|it| fragile::apply(action, &it, operand))
        {
            Some(old) if action.fetches() => self.replier.room(len).extend_from_slice(&old),
            Some(_) => {}
            None => _ = self.refuse(action, blocks[0].0, len),
        }
        Ok(true)
    }

    #[inline(always)]
    fn apply_all(&mut self, records: &mut Reader) -> Result<(), Malformed> {
        let mut rest = *records;
        if rest.unread() >= SHORTEST_BURST {
            self.look_ahead(rest);
        }
        while !rest.is_empty() {
            let unapplied = rest;
            let applied = match rest.block()? {
                Some(block) => self.block(block)?,
                None => {
                    let applied;
                    (applied, rest) = self.apply_other(rest)?;
                    applied
                }
            };
            if !applied {
                rest = unapplied;
                break;
            }
        }
        *records = rest;
        Ok(())
    }

    /// Has the cache misses of a burst overlap.
    #[inline(never)]
    fn look_ahead(&self, mut records: Reader) {
        let memory = match self.memory.extent {
            Extent::Fixed(memory) if memory.len() < PAST_THE_CACHES => return,
            Extent::Fixed(memory) => memory,
            // Its offsets are addresses.
            _ => LentMut::EMPTY,
        };
        while let Some(offset) = records.skip_block() {
            memory.prefetch(offset);
        }
    }

    /// Applies one record, and returns the rest. Inlined, it would slow the loop over blocks.
    #[inline(never)]
    fn apply_other<'r>(
        &mut self,
        mut records: Reader<'r>,
    ) -> Result<(bool, Reader<'r>), Malformed> {
        Ok((self.apply_record(records.record()?)?, records))
    }

    #[inline(always)]
    fn apply_record(&mut self, record: Record) -> Result<bool, Malformed> {
        Ok(match record {
            Record::Block(_) => unreachable!("the caller has taken any block"),
            Record::Grid { action, grid, operand } => match self.memory.extent.blocks(&grid) {
                Some((target, span)) => self.blocks(action, target, span, operand)?,
                None => self.refuse(action, grid.offset, grid.bytes()),
            },
            Record::Runs { action, runs, operand } => match self.memory.extent.runs(&runs) {
                Some((target, span)) => self.blocks(action, target, span, operand)?,
                None => self.refuse(action, runs.offset, runs.bytes()),
            },
            Record::List(list) => self.list(list)?,
            Record::Control(control) => self.control(control)?,
            Record::Locate(address) => self.locate(address),
        })
    }

    #[inline(always)]
    fn block(&mut self, Block { action, offset, len, operand }: Block) -> Result<bool, Malformed> {
        self.memory.permit(action)?;
        let Some(target) = self.memory.extent.block(offset, len) else {
            return Ok(self.refuse(action, offset, len));
        };
        let lock_free = self.memory.lock_free && action.element().is_some();
        if lock_free && !action.is_single_word(target.start().addr(), len) {
            return Err(Malformed);
        }
        let range = offset as usize..offset as usize + len;
        if self.would_overtake(action, range.clone())
            || (!lock_free && !self.lock_accumulates(action, range.clone(), len))
        {
            return Ok(false);
        }
        if action == Action::Get && self.replier.would_lend(len) {
            // Unlocks, signals and detachments wait for what is lent, so it stays exposed.
            self.replier.lend(target.read_only());
            let lent = self.origin.lent.take().unwrap_or(range.clone());
            self.origin.lent = Some(lent.start.min(range.start)..lent.end.max(range.end));
        } else if self.streams && action == Action::Put && len >= SHORTEST_STREAMED {
            target.stream_from(operand.into());
        } else if lock_free {
            let old = update_word(action, target, operand.into());
            if action.fetches() {
                self.replier.room(len).extend_from_slice(&old[..len]);
            }
        } else {
            if action.fetches() {
                target.append_to(self.replier.room(len));
            }
            update(action, target, operand.into());
        }
        Ok(true)
    }

    fn blocks(
        &mut self,
        action: Action,
        target: Blocks,
        span: Range<usize>,
        operand: &[u8],
    ) -> Result<bool, Malformed> {
        self.memory.permit(action)?;
        if self.memory.lock_free && action.element().is_some() {
            return Err(Malformed);
        }
        if self.would_overtake(action, span.clone())
            || !self.lock_accumulates(action, span, target.len())
        {
            return Ok(false);
        }
        if action.fetches() {
            self.replier.gather(target);
        }
        match self.streams && action == Action::Put && target.len() >= SHORTEST_STREAMED {
            true => target.stream_from(operand.into()),
            false => update_blocks(action, target, operand.into()),
        }
        Ok(true)
    }

    #[inline(never)]
    fn list(&mut self, list: List) -> Result<bool, Malformed> {
        self.memory.permit(list.action)?;
        let is_atomic = list.action.element().is_some();
        let memory = match self.memory.extent {
            Extent::Fixed(memory) if !(self.memory.lock_free && is_atomic) => memory,
            _ => return Err(Malformed),
        };
        if !list.lies_within(memory.len()) {
            let last = list.offsets().max().unwrap_or(0);
            return Ok(self.refuse(list.action, last as isize, list.len()));
        }
        if self.would_overtake(list.action, 0..memory.len())
            || !self.lock_accumulates(list.action, 0..memory.len(), list.len())
        {
            return Ok(false);
        }
        let fetched =
            if list.action.fetches() { self.replier.room(list.len()) } else { &mut Vec::new() };
        apply_list(&list, memory, fetched);
        Ok(true)
    }

    #[cold]
    fn refuse(&mut self, action: Action, offset: isize, len: usize) -> bool {
        self.replier.refuse(offset as usize, if action.fetches() { len } else { 0 });
        true
    }

    fn locate(&mut self, address: usize) -> bool {
        let location = self.memory.extent.locate(address);
        let bytes = bytemuck::bytes_of(&location);
        self.replier.room(bytes.len()).extend_from_slice(bytes);
        true
    }

    fn control(&mut self, control: Control) -> Result<bool, Malformed> {
        let words = &self.memory.control;
        let (word, amount) = match control {
            // Either would corrupt the lock's word for every origin.
            Control::Lock(_) if self.origin.holding.is_some() => return Err(Malformed),
            Control::Unlock(lock) if self.origin.holding != Some(lock) => return Err(Malformed),
            Control::Lock(lock) => {
                let word = words.word(ControlBlock::LOCK);
                let mut attempt = self
                    .origin
                    .locking
                    .take()
                    .unwrap_or_else(|| LockAttempt::new(lock, word.load(Relaxed)));
                let granted = attempt.try_take(word);
                if granted {
                    self.lock_waits.add(attempt.waits());
                }
                self.origin.locking = (!granted).then_some(attempt);
                self.origin.holding = granted.then_some(lock);
                return Ok(granted);
            }
            Control::JoinQueue(queue) => {
                let origin = (self.replier.to, &mut self.origin.places);
                return self.queues.join(queue, origin, self.replier.link).map(|()| true);
            }
            Control::LeaveQueue(queue) => {
                let origin = (self.replier.to.0, &mut self.origin.places);
                self.queues.leave(queue, origin, self.replier.link);
                return Ok(true);
            }
            Control::AwaitAdmission => return Ok(std::mem::take(&mut self.origin.admitted)),
            Control::Unlock(lock) => (ControlBlock::LOCK, lock.release()),
            Control::Notify(counter) if (counter as usize) < ControlBlock::NOTIFY_COUNTERS => {
                (ControlBlock::NOTIFY + counter as usize, 1)
            }
            Control::Signal { word, amount } if words.takes_signals(word as usize) => {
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

    /// Whether the action would change bytes that an earlier get of this origin has yet to read.
    #[inline(always)]
    fn would_overtake(&mut self, action: Action, range: Range<usize>) -> bool {
        let overlaps = |lent: &Range<usize>| lent.start < range.end && range.start < lent.end;
        if !(action.writes() && self.origin.lent.as_ref().is_some_and(overlaps)) {
            return false;
        }
        if !self.replier.is_lending() {
            self.origin.lent = None;
        }
        self.origin.lent.is_some()
    }

    /// False if the action needs the accumulate lock for `len` bytes in `span`, and another origin holds it.
    #[inline(always)]
    fn lock_accumulates(&mut self, action: Action, span: Range<usize>, len: usize) -> bool {
        if action.element().is_none() {
            return true;
        }
        if self.accumulated >= BYTES_PER_HOLD {
            self.unlock_accumulates();
            if self.memory.control.take_accumulates_wanted() {
                return false;
            }
        }
        let missing = Stripes::of(span).without(self.held);
        if !(missing.is_empty() || self.memory.control.contend_for_accumulates(missing)) {
            return false;
        }
        (self.held, self.accumulated) = (self.held.with(missing), self.accumulated + len);
        true
    }

    #[inline]
    fn unlock_accumulates(&mut self) {
        self.accumulated = 0;
        self.memory.control.unlock_accumulates(std::mem::take(&mut self.held));
    }
}
