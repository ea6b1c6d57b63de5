//! The `mapped` route: this thread does the work itself, through a mapping of the target's memory.
//!
//! The functions here need no engine. Only what they cannot do at once goes to a channel.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::driver::Driver;
use super::lanes::{Burst, Kind};
use crate::data::PAST_THE_CACHES;
use crate::platform;
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};
use crate::transport::apply::update_word;
use crate::transport::control::ControlBlock;
use crate::transport::link::Link;
use crate::transport::operation::{ListOperation, Operation, PlainOperation, Transfer};
use crate::transport::remote::RemoteRegion;
use crate::transport::schedule::Need;
use crate::transport::stripes::{BYTES_PER_HOLD, Stripes};
use crate::transport::terms::Access;

/// Past this many waiting operations, the caller has to drive progress.
const BACKLOG: usize = 1 << 16;

/// Does all of a common operation, or none of it.
#[inline(always)]
pub(crate) fn apply_plain(target: &RemoteRegion, operation: &PlainOperation) -> bool {
    if operation.action().element().is_none() {
        return target.allows(Access::COPY) && {
            operation.apply();
            true
        };
    }
    target.allows(Access::UPDATE)
        && target.control().try_under_stripe(
            operation.offset(),
            operation.len(),
            #[inline(always)]
            || operation.apply(),
        )
}

/// Whether scattered operations on the region mostly wait for memory.
#[inline(always)]
pub(crate) fn misses_caches(target: &RemoteRegion) -> bool {
    target.limit() >= PAST_THE_CACHES
}

/// Whether the operation would gain from waiting in a lane, were it part of a burst.
#[inline(always)]
pub(crate) fn suits_a_lane(target: &RemoteRegion, operation: &PlainOperation) -> bool {
    operation.kind().suits_a_lane(target.limit())
}

/// Does all of a list of accumulates, or none of it, if somebody else has the accumulate lock.
pub(crate) fn apply_list(target: &RemoteRegion, operation: &ListOperation) -> bool {
    let locked =
        target.allows(Access::UPDATE) && target.control().contend_for_accumulates(Stripes::ALL);
    if locked {
        operation.apply();
        target.control().unlock_accumulates(Stripes::ALL);
    }
    locked
}

/// Does as much of any operation as needs no wait. False if some is left for the channel.
#[inline(always)]
pub(crate) fn apply(operation: &mut Operation) -> bool {
    let atomic = operation.action().element().is_some();
    operation.target().allows(if atomic { Access::COPY | Access::DIRECT } else { Access::COPY })
        && apply_allowed(operation, atomic)
}

#[inline(never)]
pub(super) fn apply_allowed(operation: &mut Operation, atomic: bool) -> bool {
    if !atomic {
        copy(operation);
    } else if operation.target().terms.has_single_words() {
        update_single_word(operation);
    } else {
        let mut transfer = operation.transfer();
        advance(operation.target(), &mut transfer);
        operation.applied = operation.len() - transfer.remaining();
        return transfer.remaining() == 0;
    }
    true
}

pub(in crate::transport) fn copy(operation: &Operation) {
    if let Some(plain) = operation.as_plain() {
        return plain.apply();
    }
    if operation.is_scattered_twice() && operation.copy_alike() {
        return;
    }
    let mut transfer = operation.transfer();
    match (operation.mapped_block(), &mut transfer.result) {
        (Some(block), None) => transfer.origin.read(block),
        (Some(block), Some(result)) => result.write(block.read_only()),
        (None, _) => transfer.apply_mapped(transfer.applicable(operation.len()), 0),
    }
}

fn update_single_word(operation: &Operation) {
    let (action, len) = (operation.action(), operation.len());
    let word = operation.mapped_block().expect("a single word is one block");
    if let Some((operand, result)) = operation.as_plain().map(|plain| plain.buffers()) {
        return result.copy_from(update_word(action, word, operand)[..result.len()].into());
    }
    let Transfer { mut origin, result, .. } = operation.transfer();
    origin.with_next(action.operand_len(len), |operand| {
        let old = update_word(action, word, operand);
        result.into_iter().for_each(|mut result| result.write(old[..len].into()));
    });
}

/// Applies a transfer until it ends, or somebody else has the accumulate lock.
fn advance(target: &RemoteRegion, transfer: &mut Transfer) {
    let (limit, locks) = (transfer.applicable(BYTES_PER_HOLD), transfer.action.element().is_some());
    let control = target.control();
    while transfer.remaining() > 0 {
        let stripes = Stripes::of(transfer.reach(BYTES_PER_HOLD));
        if locks && !control.contend_for_accumulates(stripes) {
            return;
        }
        // The last piece may pass this mark, but not the end of a hold.
        let rest = transfer.remaining().saturating_sub(limit.max(BYTES_PER_HOLD / 2));
        transfer.apply_mapped(limit, rest);
        if locks {
            control.unlock_accumulates(stripes);
            if transfer.remaining() > 0 && control.take_accumulates_wanted() {
                platform::yield_now();
            }
        }
    }
}

/// A burst in its lanes, or an accumulate that found the accumulate lock taken, and all that was
/// issued after it.
pub(in crate::transport) struct Backlog {
    target: Arc<RemoteRegion>,
    entries: VecDeque<Entry>,
    issued: Ticket,
    /// Set once two threads have met in a burst whose order matters. Such bursts then take no lane.
    has_rival_threads: bool,
}

enum Entry {
    /// They take more only while they are the only entry, and no step has closed them.
    OpenLanes(Burst),
    ClosedLanes(Burst),
    Transfer(Box<Transfer>),
    Control(Control),
}

impl Backlog {
    pub(super) fn new(target: Arc<RemoteRegion>) -> Self {
        Self { target, entries: VecDeque::new(), issued: 0, has_rival_threads: false }
    }

    fn applied(&self) -> Ticket {
        self.issued - self.entries.len() as Ticket
    }

    fn push(&mut self, entry: Entry) -> Ticket {
        self.target.set_backlog(true);
        let ends_burst = matches!(self.entries.front(), Some(Entry::OpenLanes(_)));
        self.entries.push_back(entry);
        self.issued += 1;
        if ends_burst {
            self.apply();
        }
        self.issued
    }

    /// True if some entry has ended.
    fn apply(&mut self) -> bool {
        let before = self.entries.len();
        while self.entries.pop_front_if(|entry| entry.advance(&self.target)).is_some() {}
        if before > 0 && self.entries.is_empty() {
            self.target.set_backlog(false);
        }
        self.entries.len() < before
    }

    fn open_lane(&mut self, kind: Kind) -> bool {
        if self.entries.is_empty() && (kind.commutes() || !self.has_rival_threads) {
            self.push(Entry::OpenLanes(Burst::new(kind)));
        }
        let Some(Entry::OpenLanes(burst)) = self.entries.front_mut() else { return false };
        burst.kind == kind && {
            let is_open = self.target.lanes().open(burst, 0..usize::MAX);
            self.has_rival_threads |= !is_open;
            is_open
        }
    }
}

impl Entry {
    /// True once it is done.
    fn advance(&mut self, target: &RemoteRegion) -> bool {
        match *self {
            Self::OpenLanes(mut burst) | Self::ClosedLanes(mut burst) => {
                let is_done = target.lanes().close(&mut burst);
                *self = Self::ClosedLanes(burst);
                return is_done;
            }
            Self::Transfer(ref mut transfer) => {
                advance(target, transfer);
                return transfer.remaining() == 0;
            }
            Self::Control(Control::Unlock(lock)) => {
                target.control().word(ControlBlock::LOCK).fetch_add(lock.release(), SeqCst);
            }
            Self::Control(Control::Notify(counter)) => {
                target.signal(ControlBlock::NOTIFY + counter as usize, 1)
            }
            Self::Control(Control::Signal { word, amount }) => target.signal(word as usize, amount),
            Self::Control(_) => {
                unreachable!("the caller waits for locks and admission through the mapping")
            }
        }
        true
    }
}

impl Driver for Backlog {
    fn last(&self) -> Ticket {
        self.issued
    }

    fn has_room(&self) -> bool {
        self.entries.len() < BACKLOG
    }

    fn need(&self, _: &Link) -> Need {
        if self.entries.is_empty() { Need::Nothing } else { Need::Step }
    }

    fn issue(&mut self, operation: &Operation, _: bool, _: &mut Link) -> Option<Ticket> {
        let transfer = operation.queued();
        let borrows = transfer.borrows();
        Some(self.push(Entry::Transfer(transfer))).filter(|_| borrows)
    }

    #[inline(never)]
    fn gather(&mut self, operation: &PlainOperation, _: &mut Link) -> bool {
        let is_added = suits_a_lane(&self.target, operation)
            && self.open_lane(operation.kind())
            && operation.add_to(self.target.lanes());
        if !is_added {
            // The operation may then find the way free.
            self.apply();
        }
        is_added
    }

    fn control(&mut self, control: Control, _: &mut Link) -> Ticket {
        self.push(Entry::Control(control))
    }

    fn step(&mut self, _: &mut Link) -> bool {
        self.apply()
    }

    #[inline(never)]
    fn flush(&mut self, ticket: Ticket, _: Depth, _: &mut Link) -> bool {
        self.apply();
        self.applied() >= ticket
    }

    fn has_reached(&self, ticket: Ticket, _: Depth, _: &Link) -> bool {
        self.applied() >= ticket
    }

    fn unfinished(&self) -> u64 {
        self.entries.len() as u64
    }

    fn abandon(&mut self, _: &mut Link) -> [Ticket; 2] {
        let applied = self.applied();
        if let Some(Entry::OpenLanes(_) | Entry::ClosedLanes(_)) = self.entries.front() {
            self.target.lanes().abandon();
        }
        self.entries.clear();
        [applied; 2]
    }
}
