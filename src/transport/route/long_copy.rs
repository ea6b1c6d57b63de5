//! An agent's puts and gets on its own host, where they are long.
//!
//! One core cannot keep memory busy, so a second thread takes a share of a very long one, for as long
//! as the call lasts. A rank has no core to spare, and so windows do not come here.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::data::{PAST_THE_CACHES, SHORTEST_STREAMED, Span, SpanMut, fence_streams};
use crate::memory::{Loan, Pairing};
use crate::platform;
use crate::protocol::Action;
use crate::transport::operation::Operation;

/// What a thread takes at a time, so that one which loses its core holds up little.
const SHARE: usize = 256 << 10;
/// From here on, starting a thread costs a small part of what it saves.
const WORTH_A_THREAD: usize = 2 << 20;
/// For shorter blocks, a ring costs less than the kernel.
const SHORTEST_BY_KERNEL: usize = 1 << 10;

/// Does all of a put or get on a mapped target, or none of it if it is short or finely divided.
pub(crate) fn copy_mapped(operation: &Operation) -> bool {
    let (len, is_get) = (operation.len(), operation.action() == Action::Get);
    if len < PAST_THE_CACHES || len < SHORTEST_STREAMED * operation.blocks() {
        return false;
    }
    assert!(!operation.target().mapping().is_null());
    // Where the blocks of a put overlap, the later one has to win.
    in_shares(operation, is_get || operation.mapped_block().is_some(), |operation, share| {
        operation.for_each_pairing(share, |Pairing { here, there, len }| {
            let there = operation.target().mapping().wrapping_add(there);
            let (to, from) = if is_get { (here, there) } else { (there, here) };
            // SAFETY: one block is the buffer's, and the other lies in the target, whose mapping stays
            // while it is open. The fence follows.
            unsafe { SpanMut::new(to, len).stream_unfenced(Span::new(from, len)) }
        });
        fence_streams();
    });
    true
}

/// Has the kernel do a get from the owner's own memory. False if that has to go by frames.
pub(crate) fn read_by_kernel(operation: &Operation, loan: &Loan) -> bool {
    let suits = operation.len() >= SHORTEST_BY_KERNEL * operation.blocks();
    if !(suits && operation.action() == Action::Get) || loan.has_failed() {
        return false;
    }
    in_shares(operation, operation.len() >= WORTH_A_THREAD, |operation, share| {
        let mut blocks = Vec::with_capacity(operation.blocks().min(Loan::MOST));
        operation.for_each_pairing(share, |pairing| blocks.push(pairing));
        // SAFETY: the blocks here are those of the get's buffer.
        blocks.chunks(Loan::MOST).all(|blocks| !loan.has_failed() && unsafe { loan.read(blocks) });
    });
    !loan.has_failed()
}

/// Calls `work` for each share of the operation's bytes: in order, or else `in_parallel`.
fn in_shares(
    operation: &Operation,
    in_parallel: bool,
    work: impl Fn(&Operation, Range<usize>) + Sync,
) {
    let (len, next, shared) = (operation.len(), AtomicUsize::new(0), Shared(operation));
    let work_all = || {
        let starts = std::iter::repeat_with(|| next.fetch_add(SHARE, Relaxed));
        for start in starts.take_while(|&start| start < len) {
            work(shared.operation(), start..len.min(start + SHARE));
        }
    };
    if in_parallel { platform::with_helper(work_all) } else { work_all() }
}

struct Shared<'a>(&'a Operation<'a>);

// SAFETY: an operation is only read, and its buffers may be touched by any thread until it is complete.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    fn operation(&self) -> &Operation<'_> {
        self.0
    }
}
