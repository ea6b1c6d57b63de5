//! Large puts and gets on a neighbour's own memory, which the kernel copies in one step.
//!
//! That needs nothing of the target, but would overtake frames. So the channel says first whether
//! the way is clear. Whatever is not copied here goes by frames, which may also repeat a part.

use std::sync::atomic::{Ordering::SeqCst, fence};

use crate::data::{self, Lent, Op};
use crate::memory::{Direction, Pairing};
use crate::platform::ForeignMemory;
use crate::protocol::Action;
use crate::transport::operation::{Operation, Transfer};
use crate::transport::stripes::{BYTES_PER_HOLD, Stripes};
use crate::transport::terms::Access;

/// For shorter blocks, the ring costs less than the system call. A put waits for no answer there.
const SHORTEST_READ: usize = 1 << 10;
const SHORTEST_WRITE: usize = 4 << 10;
/// Where calls are slow, the ring also wins below this size, if the target helps.
const WORTH_A_SLOW_CALL: usize = 128 << 10;
/// The kernel copies less than 2 GiB in one call.
const LONGEST: usize = (1 << 30) / ForeignMemory::MOST;
/// From memory rather than a cache, two cores and a ring outrun the kernel, which pins every page.
const PAST_THE_CACHE: usize = 2 << 20;

/// Whether [`copy`] is worth trying.
#[inline(always)]
pub(crate) fn suits(operation: &Operation) -> bool {
    operation.len() >= SHORTEST_READ
        && operation.target().allows(Access::KERNEL_COPY)
        && pays(operation)
}

fn pays(operation: &Operation) -> bool {
    let (len, owner) = (operation.len(), operation.target().owner());
    let shortest = match operation.action() {
        Action::Put => SHORTEST_WRITE,
        Action::Get => SHORTEST_READ,
        Action::Fetch(_, Op::NoOp) if len <= BYTES_PER_HOLD => SHORTEST_READ,
        _ => return false,
    };
    let memory = owner.memory();
    if len < shortest * operation.blocks() || !memory.may_be_open() {
        return false;
    }
    let ring_is_faster =
        len >= PAST_THE_CACHE || (len < WORTH_A_SLOW_CALL && memory.has_slow_calls());
    let can_have_help = || !owner.is_asleep() || memory.is_in_demand_with(len);
    !ring_is_faster || memory.is_own() || !can_have_help()
}

/// Does an operation that [suits](suits), unless the kernel refuses or the accumulate lock is taken.
///
/// # Safety
/// The channel has just found the way clear for it.
pub(crate) unsafe fn copy(operation: &Operation) -> bool {
    let control = operation.target().control();
    let stripes = operation
        .action()
        .element()
        .map_or_else(Stripes::default, |_| Stripes::of(operation.bounds()));
    if !control.contend_for_accumulates(stripes) {
        return false;
    }
    let direction = if operation.action().fetches() { Direction::Read } else { Direction::Write };
    let memory = operation.target().owner().memory();
    // SAFETY: the operation's buffer is lent for its direction, and on a clear way the target has
    // granted the epoch, and exposes these bytes.
    let copied = for_each_batch(operation, |pairings| unsafe {
        if !memory.is_own() {
            return memory.copy(direction, pairings);
        }
        for pairing in pairings {
            let (to, from) = pairing.ends(direction);
            data::copy(to, from, pairing.len);
        }
        true
    });
    control.unlock_accumulates(stripes);
    fence(SeqCst);
    copied
}

/// Pairs the buffer's blocks with the target's, for as long as `visit` succeeds.
#[inline(always)]
fn for_each_batch(operation: &Operation, visit: impl Fn(&[Pairing]) -> bool) -> bool {
    let target = operation.target();
    if let Some(plain) = operation.as_plain().filter(|plain| plain.len() <= LONGEST) {
        let (origin, result) = plain.buffers();
        let here = if plain.action().fetches() { result.start() } else { origin.start() };
        return visit(&[Pairing {
            here,
            there: target.address_of(plain.offset()),
            len: plain.len(),
        }]);
    }
    let (mut transfer, mut block) = (operation.transfer(), Lent::EMPTY);
    let mut batch = Vec::with_capacity(ForeignMemory::MOST);
    while transfer.remaining() > 0 {
        batch.clear();
        while batch.len() < ForeignMemory::MOST && transfer.remaining() > 0 {
            if block.len() == 0 {
                block = next_local_block(&mut transfer);
            }
            let (offset, len) = transfer.next_block(block.len()).expect("some bytes remain");
            let (here, there) = (block.split_off(len).start(), target.address_of(offset));
            batch.push(Pairing { here, there, len });
        }
        if !visit(&batch) {
            return false;
        }
    }
    true
}

fn next_local_block(transfer: &mut Transfer) -> Lent {
    let block = match &mut transfer.result {
        Some(result) => result.lend_block(LONGEST).map(|block| block.read_only()),
        None => transfer.origin.lend_block(LONGEST),
    };
    block.expect("the buffer is as long as the target")
}
