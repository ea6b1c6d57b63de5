//! The `mapped` route: this thread does the work itself, through a mapping of the target's memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::transfer::Transfer;
use super::{Operation, Peer};
use crate::memory::ControlBlock;
use crate::platform;
use crate::protocol::{Action, Control, Ticket};
use crate::target::apply_block;

/// Past this many waiting operations, the caller has to drive progress.
const BACKLOG: usize = 1 << 16;
/// A large accumulate gives its lock up after this many bytes.
pub(crate) const BYTES_PER_HOLD: usize = 64 << 10;

/// Does a put or a get.
///
/// # Safety
/// The peer is mapped, and the operation's buffers are valid.
pub(crate) unsafe fn copy(peer: &Peer, operation: &Operation) {
    let target = peer.base.wrapping_offset(operation.offset);
    let (len, Operation { action, origin, result, .. }) = (operation.len(), *operation);
    // SAFETY: the operation was checked against the peer's bounds, and its sides are equally long.
    unsafe {
        if operation.is_plain() {
            return apply_block(action, target, len, origin.base, result.base);
        }
        let mut transfer = Transfer::new(operation);
        match action {
            Action::Put if operation.shape.is_plain() => transfer.origin.read(target, len),
            Action::Get if operation.shape.is_plain() => transfer.result.write(target, len),
            _ => {
                let limit = transfer.applicable(len);
                while let Some(grid) = transfer.next_grid(limit) {
                    transfer.apply(peer.base, &grid);
                }
            }
        }
    }
}

/// Applies as much of a transfer as it can without waiting. True once that is all of it.
///
/// # Safety
/// The peer is mapped, the transfer was checked against its bounds, and its buffers are valid.
pub(crate) unsafe fn advance(peer: &Peer, transfer: &mut Transfer) -> bool {
    let (limit, locks) = (transfer.applicable(BYTES_PER_HOLD), transfer.action.element().is_some());
    while transfer.remaining() > 0 {
        if locks && !peer.control.contend_for_accumulates() {
            return false;
        }
        let until = transfer.remaining().saturating_sub(limit.max(BYTES_PER_HOLD / 2));
        while transfer.remaining() > until
            && let Some(grid) = transfer.next_grid(limit)
        {
            // SAFETY: the grid lies in the peer's memory, and an atomic action has its lock.
            unsafe { transfer.apply(peer.base, &grid) };
        }
        if locks {
            peer.control.unlock_accumulates();
            if transfer.remaining() > 0 && peer.control.take_accumulates_wanted() {
                platform::yield_now();
            }
        }
    }
    true
}

/// An accumulate that found the accumulate lock taken, and all that was issued after it.
pub(crate) struct Backlog {
    peers: Arc<[Peer]>,
    target: usize,
    entries: VecDeque<Entry>,
    issued: Ticket,
}

enum Entry {
    Transfer(Box<Transfer>),
    Control(Control),
}

impl Backlog {
    pub fn new(peers: Arc<[Peer]>, target: usize) -> Self {
        Self { peers, target, entries: VecDeque::new(), issued: 0 }
    }

    pub fn last(&self) -> Ticket {
        self.issued
    }

    pub fn applied(&self) -> Ticket {
        self.issued - self.entries.len() as Ticket
    }

    pub fn has_room(&self) -> bool {
        self.entries.len() < BACKLOG
    }

    pub fn push_transfer(&mut self, transfer: Box<Transfer>) -> Ticket {
        self.push(Entry::Transfer(transfer))
    }

    pub fn push_control(&mut self, control: Control) -> Ticket {
        self.push(Entry::Control(control))
    }

    fn push(&mut self, entry: Entry) -> Ticket {
        self.peers[self.target].backlog.store(true, Relaxed);
        self.entries.push_back(entry);
        self.issued += 1;
        self.issued
    }

    /// True if it finished an entry.
    pub fn step(&mut self) -> bool {
        let (peer, before) = (&self.peers[self.target], self.entries.len());
        while let Some(entry) = self.entries.front_mut() {
            match entry {
                // SAFETY: whoever issued the transfer keeps its buffers valid until it is applied.
                Entry::Transfer(transfer) => match unsafe { advance(peer, transfer) } {
                    true => {}
                    false => return self.entries.len() < before,
                },
                Entry::Control(Control::Unlock(lock)) => {
                    peer.control.word(ControlBlock::WINDOW_LOCK).fetch_add(lock.release(), SeqCst);
                }
                Entry::Control(Control::Notify(counter)) => {
                    peer.signal(ControlBlock::NOTIFY + *counter as usize, 1)
                }
                Entry::Control(Control::Signal { word, amount }) => {
                    peer.signal(*word as usize, *amount)
                }
                Entry::Control(Control::Lock(_) | Control::AwaitPost) => {
                    unreachable!("the caller waits for these through the mapping")
                }
            }
            self.entries.pop_front();
        }
        std::sync::atomic::fence(SeqCst);
        peer.backlog.store(false, Release);
        before > 0
    }

    /// Drops the entries, and returns the last ticket that was applied.
    pub fn abandon(&mut self) -> Ticket {
        let applied = self.applied();
        self.entries.clear();
        applied
    }
}
